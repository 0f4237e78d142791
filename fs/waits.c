#include "fs/waits.h"

#include <linux/fuse.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <unistd.h>

#include "cache/inode/process.h"
#include "cache/util/lock.h"

#define POLL (100 * MILLISECOND)

struct wait {
	TAILQ_ENTRY(wait) link;
	const struct fuse_in_header *request; /* NULL: it is in no list */
	int64_t began;
	atomic_bool is_abandoned;
};

struct waits {
	int device;
	struct backlog *backlog;
	pthread_t watchdog;
	atomic_uint abandoned;

	pthread_mutex_t lock; /* a leaf; guards the rest */
	pthread_cond_t begun, ended;
	TAILQ_HEAD(, wait) list; /* oldest first */
	bool stopping, is_idle;
};

static _Thread_local struct wait current;

static void answer_for(const struct waits *waits, const struct fuse_in_header *request)
{
	struct fuse_out_header answer = {.len = sizeof(answer),
	                                 .error = request->opcode == FUSE_LOOKUP ? -LOOKUP_DECLINED : -EINTR,
	                                 .unique = request->unique};

	if (write(waits->device, &answer, sizeof(answer)) < 0 && errno != ENOENT)
		log_line("cannot end the wait of a process that was killed: %m");
}

static void abandon(struct waits *waits, uint64_t unique)
{
	struct wait *wait;

	TAILQ_FOREACH (wait, &waits->list, link) {
		if (wait->request->unique != unique)
			continue;
		/* First, since what follows the answer may be read at once. */
		wait->is_abandoned = true;
		waits->abandoned++;
		answer_for(waits, wait->request);
	}
}

static bool has_killed_caller(const struct fuse_in_header *request)
{
	return request->pid && request->opcode != FUSE_RELEASE && request->opcode != FUSE_RELEASEDIR &&
	       process_is_dying(request->pid);
}

static void patrol(struct waits *waits)
{
	header_list suspects = {0};
	const struct wait *wait;

	TAILQ_FOREACH (wait, &waits->list, link)
		if (!wait->is_abandoned && monotonic_now() - wait->began >= POLL)
			VEC_PUSH(suspects, *wait->request);
	pthread_mutex_unlock(&waits->lock);
	backlog_list(waits->backlog, &suspects);
	VEC_FOREACH (suspect, suspects) {
		if (!has_killed_caller(suspect))
			continue;
		if (backlog_drop(waits->backlog, suspect->unique)) {
			answer_for(waits, suspect);
			continue;
		}
		pthread_mutex_lock(&waits->lock);
		abandon(waits, suspect->unique);
		pthread_mutex_unlock(&waits->lock);
	}
	free(suspects.items);
	pthread_mutex_lock(&waits->lock);
}

static void *watch(void *argument)
{
	struct waits *waits = argument;

	pthread_mutex_lock(&waits->lock);
	while (!waits->stopping) {
		waits->is_idle = TAILQ_EMPTY(&waits->list);
		if (waits->is_idle)
			pthread_cond_wait(&waits->begun, &waits->lock);
		waits->is_idle = false;
		if (!waits->stopping)
			cond_wait(&waits->begun, &waits->lock, POLL);
		patrol(waits);
	}
	pthread_mutex_unlock(&waits->lock);
	return NULL;
}

struct waits *waits_new(int device, struct backlog *backlog)
{
	struct waits *waits = xcalloc(1, sizeof(*waits));

	*waits = (struct waits){.device = device,
	                        .backlog = backlog,
	                        .lock = PTHREAD_MUTEX_INITIALIZER,
	                        .begun = PTHREAD_COND_INITIALIZER,
	                        .ended = PTHREAD_COND_INITIALIZER};
	TAILQ_INIT(&waits->list);
	if (!pthread_create(&waits->watchdog, NULL, watch, waits))
		return waits;
	free(waits);
	return NULL;
}

void waits_free(struct waits *waits)
{
	if (!waits)
		return;
	pthread_mutex_lock(&waits->lock);
	waits->stopping = true;
	pthread_cond_signal(&waits->begun);
	pthread_mutex_unlock(&waits->lock);
	pthread_join(waits->watchdog, NULL);
	free(waits);
}

