/* A batch's life: cut, saved, shipped, published by a thread of its own, and retired or aborted. */
#include "cache/inode/failover.h"
#include "cache/queue/internal.h"
#include "cache/queue/lockset.h"

#include <string.h>

#define RETIRED_AT_ONCE 256
#define FIRST_BACKOFF (250 * MILLISECOND)
#define LONGEST_BACKOFF (30 * SECOND)
/* With back-off this long, a shipped batch that takes some of the room that publishing lacks is given up. */
#define PATIENCE_FOR_ROOM (2 * SECOND)
#define CLAIM_POLL (500 * MILLISECOND)

/* Notes a node, and the folders on the path by which the batch reaches it. */
static void note_path(struct batch_run *run, uint32_t number)
{
	for (const struct node *node; number != NONE; number = node->folder) {
		node = &run->batch->nodes.items[number];
		if (node->flags & NODE_TOP || (S_ISDIR(node->mode) && map_get(&run->inos, node->ino)))
			return;
		map_set(&run->inos, node->ino, true);
	}
}

static void note_step(struct batch_run *run, const struct step *step)
{
	const struct node *nodes = run->batch->nodes.items, *node = &nodes[step->node];

	/* A cache's link can become a copy, so a project that has the source need not stay in place for it. */
	if (run->queue->kind == QUEUE_CACHE && step->kind == STEP_PUT && node->flags & NODE_SPARE)
		map_set(&run->inos, node->ino, true);
	else
		note_path(run, step->node);
	note_path(run, step->victim);
	note_path(run, step->folder);
	note_path(run, step->from_folder);
	if (step->kind == STEP_MOVE && S_ISDIR(node->mode))
		map_set(&run->moved_folders, node->ino, true);
	if (!S_ISDIR(node->mode) && (step->kind != STEP_PUT || node->flags & NODE_NEW))
		map_set(&run->changed_files, node->ino, true);
	if (step->victim != NONE)
		map_set(&run->changed_files, nodes[step->victim].ino, true);
}

/* It needs no lock. */
static struct batch_run *batch_run_make(struct cache *cache, struct queue *queue, struct batch *batch)
{
	struct batch_run *run = xcalloc(1, sizeof(*run));

	*run = (struct batch_run){.cache = cache,
	                          .queue = queue,
	                          .batch = batch,
	                          .state_dir = {-1, batch->creds.count ? batch->creds.items[0] : NULL}};
	VEC_FOREACH (step, batch->steps)
		note_step(run, step);
	/* An entry may have come to nothing. Its inode still has to get a new one when it next changes. */
	VEC_FOREACH (node, batch->nodes)
		if (node->flags & NODE_NEW || !S_ISDIR(node->mode))
			map_set(&run->inos, node->ino, true);
	store_pin(cache->store, batch->extents.items, batch->extents.count);
	return run;
}

static void enlist(struct batch_run *run, const struct batch_row *row)
{
	run->row = *row;
	run->cut_at = run->cache->next_number;
	run->cut_time = cache_now(run->cache);
	LIST_INSERT_HEAD(&run->cache->queues->runs, run, link);
}

struct batch_run *batch_run_new(struct cache *cache, struct queue *queue, struct batch *batch,
                                const struct batch_row *row)
{
	struct batch_run *run = batch_run_make(cache, queue, batch);

	enlist(run, row);
	return run;
}

static void end(struct batch_run *run)
{
	if (run->state != RUN_ENDED)
		store_unpin(run->cache->store, run->batch->extents.items, run->batch->extents.count);
	run->state = RUN_ENDED;
}

void batch_run_free(struct batch_run *run)
{
	if (run->joinable)
		pthread_join(run->thread, NULL);
	end(run);
	LIST_REMOVE(run, link);
	map_clear(&run->inos);
	map_clear(&run->moved_folders);
	map_clear(&run->changed_files);
	batch_free(run->batch);
	free(run);
}

static bool intersect(const struct map *few, const struct map *many)
{
	MAP_FOREACH (slot, *few)
		if (map_get(many, slot->key))
			return true;
	return false;
}

static bool has_left_no_trace(const struct batch_run *run)
{
	return run->state < RUN_ATTEMPTED && !run->row.finished && !run->row.progress.prepared &&
	       !run->row.progress.done;
}

/*
 * A batch knows its paths as of its cut, so nobody else may move a folder on them until it ends. And a file with names
 * in two queues is made or changed by one batch at a time.
 */
static bool crosses(const struct batch_run *run, const struct batch_run *other)
{
	if (other == run || other->state == RUN_ENDED || (run->row.follows && other->queue == run->queue))
		return false;
	return intersect(&run->moved_folders, &other->inos) || intersect(&other->moved_folders, &run->inos) ||
	       (other->queue != run->queue &&
	        (intersect(&run->changed_files, &other->inos) || intersect(&other->changed_files, &run->inos)));
}

