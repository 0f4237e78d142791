#include "fs/loop.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cache/share/share.h"
#include "fs/splice.h"
#include "fs/trace.h"
#include "fs/waits.h"

#define HEADER_ROOM (4 * KIB)
#define SPARE_THREADS 32
#define SLOW (50 * MILLISECOND)
/* A busy caller's next request comes sooner than a sleeping thread would wake for it. */
#define SPIN (300 * MICROSECOND)
/* But a yield that takes this long shows that others need the core, and nothing polls for a while. */
#define LONG_YIELD MILLISECOND
#define BUSY_FOR (20 * MILLISECOND)
/* Of a wait for a lock, while others are kept back. */
#define TURN (500 * MILLISECOND)

struct loop {
	struct fuse_session *session;
	struct trace *trace;
	struct waits *waits;
	struct backlog *backlog;
	int device, stop_event;
	int64_t spin;
	void (*ended)(void *context);
	void *context;
	atomic_bool stopping;
	_Atomic uint64_t requests;
	VEC(char) replay; /* the reader's, as is: */
	size_t replayed;
	int64_t busy_until;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t vacancy, all_gone;
	bool has_reader;
	unsigned threads, idle;
	VEC(pthread_t) finished;
};

static _Thread_local bool is_reader, has_ended_turn;
static _Thread_local const struct fuse_buf *current;

struct loop *loop_new(struct fuse_session *session, struct trace *trace, void (*ended)(void *context), void *context)
{
	struct loop *loop = xcalloc(1, sizeof(*loop));
	cpu_set_t cpus;

	/* Left to itself, glibc keeps each thread's largest buffers for good, in up to eight arenas a core. */
	mallopt(M_MMAP_THRESHOLD, 2 * LARGEST_REQUEST);
	mallopt(M_TRIM_THRESHOLD, 8 * MIB);
	mallopt(M_ARENA_MAX, 4);
	*loop = (struct loop){.session = session,
	                      .trace = trace,
	                      .backlog = backlog_new(),
	                      .stop_event = -1,
	                      .ended = ended,
	                      .context = context,
	                      .lock = PTHREAD_MUTEX_INITIALIZER,
	                      .vacancy = PTHREAD_COND_INITIALIZER,
	                      .all_gone = PTHREAD_COND_INITIALIZER};
	loop->spin = sched_getaffinity(0, sizeof(cpus), &cpus) < 0 || CPU_COUNT(&cpus) > 1 ? SPIN : 0;
	return loop;
}

void loop_replay(struct loop *loop, const void *requests, size_t size)
{
	VEC_RESERVE(loop->replay, size + 1);
	memcpy(loop->replay.items + loop->replay.count, requests, size);
	loop->replay.count += size;
}

const void *loop_request(size_t *ret_size)
{
	*ret_size = current->size;
	return current->mem;
}

static size_t receive_again(struct loop *loop, void *buffer)
{
	struct fuse_in_header header;

	memcpy(&header, loop->replay.items + loop->replayed, sizeof(header));
	memcpy(buffer, loop->replay.items + loop->replayed, header.len);
	loop->replayed += header.len;
	return header.len;
}

/* Returns the request's size, or 0 if there will be no more. */
static size_t receive(struct loop *loop, void *buffer, int64_t spin)
{
	if (loop->replayed < loop->replay.count)
		return receive_again(loop, buffer);
	for (int64_t until = 0; !loop->stopping;) {
		int64_t size = checked(read(loop->device, buffer, LARGEST_REQUEST + HEADER_ROOM));

		if (size > 0)
			return size;
		/* ENOENT: the request was interrupted before it was read. */
		if (size != -EAGAIN && size != -EINTR && size != -ENOENT) {
			loop->ended(loop->context);
			break;
		}
		int64_t now = monotonic_now();

		until = until ? until : now + spin;
		if (now < until && now >= loop->busy_until) {
			sched_yield();
			if (monotonic_now() - now > LONG_YIELD)
				loop->busy_until = now + BUSY_FOR;
		} else {
			poll((struct pollfd[]){{loop->device, POLLIN, 0}, {loop->stop_event, POLLIN, 0}}, 2, -1);
		}
	}
	return 0;
}

static void join_finished(struct loop *loop)
{
	while (loop->finished.count)
		pthread_join(loop->finished.items[--loop->finished.count], NULL);
}

