#include "cache/queue/lease.h"

#include <string.h>

#include "cache/config/config.h"
#include "cache/queue/internal.h"
#include "cache/queue/trash.h"
#include "cache/remote/fetch.h"
#include "cache/remote/refresh.h"
#include "cache/remote/watch.h"

/* A writer that has not ended keeps its lease over a pause this long. */
#define LINGER SECOND
/* Long enough for a node that has asked for the lease to notice that it is free, and to take it. */
#define OTHERS_TURN SECOND
#define READERS_TURN (3 * SECOND)
/* A failure that has been retried for this long keeps no reader waiting. */
#define STUCK_BACKOFF (2 * SECOND)

static struct queue *holder_of(struct cache *cache, uint64_t top)
{
	struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->kind == QUEUE_TREE && queue->folder == top && (queue->lease.state || queue->doom))
			break;
	return queue;
}

static bool is_held(const struct lease *lease)
{
	return lease->state == LEASE_HELD || lease->state == LEASE_YIELDING;
}

static bool is_needed(struct cache *cache, const struct queue *queue)
{
	return queue->entries && !queue_has_reached(cache, queue, queue->last_leased);
}

bool lease_is_here(struct cache *cache, uint64_t top)
{
	const struct queue *queue = holder_of(cache, top);

	return queue && queue->lease.state;
}

bool lease_is_in_use(struct cache *cache, uint64_t top)
{
	const struct queue *queue = holder_of(cache, top);

	return queue && queue->lease.state == LEASE_HELD && queue->entries && !queue->lease.is_done &&
	       cache_now(cache) - queue->lease.used < LINGER;
}

struct queue *lease_queue(struct cache *cache, uint64_t top, uint32_t uid)
{
	struct queue *queue = holder_of(cache, top);

	return queue_is_of(queue, uid) && queue->lease.state == LEASE_HELD && !queue->doom &&
	                       cache_now(cache) < queue->lease.valid_until
	               ? queue
	               : NULL;
}

bool lease_is_held_by(struct cache *cache, uint64_t top, uint32_t uid)
{
	return lease_queue(cache, top, uid);
}

static void set_state(struct cache *cache, struct queue *queue, enum lease_state state)
{
	queue->lease.state = state;
	if (state == LEASE_UNSURE || (state == LEASE_NONE && !queue->doom))
		queue->lease.valid_until = state == LEASE_NONE ? INT64_MAX : 0;
	cache->queues->runs_ended++;
	pthread_cond_signal(&queue->lease.due);
	cache_wake(cache);
}

/*
 * The share has had a call of ours on the mark that started at `began`. Others wait twice as long as this node goes on.
 */
static void note_beat(struct cache *cache, struct lease *lease, const struct mark *mark, int64_t began)
{
	lease->mark = *mark;
	lease->confirmed = began;
	lease->valid_until = began + cache->config->lease_timeout / 2;
	lease->next_beat = began + beat_interval(cache->config->lease_timeout);
	cache_wake(cache);
}

static int64_t open_action(struct op *op, const struct inode *top, struct share_path *where, void *cred)
{
	auto_close int fd = share_open_folder(where->fd, cred, where->name);
	struct statx status;
	int r = fd < 0 ? fd : SHARE(STAT, cred, .fd = fd, .buffer = &status);

	if (r == -ENOTDIR || r == -ELOOP || (r >= 0 && top->ino != ROOT_INO && !is_same_file(top, &status)))
		return -ESTALE;
	return r < 0 ? r : take_fd(&fd);
}

static int open_top(struct op *op, struct queue *queue)
{
	int fd = queue->lease.top < 0 ? -ERESTART : queue->lease.top;

	while (fd == -ERESTART && !op->error)
		fd = on_share(op, queue->folder, queue->lease.cred, open_action, (void *)queue->lease.cred);
	queue->lease.top = MAX(fd, -1);
	return fd == -ERESTART ? op->error : MIN(fd, 0);
}

static int stuck_error(struct cache *cache, const struct queue *queue)
{
	if (queue->error && (queue_refusal(queue) || queue->backoff >= STUCK_BACKOFF))
		return -queue->error;
	return cache_now(cache) - queue->lease.progressed > cache->config->lease_timeout ? ETIMEDOUT : 0;
}

