/* Serves the calls that cannot wait for a queue's next batch to come due. */
#include "cache/queue/internal.h"

/* Makes sure that an attempt starts after this call, and waits for its end. */
static int await_run(struct op *op, struct batch_run *run, uint64_t since)
{
	int r = 0;

	/* An attempt that only shipped it, or waited for its turn, does not count. */
	if (!run->running && !run->result)
		since = MAX(since, run->attempt);
	run->waiters++;
	while (r != -EINTR &&
	       (run->running || (run->state != RUN_ENDED && run->attempt <= since && !run->queue->doom))) {
		if (!run->running)
			batch_run_start(run);
		else
			r = op_wait_killably(op, FOREVER);
	}
	run->waiters--;
	return r == -EINTR ? r : run->attempt > since ? run->result : 0;
}

/* One of the queue's batches, which is cut now if there is none. */
static struct batch_run *start_of_queue(struct op *op, struct queue *queue, uint64_t last_seq)
{
	struct selection selection = {.queue = queue};
	struct batch_run *run;

	queue->urgent_seq = MAX(queue->urgent_seq, last_seq);
	LIST_FOREACH (run, &op->cache->queues->runs, link)
		if (run->queue == queue && run->state != RUN_ENDED)
			return run;
	selection_begin(op, &selection);
	select_ordered(op, &selection);
	run = selection.seqs.count ? batch_run_cut(op, &selection, RUN_ORDERED) : NULL;
	queue->was_disturbed |= !run && selection_is_stale(&selection);
	selection_end(op, &selection);
	return run;
}

/* Returns 1 if there was anything to do, with the batch that does it or NULL. */
static int find_run(struct op *op, struct selection *selection, struct batch_run **ret_run)
{
	struct queue *queue = selection->queue;
	const number_list *seqs = &selection->seqs;

	if (!seqs->count || queue_refusal(queue) == -EBUSY)
		return seqs->count ? -EBUSY : 0;
	if (queue->doom || queue->lease.state == LEASE_UNSURE)
		return 1;
	/* Only a user's own call may take their changes out of order, and none may a tree's (promise 4). */
	if (queue->kind == QUEUE_TREE || (op->caller.cred && op->caller.cred->uid != queue->uid)) {
		read_set_end(op);
		*ret_run = start_of_queue(op, queue, seqs->items[seqs->count - 1]);
		return 1;
	}
	for (size_t i = 0; i < seqs->count && !*ret_run; i++)
		*ret_run = batch_run_holding(op->cache, queue, seqs->items[i]);
	if (!*ret_run)
		*ret_run = batch_run_cut(op, selection, RUN_EXPRESS);
	return 1;
}

/* Returns 1 if there was anything to do. */
static int settle_queue(struct op *op, struct queue *queue, const struct scope *scope, uint64_t since)
{
	struct selection selection = {.queue = queue};
	struct batch_run *run = NULL;

	selection_begin(op, &selection);
	select_scope(op, scope, since, &selection);
	bool is_stale = selection_is_stale(&selection) || (selection.read_set.has_paused && !selection.seqs.count);
	int r = is_stale ? 1 : find_run(op, &selection, &run);

	selection_end(op, &selection);
	queue->was_disturbed |= is_stale;
	if (r <= 0 || is_stale)
		return r;
	if (!run && (queue->doom || queue->lease.state == LEASE_UNSURE))
		return op_wait_killably(op, TICK) == -EINTR ? -EINTR : 1;
	if (!run)
		op_wait(op, queue->was_disturbed ? TICK : CROSSED_PAUSE);
	r = run ? await_run(op, batch_run_first(run), since) : op->error;

	/* What has been dropped is in nobody's way. */
	return r < 0 && (r == -EINTR || op->error || !(queue->doom || queue->abandoned >= op->start)) ? r : 1;
}

static bool is_chosen(const struct queue *queue, const struct scope *scope)
{
	return queue && queue != scope->other_than && (!scope->only_back || queue->kind == QUEUE_BACK) &&
	       (!scope->only_trees || queue->kind == QUEUE_TREE) &&
	       (!scope->other_than_uid || *scope->other_than_uid != queue->uid);
}

