#include "cache/share/engine.h"

#include "cache/util/map.h"
#include "cache/util/mounts.h"

#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct call_ring {
	struct share_call *calls[ENGINE_MAX_DEPTH];
	unsigned first, count;
};

struct engine {
	bool has_ring;
	struct io_uring ring;
	struct map personalities;               /* cred to the ring's copy of it */
	struct open_how hows[ENGINE_MAX_DEPTH]; /* the kernel reads these at submission */
	unsigned unsubmitted;
	int wake; /* an eventfd: the pool has finished a call */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t work;
	struct call_ring waiting, finished;
	pthread_t threads[ENGINE_MAX_DEPTH];
	unsigned thread_count, idle;
	bool stopping;
};

/* liburing maps memory by raw system calls. This shows ThreadSanitizer that a ring's address may be used again. */
static pthread_mutex_t ring_memory = PTHREAD_MUTEX_INITIALIZER;

static void push(struct call_ring *ring, struct share_call *call)
{
	ring->calls[(ring->first + ring->count++) % ENGINE_MAX_DEPTH] = call;
}

static struct share_call *pop(struct call_ring *ring)
{
	if (!ring->count)
		return NULL;
	struct share_call *call = ring->calls[ring->first];

	ring->first = (ring->first + 1) % ENGINE_MAX_DEPTH;
	ring->count--;
	return call;
}

/* The caller holds the lock. */
static void finish(struct engine *engine, struct share_call *call)
{
	push(&engine->finished, call);
	if (engine->finished.count == 1)
		eventfd_write(engine->wake, 1);
}

static void *pool_thread(void *argument)
{
	struct engine *engine = argument;

	pthread_mutex_lock(&engine->lock);
	while (!engine->stopping) {
		struct share_call *call = pop(&engine->waiting);

		if (!call) {
			engine->idle++;
			pthread_cond_wait(&engine->work, &engine->lock);
			engine->idle--;
			continue;
		}
		pthread_mutex_unlock(&engine->lock);
		share_run(call);
		pthread_mutex_lock(&engine->lock);
		finish(engine, call);
	}
	pthread_mutex_unlock(&engine->lock);
	return NULL;
}

static void submit_to_pool(struct engine *engine, struct share_call *call)
{
	pthread_mutex_lock(&engine->lock);
	if (engine->waiting.count >= engine->idle && engine->thread_count < ENGINE_MAX_DEPTH &&
	    pthread_create(&engine->threads[engine->thread_count], NULL, pool_thread, engine) == 0)
		engine->thread_count++;
	if (engine->thread_count) {
		push(&engine->waiting, call);
	} else {
		call->result = -EAGAIN;
		finish(engine, call);
	}
	pthread_mutex_unlock(&engine->lock);
	pthread_cond_signal(&engine->work);
}

/* The ring's operation for a call, or 0. */
static int opcode_of(enum share_op op)
{
	static const int opcodes[] = {
	        [SHARE_OPEN] = IORING_OP_OPENAT2,    [SHARE_CLOSE] = IORING_OP_CLOSE,
	        [SHARE_READ] = IORING_OP_READ,       [SHARE_WRITE] = IORING_OP_WRITE,
	        [SHARE_SYNC] = IORING_OP_FSYNC,      [SHARE_STAT] = IORING_OP_STATX,
	        [SHARE_MKDIR] = IORING_OP_MKDIRAT,   [SHARE_SYMLINK] = IORING_OP_SYMLINKAT,
	        [SHARE_LINK] = IORING_OP_LINKAT,     [SHARE_RENAME] = IORING_OP_RENAMEAT,
	        [SHARE_UNLINK] = IORING_OP_UNLINKAT,
	};

	return op < ARRAY_SIZE(opcodes) ? opcodes[op] : 0;
}

static void describe(struct io_uring_sqe *sqe, const struct share_call *c, struct open_how *how)
{
	switch (c->op) {
	case SHARE_OPEN:
		*how = share_open_how(c);
		/* The ring would take O_NONBLOCK as a wish for EAGAIN from later writes. */
		how->flags &= c->flags & O_EXCL ? ~(uint64_t)O_NONBLOCK : ~(uint64_t)0;
		io_uring_prep_openat2(sqe, c->fd, c->name, how);
		break;
	case SHARE_CLOSE:
		io_uring_prep_close(sqe, c->fd);
		break;
	case SHARE_READ:
		io_uring_prep_read(sqe, c->fd, c->buffer, c->size, c->offset);
		break;
	case SHARE_WRITE:
		io_uring_prep_write(sqe, c->fd, c->buffer, c->size, c->offset);
		break;
	case SHARE_SYNC:
		io_uring_prep_fsync(sqe, c->fd, 0);
		break;
	case SHARE_STAT:
		io_uring_prep_statx(sqe, c->fd, c->name ? c->name : "",
		                    c->flags | AT_SYMLINK_NOFOLLOW | (c->name ? 0 : AT_EMPTY_PATH), SHARE_STATX_MASK,
		                    c->buffer);
		break;
	case SHARE_MKDIR:
		io_uring_prep_mkdirat(sqe, c->fd, c->name, c->mode & 07777);
		break;
	case SHARE_SYMLINK:
		io_uring_prep_symlinkat(sqe, c->name2, c->fd, c->name);
		break;
	case SHARE_LINK:
		io_uring_prep_linkat(sqe, c->fd, c->name, c->fd2, c->name2, 0);
		break;
	case SHARE_RENAME:
		io_uring_prep_renameat(sqe, c->fd, c->name, c->fd2, c->name2, c->flags);
		break;
	default:
		io_uring_prep_unlinkat(sqe, c->fd, c->name, c->flags);
	}
}

