/* A batch's life: cut, saved, shipped, published by a thread of its own, and retired or dissolved. */
#include "cache/inode/failover.h"
#include "cache/queue/internal.h"
#include "cache/queue/lockset.h"

#include <string.h>

#define RETIRED_AT_ONCE 256
#define FIRST_BACKOFF (250 * MILLISECOND)
#define LONGEST_BACKOFF (30 * SECOND)
/* With back-off this long, a parcel that takes some of the room that publishing lacks is given up. */
#define PATIENCE_FOR_ROOM (2 * SECOND)
#define CLAIM_POLL (500 * MILLISECOND)

/* Notes a node, and the folders on the path by which the batch reaches it. */
static void note_path(struct lane *lane, uint32_t number)
{
	for (const struct node *node; number != NONE; number = node->folder) {
		node = &lane->batch->nodes.items[number];
		if (node->flags & NODE_TOP || (S_ISDIR(node->mode) && map_get(&lane->inos, node->ino)))
			return;
		map_set(&lane->inos, node->ino, true);
	}
}

static void note_step(struct lane *lane, const struct step *step)
{
	const struct node *nodes = lane->batch->nodes.items, *node = &nodes[step->node];

	/* A cache's link can become a copy, so a project that has the source need not stay in place for it. */
	if (lane->queue->kind == QUEUE_CACHE && step->kind == STEP_PUT && node->flags & NODE_SPARE)
		map_set(&lane->inos, node->ino, true);
	else
		note_path(lane, step->node);
	note_path(lane, step->victim);
	note_path(lane, step->folder);
	note_path(lane, step->from_folder);
	if (step->kind == STEP_MOVE && S_ISDIR(node->mode))
		map_set(&lane->moved_folders, node->ino, true);
	if (!S_ISDIR(node->mode) && (step->kind != STEP_PUT || node->flags & NODE_NEW))
		map_set(&lane->changed_files, node->ino, true);
	if (step->victim != NONE)
		map_set(&lane->changed_files, nodes[step->victim].ino, true);
}

/* It needs no lock. */
static struct lane *lane_make(struct cache *cache, struct queue *queue, struct batch *batch)
{
	struct lane *lane = xcalloc(1, sizeof(*lane));

	*lane = (struct lane){.cache = cache,
	                      .queue = queue,
	                      .batch = batch,
	                      .depot = {-1, batch->creds.count ? batch->creds.items[0] : NULL}};
	VEC_FOREACH (step, batch->steps)
		note_step(lane, step);
	/* An entry may have come to nothing. Its inode still has to get a new one when it next changes. */
	VEC_FOREACH (node, batch->nodes)
		if (node->flags & NODE_NEW || !S_ISDIR(node->mode))
			map_set(&lane->inos, node->ino, true);
	store_pin(cache->store, batch->extents.items, batch->extents.count);
	return lane;
}

static void enlist(struct lane *lane, const struct batch_row *row)
{
	lane->row = *row;
	lane->cut_at = lane->cache->next_number;
	lane->cut_time = cache_now(lane->cache);
	LIST_INSERT_HEAD(&lane->cache->lanes, lane, link);
}

struct lane *lane_new(struct cache *cache, struct queue *queue, struct batch *batch, const struct batch_row *row)
{
	struct lane *lane = lane_make(cache, queue, batch);

	enlist(lane, row);
	return lane;
}

static void end(struct lane *lane)
{
	if (lane->state != LANE_ENDED)
		store_unpin(lane->cache->store, lane->batch->extents.items, lane->batch->extents.count);
	lane->state = LANE_ENDED;
}

void lane_free(struct lane *lane)
{
	if (lane->joinable)
		pthread_join(lane->thread, NULL);
	end(lane);
	LIST_REMOVE(lane, link);
	map_clear(&lane->inos);
	map_clear(&lane->moved_folders);
	map_clear(&lane->changed_files);
	batch_free(lane->batch);
	free(lane);
}

static bool intersect(const struct map *few, const struct map *many)
{
	MAP_FOREACH (slot, *few)
		if (map_get(many, slot->key))
			return true;
	return false;
}

static bool has_left_no_trace(const struct lane *lane)
{
	return lane->state < LANE_ATTEMPTED && !lane->row.finished && !lane->row.progress.prepared &&
	       !lane->row.progress.done;
}

/*
 * A batch knows its paths as of its cut, so nobody else may move a folder on them until it ends. And a file with names
 * in two queues is made or changed by one batch at a time.
 */
