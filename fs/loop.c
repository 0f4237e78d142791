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
#include "fs/spin.h"
#include "fs/splice.h"
#include "fs/trace.h"
#include "fs/waits.h"

#define HEADER_ROOM (4 * KIB)
#define SPARE_THREADS 32
#define SLOW (50 * MILLISECOND)
/* Past this many, threads would only wait for the cache's mutex. */
#define MOST_SERVERS 6
/* It is a backlog once so many requests in a row have been there already, each from another caller than the last. */
#define BACKLOG_STREAK 4
/* Of a wait for a lock, while others are kept back. */
#define TURN (500 * MILLISECOND)

struct loop {
	struct fuse_session *session;
	struct trace *trace;
	struct waits *waits;
	struct backlog *backlog;
	int device, stop_event;
	unsigned most_servers;
	void (*ended)(void *context);
	void *context;
	atomic_bool stopping, has_ended;
	_Atomic uint64_t requests;

	pthread_mutex_t device_lock; /* for reading from the device; it guards these */
	VEC(char) replay;
	size_t replayed;
	struct spin *spin;
	uint32_t last_caller;
	unsigned streak;

	pthread_mutex_t lock; /* a leaf; guards the rest */
	pthread_cond_t vacancy, all_gone;
	atomic_uint servers; /* the threads that read and serve, and the vacancies. It may be read with no lock. */
	unsigned vacancies, threads, idle;
	VEC(pthread_t) finished;
};

static _Thread_local bool is_server, has_device, has_ended_turn;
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
	                      .device_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
	                      .lock = PTHREAD_MUTEX_INITIALIZER,
	                      .vacancy = PTHREAD_COND_INITIALIZER,
	                      .all_gone = PTHREAD_COND_INITIALIZER};
	unsigned cores = sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ? CPU_SETSIZE : CPU_COUNT(&cpus);

	loop->most_servers = MIN(cores, (unsigned)MOST_SERVERS);
	loop->spin = spin_new(cores);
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

static void *serve(void *argument);

/* It needs the loop's lock. If no thread can be started, the vacancy waits for one that finishes its request. */
static int post_vacancy(struct loop *loop)
{
	pthread_t thread;

	if (++loop->vacancies <= loop->idle)
		return -pthread_cond_signal(&loop->vacancy);
	int r = -pthread_create(&thread, NULL, serve, loop);

	loop->threads += r >= 0;
	return r;
}

static int add_server(struct loop *loop)
{
	pthread_mutex_lock(&loop->lock);
	loop->servers++;
	int r = post_vacancy(loop);

	pthread_mutex_unlock(&loop->lock);
	return r;
}

/* Returns false if this thread is the only server, unless `must`: then another takes its place. */
static bool stop_serving(struct loop *loop, bool must)
{
	if (loop->servers == 1 && !must)
		return false;
	pthread_mutex_lock(&loop->lock);
	is_server = loop->servers == 1 && !must;
	if (loop->servers > 1)
		loop->servers--;
	else if (must)
		post_vacancy(loop);
	pthread_mutex_unlock(&loop->lock);
	return !is_server;
}

static void leave_device(struct loop *loop)
{
	if (has_device)
		pthread_mutex_unlock(&loop->device_lock);
	has_device = false;
}

static void note_request(struct loop *loop, const struct fuse_in_header *request)
{
	spin_end(loop->spin);
	loop->streak += request->pid && request->pid != loop->last_caller;
	loop->last_caller = request->pid ? request->pid : loop->last_caller;
	if (loop->streak < BACKLOG_STREAK)
		return;
	loop->streak = 0;
	if (loop->servers < loop->most_servers)
		add_server(loop);
}

/* Returns the request's size, or 0 if this thread is to read no more. `polls`: it may do so before it sleeps. */
static size_t receive(struct loop *loop, void *buffer, bool polls)
{
	if (loop->replayed < loop->replay.count)
		return receive_again(loop, buffer);
	while (!loop->stopping) {
		int64_t size = checked(read(loop->device, buffer, LARGEST_REQUEST + HEADER_ROOM));

		if (size > 0) {
			note_request(loop, buffer);
			return size;
		}
		/* ENOENT: the request was interrupted before it was read. */
		if (size != -EAGAIN && size != -EINTR && size != -ENOENT) {
			if (!atomic_exchange(&loop->has_ended, true))
				loop->ended(loop->context);
			break;
		}
		loop->streak = 0;
		if (stop_serving(loop, false))
			break;
		if (!polls || !spin_again(loop->spin))
			poll((struct pollfd[]){{loop->device, POLLIN, 0}, {loop->stop_event, POLLIN, 0}}, 2, -1);
	}
	return 0;
}

static void join_finished(struct loop *loop)
{
	while (loop->finished.count)
		pthread_join(loop->finished.items[--loop->finished.count], NULL);
}

/* Returns false if this thread is no longer needed. */
static bool await_vacancy(struct loop *loop)
{
	pthread_mutex_lock(&loop->lock);
	while (!loop->vacancies && !loop->stopping && loop->idle < SPARE_THREADS) {
		loop->idle++;
		pthread_cond_wait(&loop->vacancy, &loop->lock);
		loop->idle--;
	}
	is_server = loop->vacancies && !loop->stopping;
	loop->vacancies -= is_server;
	pthread_mutex_unlock(&loop->lock);
	return is_server;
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
		if (is_server || !backlog_leave(loop->backlog, header))
			return;
		request->size = header->len;
		waits_begin(loop->waits, header);
	}
}

/* Returns false if there was no request for this thread. */
static bool serve_one(struct loop *loop, struct fuse_buf *request, bool polls)
{
	const struct fuse_in_header *header = request->mem;

	pthread_mutex_lock(&loop->device_lock);
	has_device = true;
	request->size = receive(loop, request->mem, polls);
	if (!request->size) {
		leave_device(loop);
		return false;
	}
	bool is_deferred = backlog_defers(loop->backlog, header);

	loop->requests++;
	/* The kernel does not wait for a close, so the caller's next request must not overtake that one here. */
	if (header->opcode != FUSE_RELEASE && header->opcode != FUSE_INIT)
		leave_device(loop);
	if (!is_deferred)
		process(loop, request);
	leave_device(loop);
	return true;
}

static void *serve(void *argument)
{
	struct loop *loop = argument;
	struct fuse_buf request = {.mem = xrealloc(NULL, LARGEST_REQUEST + HEADER_ROOM)};

	current = &request;
	/* A thread that has just taken over does not poll: the last caller is still waiting for the share. */
	while (!loop->stopping && !loop->has_ended && await_vacancy(loop))
		for (bool polls = false; is_server && serve_one(loop, &request, polls);)
			polls = true;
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

int loop_start(struct loop *loop)
{
	loop->device = fuse_session_fd(loop->session);
	loop->stop_event = eventfd(0, EFD_CLOEXEC);
	if (loop->stop_event < 0 || fcntl(loop->device, F_SETFL, O_NONBLOCK) < 0)
		return -errno;
	loop->waits = waits_new(loop->device, loop->backlog);
	return loop->waits ? add_server(loop) : -EAGAIN;
}

void loop_hand_on(struct loop *loop)
{
	if (!is_server)
		return;
	waits_begin(loop->waits, current->mem);
	backlog_enter(loop->backlog, current->mem);
	leave_device(loop);
	stop_serving(loop, true);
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
	spin_free(loop->spin);
	closep(&loop->stop_event);
	free(loop->finished.items);
	free(loop->replay.items);
	free(loop);
}