static int personality_of(struct engine *engine, const struct cred *cred)
{
	int id = (int)map_get(&engine->personalities, (uintptr_t)cred);
	if (id)
		return id;
	id = cred_enter(cred);
	if (id >= 0)
		id = io_uring_register_personality(&engine->ring);
	cred_leave();
	if (id > 0)
		map_set(&engine->personalities, (uintptr_t)cred, id);
	return id;
}

static void submit_to_kernel(struct engine *engine)
{
	while (engine->unsubmitted) {
		int r = io_uring_submit(&engine->ring);

		if (r > 0)
			engine->unsubmitted -= r;
		else
			sleep_for(MILLISECOND); /* the kernel is short of memory */
	}
}

void engine_submit(struct engine *engine, struct share_call *call)
{
	int personality = engine->has_ring && opcode_of(call->op) ? personality_of(engine, call->cred) : 0;

	if (personality <= 0) {
		submit_to_pool(engine, call);
		return;
	}
	call->result = share_gate(call);
	if (call->result < 0) {
		if (call->op == SHARE_CLOSE)
			close(call->fd);
		pthread_mutex_lock(&engine->lock);
		finish(engine, call);
		pthread_mutex_unlock(&engine->lock);
		return;
	}
	struct io_uring_sqe *sqe = io_uring_get_sqe(&engine->ring);

	describe(sqe, call, &engine->hows[engine->unsubmitted++]);
	/* A network filesystem may block even in the ring's first, supposedly non-blocking, attempt. */
	io_uring_sqe_set_flags(sqe, IOSQE_ASYNC);
	io_uring_sqe_set_data(sqe, call);
	sqe->personality = personality;
	call->started = monotonic_now();
}

struct share_call *engine_wait(struct engine *engine)
{
	for (;;) {
		struct io_uring_cqe *cqe;
		struct share_call *call;
		eventfd_t ignored;

		if (engine->has_ring && io_uring_peek_cqe(&engine->ring, &cqe) == 0) {
			call = io_uring_cqe_get_data(cqe);
			call->result = cqe->res;
			histogram_add(&share_call_times, monotonic_now() - call->started);
			io_uring_cqe_seen(&engine->ring, cqe);
			return call;
		}
		pthread_mutex_lock(&engine->lock);
		call = pop(&engine->finished);
		pthread_mutex_unlock(&engine->lock);
		if (call)
			return call;
		submit_to_kernel(engine);
		struct pollfd sources[] = {{engine->wake, POLLIN, 0},
		                           {engine->has_ring ? engine->ring.ring_fd : -1, POLLIN, 0}};

		if (poll(sources, ARRAY_SIZE(sources), -1) > 0 && sources[0].revents)
			eventfd_read(engine->wake, &ignored);
	}
}

static int probe_ring(void)
{
	struct io_uring ring;
	int r = io_uring_queue_init(2, &ring, 0);
	if (r < 0)
		return r;
	struct io_uring_probe *probe = io_uring_get_probe_ring(&ring);

	for (enum share_op op = 0; op <= SHARE_UNLINK; op++)
		if (!probe || !io_uring_opcode_supported(probe, opcode_of(op)))
			r = -EOPNOTSUPP;
	io_uring_free_probe(probe);
	io_uring_queue_exit(&ring);
	return r;
}

/* A FUSE server reads its caller's groups from /proc, which does not show those of an io_uring personality. */
static bool is_on_fuse(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);

	return mount && mount_is_fuse(mount);
}

int engine_choose(enum engine_kind wanted, const char *share, enum engine_kind *ret_kind)
{
	bool may_ring = wanted == ENGINE_IO_URING || (wanted != ENGINE_THREADS && !is_on_fuse(share));
	int r = may_ring ? probe_ring() : -EOPNOTSUPP;

	if (r < 0 && wanted == ENGINE_IO_URING)
		return r;
	*ret_kind = r < 0 ? ENGINE_THREADS : ENGINE_IO_URING;
	return 0;
}

const char *engine_name(enum engine_kind kind)
{
	return kind == ENGINE_IO_URING ? "io_uring" : "threads";
}

int engine_new(enum engine_kind kind, struct engine **ret_engine)
{
	int wake = checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (wake < 0)
		return wake;
	struct engine *engine = xcalloc(1, sizeof(*engine));

	engine->wake = wake;
	pthread_mutex_init(&engine->lock, NULL);
	pthread_cond_init(&engine->work, NULL);
	pthread_mutex_lock(&ring_memory);
	engine->has_ring = kind == ENGINE_IO_URING && io_uring_queue_init(ENGINE_MAX_DEPTH, &engine->ring, 0) == 0;
	pthread_mutex_unlock(&ring_memory);
	/* The default is four workers for each CPU, and each of them spends its time waiting for the share. */
	if (engine->has_ring)
		io_uring_register_iowq_max_workers(&engine->ring, (unsigned[]){ENGINE_MAX_DEPTH, ENGINE_MAX_DEPTH});
	*ret_engine = engine;
	return 0;
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	pthread_mutex_lock(&engine->lock);
	engine->stopping = true;
	pthread_cond_broadcast(&engine->work);
	pthread_mutex_unlock(&engine->lock);
	for (unsigned i = 0; i < engine->thread_count; i++)
		pthread_join(engine->threads[i], NULL);
	pthread_mutex_lock(&ring_memory);
	if (engine->has_ring)
		io_uring_queue_exit(&engine->ring);
	pthread_mutex_unlock(&ring_memory);
	map_clear(&engine->personalities);
	close(engine->wake);
	free(engine);
}