static bool crosses(const struct lane *lane, const struct lane *other)
{
	if (other == lane || other->state == LANE_ENDED || (lane->row.follows && other->queue == lane->queue))
		return false;
	return intersect(&lane->moved_folders, &other->inos) || intersect(&other->moved_folders, &lane->inos) ||
	       (other->queue != lane->queue &&
	        (intersect(&lane->changed_files, &other->inos) || intersect(&other->changed_files, &lane->inos)));
}

static bool crosses_others(const struct lane *lane)
{
	struct lane *other;
	const struct op *op;

	LIST_FOREACH (other, &lane->cache->lanes, link) {
		if (!crosses(lane, other))
			continue;
		lane->queue->crossed = other->batch->id;
		/* A queue that is stuck must not hold up another. */
		if (other->queue != lane->queue && other->result && !other->running && has_left_no_trace(other))
			lane_outdate(other);
		return true;
	}
	LIST_FOREACH (op, &lane->cache->ops, link)
		if (op->renaming[0] && intersect(&op->moving, &lane->inos))
			return true;
	return false;
}

static struct lane *plan_lane(struct op *op, struct selection *selection)
{
	struct batch *batch = selection_is_stale(selection) ? NULL : plan_batch(op, selection);

	if (!batch)
		return NULL;
	selection_step_out(op);
	struct lane *lane = lane_make(op->cache, selection->queue, batch);

	selection_return(op);
	return lane;
}

struct lane *lane_cut(struct op *op, struct selection *selection, enum lane_kind kind)
{
	struct queue *queue = selection->queue;
	struct lane *lane = plan_lane(op, selection);

	queue->was_disturbed = selection_is_stale(selection);
	if (!lane)
		return NULL;
	enlist(lane, &(struct batch_row){.kind = kind,
	                                 .follows = selection->follows,
	                                 .order = cache_next_number(op->cache),
	                                 .queue = (uint64_t)queue->id + 1});
	lane->through_seq = selection->through_seq;
	lane->complete_seq = selection->is_complete ? selection->last_seq : 0;
	lane->beat = selection->is_complete ? selection->beat : 0;
	lane->row.shipping = shipment_is_wanted(lane) ? SHIPPING_BEGUN : SHIPPING_NONE;
	if (op_commit(op) < 0 || queue->was_disturbed || crosses_others(lane)) {
		lane_free(lane);
		return NULL;
	}
	read_set_end(op);
	read_sets_note_subject(op->cache, queue);
	queue->last_cut = lane->cut_time;
	queue->is_hurried &= queue->withdrawals > 0;
	lane_run(lane);
	return lane;
}

static int compare_seqs(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

struct lane *lane_holding(struct cache *cache, const struct queue *queue, uint64_t seq)
{
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->state != LANE_ENDED && lane->queue == queue &&
		    bsearch(&seq, lane->batch->seqs.items, lane->batch->seqs.count, sizeof(seq), compare_seqs))
			return lane;
	return NULL;
}

struct lane *lane_first(struct lane *lane)
{
	struct lane *other, *first = lane;

	/* Outdated lanes go from the last, so that the share never has a parcel without those before it. */
	LIST_FOREACH (other, &lane->cache->lanes, link)
		if (other->queue == lane->queue && other->state != LANE_ENDED &&
		    (lane->is_outdated ? other->is_outdated && other->row.order > first->row.order
		                       : lane->row.follows && other->row.order < first->row.order))
			first = other;
	return first == lane || first->is_outdated == lane->is_outdated ? first : lane_first(first);
}

void lane_outdate(struct lane *lane)
{
	struct lane *other;

	read_sets_note_subject(lane->cache, lane->queue);

	LIST_FOREACH (other, &lane->cache->lanes, link)
		other->is_outdated |= other == lane || (other->queue == lane->queue && other->row.follows &&
		                                        other->row.order > lane->row.order);
}

bool queue_is_revealing(struct cache *cache, uint64_t ino)
{
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->revealing && map_get(&lane->inos, ino))
			return true;
	return false;
}

bool queue_may_have_moved(struct cache *cache, uint64_t ino)
{
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->in_doubt && lane->state != LANE_ENDED && lane_first(lane) == lane &&
		    (map_get(&lane->moved_folders, ino) || map_get(&lane->changed_files, ino)))
			return true;
	return false;
}

int lane_save_row(struct lane *lane, const struct batch_row *row, bool durably)
{
	read_sets_note_subject(lane->cache, lane->queue);
	index_put(lane->cache->index, KEY(BATCH, .a = lane->batch->id), row, sizeof(*row));
	int r = op_commit(lane->op);

	if (r >= 0)
		lane->row = *row;
	return r >= 0 && durably ? op_sync(lane->op) : r;
}