/* Returns false if this thread is no longer needed. */
static bool await_turn(struct loop *loop)
{
	pthread_mutex_lock(&loop->lock);
	while (loop->has_reader && !loop->stopping && loop->idle < SPARE_THREADS) {
		loop->idle++;
		pthread_cond_wait(&loop->vacancy, &loop->lock);
		loop->idle--;
	}
	is_reader = !loop->has_reader && !loop->stopping;
	loop->has_reader |= is_reader;
	pthread_mutex_unlock(&loop->lock);
	return is_reader;
}

/* Serves a request and, if that has had to wait, those that were kept back meanwhile. */
static void process(struct loop *loop, struct fuse_buf *request)
{
	struct fuse_in_header *header = request->mem;

	for (;;) {
		int64_t start = monotonic_now();
		uint64_t share_calls = share_thread_call_count();

		if (waits_is_held_up(loop->waits, header)) {
			loop_hand_on(loop);
			waits_await_turn(loop->waits);
		}
		has_ended_turn = false;
		fuse_session_process_buf(loop->session, request);
		waits_end(loop->waits);
		trace_add(loop->trace, header, monotonic_now() - start, share_thread_call_count() - share_calls);
		if (is_reader || !backlog_leave(loop->backlog, header))
			return;
		request->size = header->len;
		waits_begin(loop->waits, header);
	}
}

static void *serve(void *argument)
{
	struct loop *loop = argument;
	struct fuse_buf request = {.mem = xrealloc(NULL, LARGEST_REQUEST + HEADER_ROOM)};

	current = &request;
	/* A thread that has just taken over does not spin: the last caller is still waiting for the share. */
	for (int64_t spin = 0; (is_reader || await_turn(loop)) && (request.size = receive(loop, request.mem, spin));
	     spin = is_reader ? loop->spin : 0) {
		loop->requests++;
		if (!backlog_defers(loop->backlog, request.mem))
			process(loop, &request);
	}
	current = NULL;
	splice_close();
	free(request.mem);
	pthread_mutex_lock(&loop->lock);
	join_finished(loop);
	VEC_PUSH(loop->finished, pthread_self());
	loop->threads--;
	pthread_cond_signal(&loop->all_gone);
	pthread_mutex_unlock(&loop->lock);
	return NULL;
}

static int add_thread(struct loop *loop)
{
	pthread_t thread;
	int r = -pthread_create(&thread, NULL, serve, loop);

	loop->threads += r >= 0;
	return r;
}

int loop_start(struct loop *loop)
{
	loop->device = fuse_session_fd(loop->session);
	loop->stop_event = eventfd(0, EFD_CLOEXEC);
	if (loop->stop_event < 0 || fcntl(loop->device, F_SETFL, O_NONBLOCK) < 0)
		return -errno;
	loop->waits = waits_new(loop->device, loop->backlog);
	if (!loop->waits)
		return -EAGAIN;
	pthread_mutex_lock(&loop->lock);
	int r = add_thread(loop);

	pthread_mutex_unlock(&loop->lock);
	return r;
}

void loop_hand_on(struct loop *loop)
{
	if (!is_reader)
		return;
	is_reader = false;
	waits_begin(loop->waits, current->mem);
	backlog_enter(loop->backlog, current->mem);
	pthread_mutex_lock(&loop->lock);
	loop->has_reader = false;
	if (loop->idle)
		pthread_cond_signal(&loop->vacancy);
	else
		add_thread(loop);
	pthread_mutex_unlock(&loop->lock);
}

bool loop_turn_is_over(struct loop *loop)
{
	has_ended_turn |= waits_so_far() >= TURN && backlog_wants_turn(loop->backlog, current->mem);
	return has_ended_turn;
}

bool loop_put_back(struct loop *loop)
{
	if (has_ended_turn)
		backlog_put_back(loop->backlog, current->mem);
	return has_ended_turn;
}

uint64_t loop_request_count(const struct loop *loop)
{
	return loop->requests;
}

bool loop_is_stopping(struct loop *loop)
{
	return loop->stopping;
}

bool loop_has_slow_request(struct loop *loop)
{
	return waits_longest(loop->waits) > SLOW;
}

void loop_stop(struct loop *loop)
{
	pthread_mutex_lock(&loop->lock);
	loop->stopping = true;
	if (loop->stop_event >= 0)
		eventfd_write(loop->stop_event, 1);
	pthread_cond_broadcast(&loop->vacancy);
	while (loop->threads)
		pthread_cond_wait(&loop->all_gone, &loop->lock);
	join_finished(loop);
	pthread_mutex_unlock(&loop->lock);
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	waits_free(loop->waits);
	backlog_free(loop->backlog);
	closep(&loop->stop_event);
	free(loop->finished.items);
	free(loop->replay.items);
	free(loop);
}