static bool crosses_others(const struct batch_run *run)
{
	struct batch_run *other;

	LIST_FOREACH (other, &run->cache->queues->runs, link) {
		if (!crosses(run, other))
			continue;
		run->queue->crossed = other->batch->id;
		/* A queue that is stuck must not hold up another. */
		if (other->queue != run->queue && other->result && !other->running && has_left_no_trace(other))
			batch_run_outdate(other);
		return true;
	}
	return ilock_find_pair(run->cache, &run->inos, ILOCK_MOVE, ILOCK_RENAME);
}

static struct batch_run *plan_run(struct op *op, struct selection *selection)
{
	struct batch *batch = selection_is_stale(selection) ? NULL : plan_batch(op, selection);

	if (!batch)
		return NULL;
	selection_step_out(op);
	struct batch_run *run = batch_run_make(op->cache, selection->queue, batch);

	selection_return(op);
	return run;
}

/*
 * Bytecode alone is not shipped, and nothing is cut behind a batch that is not. So what an installer compiles counts as
 * part of its install, or its next sync would have to wait until all is published.
 */
static void lease_bytecode(struct cache *cache, struct queue *queue, const struct batch *batch)
{
	uint64_t last = batch->seqs.items[batch->seqs.count - 1];

	if (queue->lease.state == LEASE_HELD && last > queue->last_leased &&
	    !process_has_ended(queue->lease.writer.pid))
		queue_will_change(cache, queue)->last_leased = last;
}

struct batch_run *batch_run_cut(struct op *op, struct selection *selection, enum batch_run_kind kind)
{
	struct queue *queue = selection->queue;
	struct batch_run *run = plan_run(op, selection);

	queue->was_disturbed = selection_is_stale(selection);
	if (!run)
		return NULL;
	enlist(run, &(struct batch_row){.kind = kind,
	                                .follows = selection->follows,
	                                .order = cache_next_number(op->cache),
	                                .queue = (uint64_t)queue->id + 1});
	run->through_seq = selection->through_seq;
	run->complete_seq = selection->is_complete ? selection->last_seq : 0;
	run->beat = selection->is_complete ? selection->beat : 0;
	lease_bytecode(op->cache, queue, run->batch);
	run->row.shipping = shipment_is_wanted(run) ? SHIPPING_BEGUN : SHIPPING_NONE;
	if (op_commit(op) < 0 || queue->was_disturbed || crosses_others(run)) {
		batch_run_free(run);
		return NULL;
	}
	read_set_end(op);
	read_sets_note_subject(op->cache, queue);
	queue->last_cut = run->cut_time;
	queue->is_hurried &= queue->withdrawals > 0;
	batch_run_start(run);
	return run;
}

static int compare_seqs(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

struct batch_run *batch_run_holding(struct cache *cache, const struct queue *queue, uint64_t seq)
{
	struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->state != RUN_ENDED && run->queue == queue &&
		    bsearch(&seq, run->batch->seqs.items, run->batch->seqs.count, sizeof(seq), compare_seqs))
			return run;
	return NULL;
}

struct batch_run *batch_run_first(struct batch_run *run)
{
	struct batch_run *other, *first = run;

	/* Outdated runs go from the last, so that the share never has a shipped batch without those before it. */
	LIST_FOREACH (other, &run->cache->queues->runs, link)
		if (other->queue == run->queue && other->state != RUN_ENDED &&
		    (run->is_outdated ? other->is_outdated && other->row.order > first->row.order
		                      : run->row.follows && other->row.order < first->row.order))
			first = other;
	return first == run || first->is_outdated == run->is_outdated ? first : batch_run_first(first);
}

void batch_run_outdate(struct batch_run *run)
{
	struct batch_run *other;

	read_sets_note_subject(run->cache, run->queue);

	LIST_FOREACH (other, &run->cache->queues->runs, link)
		other->is_outdated |= other == run || (other->queue == run->queue && other->row.follows &&
		                                       other->row.order > run->row.order);
}

bool queue_is_revealing(struct cache *cache, uint64_t ino)
{
	struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->revealing && map_get(&run->inos, ino))
			return true;
	return false;
}

bool queue_may_have_moved(struct cache *cache, uint64_t ino)
{
	struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->in_doubt && run->state != RUN_ENDED && batch_run_first(run) == run &&
		    (map_get(&run->moved_folders, ino) || map_get(&run->changed_files, ino)))
			return true;
	return false;
}