static int save(struct lane *lane)
{
	bool is_on_disk = !has_failed_over(lane->cache);
	int folder = failover_batch_folder(lane->cache);

	op_step_out(lane->op);
	int r = folder < 0 ? folder : batch_save(lane->batch, folder);

	op_return(lane->op);
	if (is_on_disk && (r < 0 ? failover_begin(lane->op, r) == -ERESTART : has_failed_over(lane->cache)))
		return save(lane);
	if (r >= 0)
		r = lane_save_row(lane, &lane->row, true);
	lane->state = r < 0 ? LANE_CUT : LANE_SAVED;
	lane->is_on_disk = is_on_disk;
	return r;
}

void queue_save_batches(struct cache *cache)
{
	ALLOW_BLOCKING;
	const struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if ((lane->state == LANE_SAVED || lane->state == LANE_ATTEMPTED) && lane->is_on_disk)
			batch_save(lane->batch, failover_batch_folder(cache));
}

static int run_publisher(struct lane *lane, char **culprit)
{
	struct publication publication = lane_publication(lane);

	op_step_out(lane->op);
	int r = publish(&publication);

	op_return(lane->op);
	op_stand_back(lane->op);
	lane->state = publication.attempted ? LANE_ATTEMPTED : LANE_SAVED;
	lane->revealing = false;
	free(*culprit);
	*culprit = publication.culprit;
	return r;
}

static int see_published(struct lane *lane, char **culprit)
{
	for (;;) {
		int r = lane->cache->stopping || lane->is_cancelled ? -ECANCELED : shipment_hold(lane);

		if (r == HOLDING_OURS)
			r = run_publisher(lane, culprit);
		if ((r == -ENOSPC || r == -EDQUOT) && lane->cache->up->ahead_make_room(lane->op, lane->depot.cred))
			continue;
		if (r != HOLDING_THEIRS && r != -ESRCH)
			return r < 0 ? r : shipment_remove(lane);
		op_step_out(lane->op);
		sleep_for(CLAIM_POLL);
		op_return(lane->op);
	}
}

static int retire(struct lane *lane)
{
	struct batch_row row = lane->row;
	size_t count = 0;

	row.finished = true;
	int r = lane_save_row(lane, &row, false);

	VEC_FOREACH (seq, lane->batch->seqs) {
		if (r < 0)
			break;
		entry_retire(lane->cache, lane->queue, *seq);
		if (++count % RETIRED_AT_ONCE == 0)
			r = op_yield(lane->op);
	}
	return r;
}

/* The row goes before the file, so that no row is ever without one. */
int lane_forget(struct lane *lane)
{
	read_sets_note_subject(lane->cache, lane->queue);
	index_delete(lane->cache->index, KEY(BATCH, .a = lane->batch->id));
	int r = op_commit(lane->op);
	if (r < 0)
		return r;
	end(lane);
	/* After a failover, the index on the disk still needs the disk's file. */
	if (op_sync(lane->op) >= 0)
		disk_remove(failover_batch_folder(lane->cache), lane->batch->id);
	return 0;
}

int lane_finish(struct lane *lane)
{
	int r = retire(lane);

	if (r >= 0)
		r = lane_forget(lane);
	if (r < 0)
		return r;
	lane->queue->complete_seq = MAX(lane->queue->complete_seq, lane->complete_seq);
	lane->queue->lease.done = MAX(lane->queue->lease.done, lane->beat);
	return 0;
}

/*
 * Only in `back` is a folder made again, or a damaged file left out. Bytecode is not worth keeping for a share that
 * refuses it, and nor is a cache's batch that can no longer give way to a tree's.
 */
static bool is_hopeless(const struct lane *lane, int error)
{
	const struct queue *queue = lane->queue;

	if (queue->kind == QUEUE_BACK)
		return false;
	if (error == -ENOENT || error == -ESTALE || error == -EBADMSG)
		return true;
	if (queue->kind == QUEUE_TREE)
		return queue_refusal(queue) && queue_has_reached(lane->cache, queue, queue->last_leased);
	return queue_refusal(queue) && (!queue->folder || !has_left_no_trace(lane));
}

static void note_failure(struct lane *lane, int error, const char *culprit)
{
	struct queue *queue = lane->queue;
	bool is_news = error != queue->error;

	queue->error = error;
	free(queue->culprit);
	queue->culprit = xstrdup(culprit);
	queue->failed_attempt = lane->attempt;
	queue->backoff = MIN(MAX(queue->backoff * 2, FIRST_BACKOFF), LONGEST_BACKOFF);
	queue->retry_at = lane->attempt < queue->wanted_attempt ? 0 : cache_now(lane->cache) + queue->backoff;
	if (lane->row.kind == LANE_ORDERED)
		queue->relieved = false;
	if (is_hopeless(lane, error))
		queue_doom(lane->cache, queue, error);
	else if (is_news)
		say("cannot publish %s/%s for uid %u: %s. It is safe on this node and will be retried",
		    lane->cache->path, culprit, queue->uid, strerror(-error));
}