static void beat(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct lease *lease = &queue->lease;
	struct mark next = lease->mark;
	int64_t began = cache_now(cache);

	if (!is_needed(cache, queue))
		lease->done = lease->mark.beat;
	if (lease->done != lease->mark.done || began - lease->confirmed > cache->config->lease_timeout / 2)
		lease->progressed = began;
	next.beat++;
	next.done = lease->done;
	next.error = stuck_error(cache, queue);
	lease->next_beat = began + beat_interval(cache->config->lease_timeout);
	op_step_out(op);
	int r = mark_change(lease->top, lease->cred, &lease->mark, &next);

	op_return(op);
	if (r >= 0)
		note_beat(cache, lease, &next, began);
	else if (r == -ESRCH)
		set_state(cache, queue, LEASE_UNSURE);
}

static void lose(struct op *op, struct queue *queue, int error)
{
	if (is_needed(op->cache, queue) || (queue->entries && queue->lease.top < 0))
		queue_doom(op->cache, queue, error);
	watch_note_lease(op->cache, queue->folder, true);
	set_state(op->cache, queue, LEASE_NONE);
}

/* Finds out whether the lease is still ours. One that another node has taken over comes back if that node gives up. */
static void confirm(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct lease *lease = &queue->lease;
	struct mark mark = {0};
	int r = open_top(op, queue);
	int64_t began = cache_now(cache);

	if (r >= 0) {
		op_step_out(op);
		share_revalidate(lease->top, lease->cred, ".");
		r = mark_read(lease->top, lease->cred, &mark);
		op_return(op);
	}
	if (r == -ENOENT || r == -ESTALE || (r >= 0 && mark.origin != queue->origin)) {
		lose(op, queue, -ENOLCK);
		return;
	}
	lease->has_failed = r < 0;
	if (r < 0 || !same_beat(&mark, &lease->mark))
		lease->taken = began;
	if (r >= 0)
		lease->mark = mark;
	lease->next_beat = began + (r < 0 ? beat_interval(cache->config->lease_timeout) : 4 * TICK);
	if (r < 0 || (mark.holder != mark.origin && !mark.error && began - lease->taken < cache->config->lease_timeout))
		return;
	/* A node that was stalled has not been stuck. */
	if (!lease->confirmed || began - lease->confirmed > cache->config->lease_timeout / 2)
		lease->progressed = began;
	if (mark.wanted == WANT_PUBLISHING)
		lease->read_until = began + READERS_TURN;
	if (mark.wanted == WANT_PUBLISHING || mark.holder != mark.origin)
		mark.wanted = WANT_NOTHING;
	lease->done = mark.done = MAX(mark.done, lease->done);
	mark.error = stuck_error(cache, queue);
	mark.holder = mark.origin;
	mark.beat++;
	op_step_out(op);
	r = mark_change(lease->top, lease->cred, &lease->mark, &mark);
	op_return(op);
	if (r < 0)
		return;
	note_beat(cache, lease, &mark, began);
	set_state(cache, queue, mark.wanted ? LEASE_YIELDING : LEASE_HELD);
}

static bool can_release(struct cache *cache, const struct queue *queue)
{
	const struct lease *lease = &queue->lease;
	int64_t now = cache_now(cache);
	const struct batch_run *run;

	if (is_needed(cache, queue) || now < lease->taken + SHORTEST_LEASE ||
	    now < watch_open_until(cache, queue->folder) || (lease->has_failed && now < lease->next_beat) ||
	    ilock_is_held(cache, queue->folder, ILOCK_USE_LEASE))
		return false;
	/* Until such a run ends, a power cut could bring its entries back. */
	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue && run->running && run->row.finished)
			return false;
	return lease->state == LEASE_YIELDING || lease->is_done || now - lease->used >= LINGER ||
	       process_has_ended(lease->writer.pid);
}

