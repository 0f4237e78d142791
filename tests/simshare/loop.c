#include "tests/simshare/loop.h"

#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cache/util/util.h"

#define STACK_SIZE (512 * KIB)

struct worker {
	struct worker *next;
	sem_t turn;
};

static struct fuse_session *session;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER; /* a leaf */
static struct worker *idle; /* guarded by idle_lock; a stack, so that the warmest thread runs next */
static _Thread_local bool leading;
static _Thread_local bool answering_init;

static void wait_for_turn(struct worker *self)
{
	pthread_mutex_lock(&idle_lock);
	self->next = idle;
	idle = self;
	pthread_mutex_unlock(&idle_lock);
	while (sem_wait(&self->turn) < 0)
		continue;
}

static void *serve(void *unused)
{
	struct fuse_buf buffer = {0};
	struct worker self;

	sem_init(&self.turn, 0, 0);
	/* The default slack would add 50 microseconds to every round trip. */
	prctl(PR_SET_TIMERSLACK, 1);
	/* Each thread takes on its caller's umask. */
	if (unshare(CLONE_FS) < 0) {
		log_line("simshare cannot give a thread its own umask: %s", strerror(errno));
		abort();
	}
	for (;;) {
		for (leading = true; leading;) {
			int got = fuse_session_receive_buf(session, &buffer);

			if (got > 0) {
				fuse_session_process_buf(session, &buffer);
			} else if (got != -EINTR) {
				kill(getpid(), SIGTERM);
				return NULL;
			}
		}
		wait_for_turn(&self);
	}
}

static int start_leader(void)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int error;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	error = pthread_create(&thread, &attributes, serve, NULL);
	pthread_attr_destroy(&attributes);
	return -error;
}

void loop_step_aside(void)
{
	struct worker *next;

	if (!leading)
		return;
	pthread_mutex_lock(&idle_lock);
	next = idle;
	if (next)
		idle = next->next;
	pthread_mutex_unlock(&idle_lock);

	/* With no thread to be had, this one keeps the lead and the other requests wait. */
	leading = (next ? sem_post(&next->turn) : start_leader()) < 0;
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *unused)
{
	return read(fd, buffer, size);
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *unused)
{
	if (answering_init && count > 1)
		((struct fuse_init_out *)parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
	answering_init = false;
	return writev(fd, parts, count);
}

void loop_ask_for_parallel_lookups(void)
{
	answering_init = true;
}

struct fuse_session *loop_session(void)
{
	return session;
}

int loop_start(struct fuse_session *mounted)
{
	static const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};
	int error = fuse_session_custom_io(mounted, &io, fuse_session_fd(mounted));

	if (error < 0)
		return error;
	session = mounted;
	return start_leader();
}