static void note_success(struct lane *lane, bool was_stuck)
{
	struct queue *queue = lane->queue;

	if (lane->row.kind == LANE_ORDERED || was_stuck || !queue->entries)
		queue->error = queue->backoff = queue->retry_at = 0;
}

static bool is_followed(const struct lane *lane)
{
	const struct lane *other;

	LIST_FOREACH (other, &lane->cache->lanes, link)
		if (other->queue == lane->queue && other->state != LANE_ENDED && other->row.follows &&
		    other->row.order > lane->row.order)
			return true;
	return false;
}

/*
 * A batch that has left no trace on the share gives its entries back, so that the next cut sees what the user has
 * removed meanwhile to make room. One that is shipped has to have a reason.
 */
static void reconsider(struct lane *lane)
{
	struct queue *queue = lane->queue;
	int refusal = queue_refusal(queue);
	bool lacks_room = (refusal == -ENOSPC || refusal == -EDQUOT) && queue->backoff >= PATIENCE_FOR_ROOM;

	lane->op->error = 0;
	if ((!lane->row.shipping || lane->state == LANE_CUT) && !is_followed(lane))
		lane_forget(lane);
	else if (lane->is_damaged || lacks_room || (refusal && queue->last_removal > lane->row.order))
		lane_outdate(lane);
}

static int dissolve(struct lane *lane)
{
	int r = shipment_hold(lane);
	struct lane *other;

	if (r == HOLDING_OURS && !lane->row.progress.done && !lane->row.progress.prepared) {
		shipment_clear(lane);
		r = shipment_remove(lane);
		return r < 0 ? r : lane_forget(lane);
	}
	/* Another node has come this far, so the batches have to be followed through. */
	LIST_FOREACH (other, &lane->cache->lanes, link)
		other->is_outdated &= r < 0 || other->queue != lane->queue;
	return MIN(r, 0);
}

/* Returns 1 if the batch is published. */
static int work(struct lane *lane, char **culprit)
{
	bool is_new = lane->state == LANE_CUT;
	int r = is_new ? save(lane) : 0;

	if (r >= 0)
		r = lease_await_valid(lane);
	if (r >= 0 && !lane->is_outdated && !lane->row.finished)
		r = shipment_send(lane, is_new);
	if (r < 0 || lane_first(lane) != lane || lane_awaits_pause(lane))
		return r;
	if (lane->is_outdated)
		return dissolve(lane);
	if (lane->batch->steps.count && !lane->row.finished)
		r = see_published(lane, culprit);
	if (r >= 0)
		r = lane_finish(lane);
	return r < 0 ? r : 1;
}

static void *lane_thread(void *argument)
{
	struct lane *lane = argument;
	auto_free char *culprit = NULL;
	struct op op;

	op_begin(&op, lane->cache, NULL);
	lane->op = &op;
	op.is_lane = true;
	op.works_for = (uint64_t)lane->queue->uid + 1;
	bool was_stuck = lane->result;
	int r = work(lane, &culprit);

	shipment_close(lane);
	if (r == -EBADMSG && lane->queue->kind == QUEUE_BACK && lane_leave_out_damaged(lane))
		r = -ECANCELED;
	if (r > 0)
		note_success(lane, was_stuck);
	else if (r < 0 && r != -ECANCELED)
		note_failure(lane, r, culprit ? culprit : "");
	if (r < 0 && has_left_no_trace(lane))
		reconsider(lane);
	locks_catch_up(&op);
	lane->result = MIN(r, 0);
	lane->running = lane->in_doubt = false;
	lane->begun = 0;
	lane->op = NULL;
	op.cache->lanes_ended++;
	pthread_cond_signal(&op.cache->cut_due);
	pthread_cond_signal(&lane->queue->lease.due);
	cache_wake(op.cache);
	op_end(&op, 0);
	return NULL;
}

void lane_run(struct lane *lane)
{
	if (lane->joinable)
		pthread_join(lane->thread, NULL);
	lane->attempt = ++lane->cache->next_number;
	int r = -pthread_create(&lane->thread, NULL, lane_thread, lane);

	lane->running = lane->joinable = r >= 0;
	if (r < 0) {
		lane->result = r;
		note_failure(lane, r, "");
	}
}