static void release(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct lease *lease = &queue->lease;
	enum lease_state before = lease->state;

	lease->state = LEASE_BUSY;
	op_step_out(op);
	int r = mark_remove(lease->top, lease->cred, &lease->mark);

	op_return(op);
	lease->has_failed = r < 0 && r != -ESRCH;
	if (r >= 0) {
		trash_finish(op, queue);
		watch_note_change(op, queue->folder, lease->cred, false);
		lease->resume_at = lease->mark.wanted ? cache_now(cache) + OTHERS_TURN : lease->resume_at;
	}
	set_state(cache, queue, r >= 0 ? LEASE_NONE : r == -ESRCH ? LEASE_UNSURE : before);
	if (lease->has_failed)
		beat(op, queue);
	else
		lease->next_beat = 0;
}

static void keep_once(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct lease *lease = &queue->lease;

	if (lease->state == LEASE_YIELDING && queue->urgent_seq < queue->last_leased) {
		queue->urgent_seq = queue->last_leased;
		pthread_cond_signal(&cache->queues->cut_due);
	}
	if (queue->doom && lease->state != LEASE_BUSY && cache_now(cache) >= queue->retry_at)
		queue_abandon(op, queue);
	if (is_held(lease) && can_release(cache, queue))
		release(op, queue);
	if (is_held(lease) && cache_now(cache) >= lease->next_beat) {
		beat(op, queue);
		lease->next_beat = lease->state == LEASE_UNSURE ? 0 : lease->next_beat;
	}
	if (lease->state == LEASE_UNSURE && cache_now(cache) >= lease->next_beat)
		confirm(op, queue);
}

/* It also keeps the handle on the top folder, for the bytecode that may be left when the lease has gone. */
static void *keep(void *argument)
{
	struct queue *queue = argument;
	struct cache *cache = queue->cache;
	struct op storage, *op = &storage;

	op_begin(op, cache, NULL);
	op->is_publisher = true;
	while (!cache->stopping &&
	       (queue->lease.state || queue->entries || queue->doom || queue_has_runs(cache, queue))) {
		op->error = 0;
		keep_once(op, queue);
		op_stand_back(op);
		op_wait_on(op, &queue->lease.due, TICK);
	}
	int top = cache->stopping ? -1 : take_fd(&queue->lease.top);

	if (!cache->stopping)
		queue_will_change(cache, queue)->lease.cred = NULL;
	queue->lease.has_keeper = false;
	op_step_out(op);
	closep(&top);
	op_return(op);
	cache_thread_ends(cache);
	op_end(op, 0);
	return NULL;
}

static int start_keeper(struct cache *cache, struct queue *queue)
{
	if (queue->lease.has_keeper)
		return 0;
	int r = cache_start_thread(cache, keep, queue);

	queue->lease.has_keeper = r >= 0;
	return r;
}

int lease_resume(struct cache *cache, struct queue *queue)
{
	if (!queue->lease.cred)
		return 0;
	set_state(cache, queue, LEASE_UNSURE);
	return start_keeper(cache, queue);
}

/* Whoever stood back for another user of this node has been served once that user has the lease. */
static void end_turns(struct cache *cache, uint64_t top)
{
	struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->folder == top)
			queue->lease.resume_at = 0;
}

/* The row comes first, so that the next daemon knows of the lease if this one dies. */
static int take(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct lease *lease = &queue->lease;
	struct mark mark = {.origin = queue->origin, .holder = queue->origin, .uid = queue->uid};
	int r = start_keeper(cache, queue);

	if (r < 0)
		return r;
	mark.done = mark.beat = lease->mark.beat + 1;
	queue_will_change(cache, queue)->lease.cred = op->caller.cred;
	lease->state = LEASE_BUSY;
	r = open_top(op, queue);
	int64_t began = cache_now(cache);

	if (r >= 0) {
		op_go_to_share(op);
		r = op->error ? op->error : mark_make(lease->top, lease->cred, &mark);
		op_return(op);
	}
	if (r >= 0) {
		note_beat(cache, lease, &mark, began);
		lease->done = mark.done;
		lease->progressed = lease->taken = lease->used = cache_now(cache);
		lease->is_done = lease->has_failed = false;
		lease->writer = op->process;
		ilock_take(op, queue->folder, ILOCK_USE_LEASE);
		watch_note_lease(cache, queue->folder, false);
		end_turns(cache, queue->folder);
	}
	set_state(cache, queue, r < 0 ? LEASE_NONE : LEASE_HELD);
	return r;
}

