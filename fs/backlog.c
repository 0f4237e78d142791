#include "fs/backlog.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/queue.h>

#include "cache/util/map.h"

#define USER_LIMIT 128
/* Past this many in all, a user gets only a few. */
#define TOTAL_LIMIT 384
#define FEW 4

struct deferred {
	TAILQ_ENTRY(deferred) link;
	struct fuse_in_header request[];
};

struct backlog {
	atomic_uint total;
	pthread_mutex_t lock; /* a leaf; guards the rest, and changes of `total` */
	struct map waiting;   /* a class of requests to a count */
	struct map kept;      /* the same */
	TAILQ_HEAD(, deferred) list;
};

struct backlog *backlog_new(void)
{
	struct backlog *backlog = xcalloc(1, sizeof(*backlog));

	pthread_mutex_init(&backlog->lock, NULL);
	TAILQ_INIT(&backlog->list);
	return backlog;
}

void backlog_free(struct backlog *backlog)
{
	for (struct deferred *deferred = TAILQ_FIRST(&backlog->list), *next; deferred; deferred = next) {
		next = TAILQ_NEXT(deferred, link);
		free(deferred);
	}
	map_clear(&backlog->waiting);
	map_clear(&backlog->kept);
	free(backlog);
}

static bool awaits_lock(const struct fuse_in_header *request)
{
	return request->opcode == FUSE_SETLKW && ((const struct fuse_lk_in *)(request + 1))->lk.type != F_UNLCK;
}

/* The kernel's own requests, such as closes, have no process and are not root's. */
static uint64_t class_of(const struct fuse_in_header *request)
{
	return (uint64_t)request->uid << 3 | awaits_lock(request) << 2 | !request->pid << 1 | 1;
}

static void count(struct map *counts, const struct fuse_in_header *request, int change)
{
	uint64_t class = class_of(request), number = map_get(counts, class) + change;

	if (number)
		map_set(counts, class, number);
	else
		map_remove(counts, class);
}

static bool has_room(const struct backlog *backlog, const struct fuse_in_header *request)
{
	return map_get(&backlog->waiting, class_of(request)) < (backlog->total < TOTAL_LIMIT ? USER_LIMIT : FEW);
}

static void keep(struct backlog *backlog, const struct fuse_in_header *request)
{
	struct deferred *deferred = xrealloc(NULL, sizeof(*deferred) + request->len);

	memcpy(deferred->request, request, request->len);
	TAILQ_INSERT_TAIL(&backlog->list, deferred, link);
	count(&backlog->kept, request, 1);
}

static void forget(struct backlog *backlog, struct deferred *deferred)
{
	count(&backlog->kept, deferred->request, -1);
	TAILQ_REMOVE(&backlog->list, deferred, link);
	free(deferred);
}

static struct deferred *find(const struct backlog *backlog, uint64_t unique)
{
	struct deferred *deferred;

	TAILQ_FOREACH (deferred, &backlog->list, link)
		if (deferred->request->unique == unique)
			break;
	return deferred;
}

/* libfuse would hoard an interrupt whose request it has not seen. Only a wait for a lock heeds one. */
static bool is_idle_interrupt(struct backlog *backlog, const struct fuse_interrupt_in *interrupt)
{
	pthread_mutex_lock(&backlog->lock);
	const struct deferred *deferred = find(backlog, interrupt->unique);
	bool is_idle = deferred && !awaits_lock(deferred->request);

	pthread_mutex_unlock(&backlog->lock);
	return is_idle;
}

bool backlog_defers(struct backlog *backlog, const struct fuse_in_header *request)
{
	if (request->opcode == FUSE_INTERRUPT)
		return is_idle_interrupt(backlog, (const void *)(request + 1));
	if (backlog->total < USER_LIMIT || request->opcode == FUSE_FORGET || request->opcode == FUSE_BATCH_FORGET)
		return false;
	pthread_mutex_lock(&backlog->lock);
	bool defers = !has_room(backlog, request);

	if (defers)
		keep(backlog, request);
	pthread_mutex_unlock(&backlog->lock);
	return defers;
}

static void count_waiting(struct backlog *backlog, const struct fuse_in_header *request, int change)
{
	count(&backlog->waiting, request, change);
	backlog->total += change;
}

void backlog_enter(struct backlog *backlog, const struct fuse_in_header *request)
{
	pthread_mutex_lock(&backlog->lock);
	count_waiting(backlog, request, 1);
	pthread_mutex_unlock(&backlog->lock);
}

bool backlog_leave(struct backlog *backlog, struct fuse_in_header *request)
{
	uint64_t class = class_of(request);
	struct deferred *next;

	pthread_mutex_lock(&backlog->lock);
	count_waiting(backlog, request, -1);
	/* A thread stays with its class, so that a class with requests kept always has one. */
	TAILQ_FOREACH (next, &backlog->list, link)
		if (class_of(next->request) == class)
			break;
	bool has_next = next;

	if (next) {
		memcpy(request, next->request, next->request->len);
		count_waiting(backlog, request, 1);
		forget(backlog, next);
	}
	pthread_mutex_unlock(&backlog->lock);
	return has_next;
}

bool backlog_wants_turn(struct backlog *backlog, const struct fuse_in_header *request)
{
	pthread_mutex_lock(&backlog->lock);
	bool wants = awaits_lock(request) && map_get(&backlog->kept, class_of(request));

	pthread_mutex_unlock(&backlog->lock);
	return wants;
}

void backlog_put_back(struct backlog *backlog, const struct fuse_in_header *request)
{
	pthread_mutex_lock(&backlog->lock);
	keep(backlog, request);
	pthread_mutex_unlock(&backlog->lock);
}

void backlog_list(struct backlog *backlog, header_list *headers)
{
	const struct deferred *deferred;

	pthread_mutex_lock(&backlog->lock);
	TAILQ_FOREACH (deferred, &backlog->list, link)
		VEC_PUSH(*headers, deferred->request[0]);
	pthread_mutex_unlock(&backlog->lock);
}

bool backlog_drop(struct backlog *backlog, uint64_t unique)
{
	pthread_mutex_lock(&backlog->lock);
	struct deferred *deferred = find(backlog, unique);
	bool was_kept = deferred;

	if (deferred)
		forget(backlog, deferred);
	pthread_mutex_unlock(&backlog->lock);
	return was_kept;
}