int batch_run_save_row(struct batch_run *run, const struct batch_row *row, bool durably)
{
	read_sets_note_subject(run->cache, run->queue);
	index_put(run->cache->index, KEY(BATCH, .a = run->batch->id), row, sizeof(*row));
	int r = op_commit(run->op);

	if (r >= 0)
		run->row = *row;
	return r >= 0 && durably ? op_sync(run->op) : r;
}

static int save(struct batch_run *run)
{
	bool is_on_disk = !has_failed_over(run->cache);
	int folder = failover_batch_folder(run->cache);

	op_step_out(run->op);
	int r = folder < 0 ? folder : batch_save(run->batch, folder);

	op_return(run->op);
	if (is_on_disk && (r < 0 ? failover_begin(run->op, r) == -ERESTART : has_failed_over(run->cache)))
		return save(run);
	if (r >= 0)
		r = batch_run_save_row(run, &run->row, true);
	run->state = r < 0 ? RUN_CUT : RUN_SAVED;
	run->is_on_disk = is_on_disk;
	return r;
}

void queue_save_batches(struct cache *cache)
{
	ALLOW_BLOCKING;
	const struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if ((run->state == RUN_SAVED || run->state == RUN_ATTEMPTED) && run->is_on_disk)
			batch_save(run->batch, failover_batch_folder(cache));
}

static int run_publisher(struct batch_run *run, char **culprit)
{
	struct publication publication = batch_run_publication(run);

	op_step_out(run->op);
	int r = publish(&publication);

	op_return(run->op);
	op_stand_back(run->op);
	run->state = publication.attempted ? RUN_ATTEMPTED : RUN_SAVED;
	run->revealing = false;
	free(*culprit);
	*culprit = publication.culprit;
	return r;
}

static int see_published(struct batch_run *run, char **culprit)
{
	for (;;) {
		int r = run->cache->stopping || run->is_cancelled ? -ECANCELED : shipment_hold(run);

		if (r == HOLDING_OURS)
			r = run_publisher(run, culprit);
		if ((r == -ENOSPC || r == -EDQUOT) && run->cache->up->prefetch_make_room(run->op, run->state_dir.cred))
			continue;
		if (r != HOLDING_THEIRS && r != -ESRCH)
			return r < 0 ? r : shipment_remove(run);
		op_step_out(run->op);
		sleep_for(CLAIM_POLL);
		op_return(run->op);
	}
}

static int retire(struct batch_run *run)
{
	struct batch_row row = run->row;
	size_t count = 0;

	row.finished = true;
	int r = batch_run_save_row(run, &row, false);

	VEC_FOREACH (seq, run->batch->seqs) {
		if (r < 0)
			break;
		entry_retire(run->cache, run->queue, *seq);
		if (++count % RETIRED_AT_ONCE == 0)
			r = op_yield(run->op);
	}
	return r;
}

/* The row goes before the file, so that no row is ever without one. */
int batch_run_forget(struct batch_run *run)
{
	read_sets_note_subject(run->cache, run->queue);
	index_delete(run->cache->index, KEY(BATCH, .a = run->batch->id));
	int r = op_commit(run->op);
	if (r < 0)
		return r;
	end(run);
	/* After a failover, the index on the disk still needs the disk's file. */
	if (op_sync(run->op) >= 0)
		disk_remove(failover_batch_folder(run->cache), run->batch->id);
	return 0;
}

int batch_run_finish(struct batch_run *run)
{
	int r = retire(run);

	if (r >= 0)
		r = batch_run_forget(run);
	if (r < 0)
		return r;
	run->queue->complete_seq = MAX(run->queue->complete_seq, run->complete_seq);
	run->queue->lease.done = MAX(run->queue->lease.done, run->beat);
	return 0;
}

/*
 * Only in `back` is a folder made again, or a damaged file left out. Bytecode is not worth keeping for a share that
 * refuses it, and nor is a cache's batch that can no longer give way to a tree's.
 */
static bool is_hopeless(const struct batch_run *run, int error)
{
	const struct queue *queue = run->queue;

	if (queue->kind == QUEUE_BACK)
		return false;
	if (error == -ENOENT || error == -ESTALE || error == -EBADMSG)
		return true;
	if (queue->kind == QUEUE_TREE)
		return queue_refusal(queue) && queue_has_reached(run->cache, queue, queue->last_leased);
	return queue_refusal(queue) && (!queue->folder || !has_left_no_trace(run));
}