int queue_publish(struct op *op, const struct scope *scope)
{
	struct cache *cache = op->cache;
	uint64_t since = cache->next_number;
	number_list ids;
	bool waited = false;
	int r = 0;

	op_stand_back(op);
	queues_list(cache, scope->uid ? *scope->uid : ALL_USERS, &ids);
	VEC_FOREACH (id, ids) {
		struct queue *queue = queue_by_id(cache, *id);

		if (!is_chosen(queue, scope))
			continue;
		queue->pins++;
		while (r >= 0 && (r = settle_queue(op, queue, scope, since)) > 0)
			waited = true;
		queue->pins--;
	}
	free(ids.items);
	return r < 0 ? (r == -ERESTART ? -EIO : r) : waited;
}

int queue_settle_any(struct op *op, const struct scope *scope)
{
	int r = queue_publish(op, scope);

	return r > 0 ? -ERESTART : r;
}

int queue_settle(struct op *op, const struct scope *scope)
{
	if (op->is_publisher)
		return -EAGAIN;
	int r = queue_publish(op, scope);

	/* What the caller ran into is not an entry but a batch that passes by, and that ends by itself. */
	if (!r)
		op_wait(op, TICK);
	return r < 0 ? r : -ERESTART;
}

int queue_publish_inode(struct op *op, uint64_t ino)
{
	return queue_publish(op, &(struct scope){.inos = {ino}});
}

int queue_settle_inode(struct op *op, uint64_t ino)
{
	return queue_settle(op, &(struct scope){.inos = {ino}});
}

/* A batch is cut behind another only once that one is shipped. */
static bool is_shipped(struct cache *cache, const struct queue *queue, uint64_t seq)
{
	const struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue && run->state != RUN_ENDED && !run->is_outdated &&
		    run->row.shipping == SHIPPING_DONE && run->complete_seq >= seq)
			return true;
	return queue->complete_seq >= seq || queue_has_reached(cache, queue, seq);
}

static int ship_queue(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	uint64_t since = ++cache->next_number;
	struct batch_run *run;
	int r = 0;

	/* Only a batch that is cut from now on has the caller's file, which an earlier one may have left out. */
	uint64_t seq = queue->synced_seq = queue->last_seq;

	queue->complete_seq = MIN(queue->complete_seq, seq - 1);
	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue && run->through_seq < seq)
			run->complete_seq = MIN(run->complete_seq, seq - 1);
	pthread_cond_signal(&cache->queues->cut_due);

	queue->wanted_attempt = since;
	queue->retry_at = queue->next_follower = 0;
	while (r != -EINTR && !op->error && !is_shipped(cache, queue, seq)) {
		if (queue->error && queue->failed_attempt > since && !queue->doom && !queue_is_shipping(cache, queue))
			return queue->error;
		r = op_wait_killably(op, FOREVER);
	}
	return r == -EINTR ? r : queue->abandoned >= op->start ? -EIO : op->error;
}

int queue_ship_tree(struct op *op, uint64_t top)
{
	struct queue *queue;

	LIST_FOREACH (queue, &op->cache->queues->all, link)
		if (queue->kind == QUEUE_TREE && queue->folder == top &&
		    !queue_has_reached(op->cache, queue, queue->last_leased))
			break;
	if (!queue)
		return 0;
	queue->pins++;
	int r = ship_queue(op, queue);

	queue->pins--;
	return r;
}

bool queue_hurry(struct cache *cache)
{
	struct queue *queue;
	struct batch_run *run;
	bool running = false;

	LIST_FOREACH (queue, &cache->queues->all, link)
		queue->is_hurried = queue->entries;
	pthread_cond_signal(&cache->queues->cut_due);
	LIST_FOREACH (run, &cache->queues->runs, link)
		running |= run->running;
	return running;
}

void queue_urge(struct cache *cache)
{
	struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		queue->urgent_seq = queue->last_seq;
	queue_hurry(cache);
}