static int wait_here(struct op *op, int64_t longest)
{
	int r = op_wait_killably(op, longest);

	op->asked = cache_now(op->cache);
	return r;
}

/* Returns -ERESTART after a wait, or the error with which the holder is stuck. */
static int await_release(struct op *op, struct queue *holder)
{
	if (queue_refusal(holder) || holder->lease.has_failed)
		return holder->lease.has_failed ? -EIO : queue_refusal(holder);
	if (holder->lease.state == LEASE_HELD)
		set_state(op->cache, holder, LEASE_YIELDING);
	return wait_here(op, FOREVER);
}

int lease_acquire(struct op *op, struct policy tree, bool wants, struct queue **ret_queue)
{
	struct cache *cache = op->cache;
	uint32_t uid = op->caller.cred->uid;
	struct queue *own = queue_find(cache, uid, QUEUE_TREE, tree.tree), *holder = holder_of(cache, tree.tree);
	int r = process_describe(op);

	ilock_release_all(op, ILOCK_USE_LEASE);
	*ret_queue = NULL;
	if (r < 0 || (own && own->lease.failed_writer && own->lease.failed_writer == op->process.pid))
		return r < 0 ? r : -EIO;
	if (own && own == lease_queue(cache, tree.tree, uid)) {
		own->lease.used = cache_now(cache);
		own->lease.writer = op->process;
		own->lease.is_done = false;
		ilock_take(op, tree.tree, ILOCK_USE_LEASE);
		*ret_queue = own;
		return watch_check(op, tree);
	}
	if (holder && holder == own)
		return own->lease.state == LEASE_YIELDING && queue_refusal(own) ? 0 : wait_here(op, FOREVER);
	if (holder) {
		holder->lease.resume_at = cache_now(cache) + OTHERS_TURN;
		r = await_release(op, holder);
		return r == -ERESTART || r == -EINTR ? r : 0;
	}
	if (own && cache_now(cache) < own->lease.resume_at)
		return wait_here(op, own->lease.resume_at - cache_now(cache));
	r = watch_await_free(op, tree);
	if (r || !wants || op->cannot_lease)
		return MIN(r, 0);
	r = take(op, queue_get(cache, uid, QUEUE_TREE, tree.tree));
	op->cannot_lease = r < 0 && (r != -EEXIST || op->unchecked == tree.tree);
	if (r == -EEXIST)
		op->asked = cache_now(cache);
	return -ERESTART;
}

int lease_await_end(struct op *op, struct policy tree)
{
	struct queue *holder = holder_of(op->cache, tree.tree);

	ilock_release_all(op, ILOCK_USE_LEASE);
	return holder ? await_release(op, holder) : MIN(watch_await_free(op, tree), 0);
}

int lease_await_valid(struct batch_run *run)
{
	const struct queue *queue = run->queue;

	while (queue->doom || cache_now(run->cache) >= queue->lease.valid_until) {
		if (queue->doom || run->is_cancelled || run->cache->stopping)
			return -ECANCELED;
		op_wait(run->op, TICK);
	}
	return 0;
}

bool lease_hurry(struct cache *cache, struct queue *queue)
{
	if (!queue->lease.state || queue->lease.has_failed || is_needed(cache, queue))
		return false;
	queue->lease.is_done = true;
	pthread_cond_signal(&queue->lease.due);
	return true;
}

void leases_describe(struct cache *cache, uint32_t uid, struct status *status)
{
	const struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link) {
		if (!queue->lease.state || !queue_is_of(queue, uid))
			continue;
		auto_free char *path = inode_path(cache, queue->folder, NULL);
		auto_free char *cause =
		        xprintf("%llu changes to publish%s", (unsigned long long)queue->entries,
		                queue->lease.state == LEASE_UNSURE     ? "; the lease is being confirmed"
		                : queue->lease.state == LEASE_YIELDING ? "; another writer waits for them"
		                                                       : "; readers on other nodes wait for them");

		problem_add(cache, &status->leases, queue->uid, path, cause);
	}
}