static void note_failure(struct batch_run *run, int error, const char *culprit)
{
	struct queue *queue = run->queue;
	bool is_news = error != queue->error;

	queue->error = error;
	free(queue->culprit);
	queue->culprit = xstrdup(culprit);
	queue->failed_attempt = run->attempt;
	queue->backoff = MIN(MAX(queue->backoff * 2, FIRST_BACKOFF), LONGEST_BACKOFF);
	queue->retry_at = run->attempt < queue->wanted_attempt ? 0 : cache_now(run->cache) + queue->backoff;
	if (run->row.kind == RUN_ORDERED)
		queue->relieved = false;
	if (is_hopeless(run, error))
		queue_doom(run->cache, queue, error);
	else if (is_news)
		log_line("cannot publish %s/%s for uid %u: %s. It is safe on this node and will be retried",
		         run->cache->path, culprit, queue->uid, strerror(-error));
}

static void note_success(struct batch_run *run, bool was_stuck)
{
	struct queue *queue = run->queue;

	if (run->row.kind == RUN_ORDERED || was_stuck || !queue->entries)
		queue->error = queue->backoff = queue->retry_at = 0;
}

static bool is_followed(const struct batch_run *run)
{
	const struct batch_run *other;

	LIST_FOREACH (other, &run->cache->queues->runs, link)
		if (other->queue == run->queue && other->state != RUN_ENDED && other->row.follows &&
		    other->row.order > run->row.order)
			return true;
	return false;
}

/*
 * A batch that has left no trace on the share gives its entries back, so that the next cut sees what the user has
 * removed meanwhile to make room. One that is shipped has to have a reason.
 */
static void reconsider(struct batch_run *run)
{
	struct queue *queue = run->queue;
	int refusal = queue_refusal(queue);
	bool lacks_room = (refusal == -ENOSPC || refusal == -EDQUOT) && queue->backoff >= PATIENCE_FOR_ROOM;

	run->op->error = 0;
	if ((!run->row.shipping || run->state == RUN_CUT) && !is_followed(run))
		batch_run_forget(run);
	else if (run->is_damaged || lacks_room || (refusal && queue->last_removal > run->row.order))
		batch_run_outdate(run);
}

static int abort_run(struct batch_run *run)
{
	int r = shipment_hold(run);
	struct batch_run *other;

	if (r == HOLDING_OURS && !run->row.progress.done && !run->row.progress.prepared) {
		shipment_clear(run);
		r = shipment_remove(run);
		return r < 0 ? r : batch_run_forget(run);
	}
	/* Another node has come this far, so the batches have to be followed through. */
	LIST_FOREACH (other, &run->cache->queues->runs, link)
		other->is_outdated &= r < 0 || other->queue != run->queue;
	return MIN(r, 0);
}

/* Returns 1 if the batch is published. */
static int work(struct batch_run *run, char **culprit)
{
	bool is_new = run->state == RUN_CUT;
	int r = is_new ? save(run) : 0;

	if (r >= 0)
		r = lease_await_valid(run);
	if (r >= 0 && !run->is_outdated && !run->row.finished)
		r = shipment_send(run, is_new);
	if (r < 0 || batch_run_first(run) != run || batch_run_awaits_pause(run))
		return r;
	if (run->is_outdated)
		return abort_run(run);
	if (run->batch->steps.count && !run->row.finished)
		r = see_published(run, culprit);
	if (r >= 0)
		r = batch_run_finish(run);
	return r < 0 ? r : 1;
}

static void *batch_run_thread(void *argument)
{
	struct batch_run *run = argument;
	auto_free char *culprit = NULL;
	struct op op;

	op_begin(&op, run->cache, NULL);
	run->op = &op;
	op.is_publisher = true;
	op.works_for = (uint64_t)run->queue->uid + 1;
	bool was_stuck = run->result;
	int r = work(run, &culprit);

	shipment_close(run);
	if (r == -EBADMSG && run->queue->kind == QUEUE_BACK && batch_run_leave_out_damaged(run))
		r = -ECANCELED;
	if (r > 0)
		note_success(run, was_stuck);
	else if (r < 0 && r != -ECANCELED)
		note_failure(run, r, culprit ? culprit : "");
	if (r < 0 && has_left_no_trace(run))
		reconsider(run);
	locks_catch_up(&op);
	run->result = MIN(r, 0);
	run->running = run->in_doubt = false;
	run->begun = 0;
	run->op = NULL;
	op.cache->queues->runs_ended++;
	pthread_cond_signal(&op.cache->queues->cut_due);
	pthread_cond_signal(&run->queue->lease.due);
	cache_wake(op.cache);
	op_end(&op, 0);
	return NULL;
}

void batch_run_start(struct batch_run *run)
{
	if (run->joinable)
		pthread_join(run->thread, NULL);
	run->attempt = ++run->cache->next_number;
	int r = -pthread_create(&run->thread, NULL, batch_run_thread, run);

	run->running = run->joinable = r >= 0;
	if (r < 0) {
		run->result = r;
		note_failure(run, r, "");
	}
}