int64_t waits_longest(struct waits *waits)
{
	pthread_mutex_lock(&waits->lock);
	const struct wait *wait = TAILQ_FIRST(&waits->list);

	while (wait && wait->request->opcode == FUSE_SETLKW)
		wait = TAILQ_NEXT(wait, link);
	int64_t longest = wait ? monotonic_now() - wait->began : 0;

	pthread_mutex_unlock(&waits->lock);
	return longest;
}

void waits_begin(struct waits *waits, const void *request)
{
	current = (struct wait){.request = request, .began = monotonic_now()};
	pthread_mutex_lock(&waits->lock);
	TAILQ_INSERT_TAIL(&waits->list, &current, link);
	if (waits->is_idle)
		pthread_cond_signal(&waits->begun);
	waits->is_idle = false;
	pthread_mutex_unlock(&waits->lock);
}

void waits_end(struct waits *waits)
{
	if (!current.request)
		return;
	pthread_mutex_lock(&waits->lock);
	TAILQ_REMOVE(&waits->list, &current, link);
	if (current.is_abandoned) {
		waits->abandoned--;
		pthread_cond_broadcast(&waits->ended);
	}
	pthread_mutex_unlock(&waits->lock);
	current = (struct wait){0};
}

int64_t waits_so_far(void)
{
	return current.request ? monotonic_now() - current.began : 0;
}

bool waits_is_abandoned(void)
{
	return current.is_abandoned;
}

static bool only_asks(const struct fuse_in_header *request)
{
	static const uint32_t questions[] = {FUSE_LOOKUP,  FUSE_GETATTR, FUSE_READLINK,    FUSE_OPEN,      FUSE_READ,
	                                     FUSE_STATFS,  FUSE_ACCESS,  FUSE_GETXATTR,    FUSE_LISTXATTR, FUSE_OPENDIR,
	                                     FUSE_READDIR, FUSE_IOCTL,   FUSE_READDIRPLUS, FUSE_INTERRUPT};

	for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
		if (request->opcode == questions[i])
			return true;
	return false;
}

static bool forgets(const struct fuse_in_header *request, uint64_t node)
{
	const struct fuse_batch_forget_in *batch = (const void *)(request + 1);
	const struct fuse_forget_one *items = (const void *)(batch + 1);

	for (uint32_t i = 0; request->opcode == FUSE_BATCH_FORGET && i < batch->count; i++)
		if (items[i].nodeid == node)
			return true;
	return request->opcode == FUSE_FORGET && request->nodeid == node;
}

/* Changes keep their order, and nothing is taken away from under a call that still runs. */
static bool must_follow(const struct fuse_in_header *later, const struct fuse_in_header *earlier)
{
	if (later->nodeid != earlier->nodeid || later->opcode == FUSE_FORGET)
		return forgets(later, earlier->nodeid);
	return later->opcode == FUSE_RELEASE ||
	       (!only_asks(later) && !only_asks(earlier) && later->opcode != FUSE_RELEASEDIR);
}

static bool is_held_up(const struct waits *waits, const struct fuse_in_header *request)
{
	for (const struct wait *wait = TAILQ_FIRST(&waits->list); wait && wait != &current;
	     wait = TAILQ_NEXT(wait, link))
		if (wait->is_abandoned && must_follow(request, wait->request))
			return true;
	return false;
}

bool waits_is_held_up(struct waits *waits, const void *request)
{
	if (!waits->abandoned)
		return false;
	pthread_mutex_lock(&waits->lock);
	bool is_held = is_held_up(waits, request);

	pthread_mutex_unlock(&waits->lock);
	return is_held;
}

void waits_await_turn(struct waits *waits)
{
	pthread_mutex_lock(&waits->lock);
	while (is_held_up(waits, current.request))
		pthread_cond_wait(&waits->ended, &waits->lock);
	pthread_mutex_unlock(&waits->lock);
}
