/* A batch's life: cut, saved, shipped, published by a thread of its own, and retired or dissolved. */
#include "cache/ahead/ahead.h"
#include "cache/file/lock.h"
#include "cache/queue/internal.h"

#include <string.h>

#define RETIRED_AT_ONCE 256
#define FIRST_BACKOFF (250 * MILLISECOND)
#define LONGEST_BACKOFF (30 * SECOND)
/* With back-off this long, a parcel that takes some of the room that publishing lacks is given up. */
#define PATIENCE_FOR_ROOM (2 * SECOND)
#define CLAIM_POLL (500 * MILLISECOND)

struct lane *lane_new(struct cache *cache, struct batch *batch, const struct batch_row *row)
{
	struct lane *lane = xcalloc(1, sizeof(*lane));

	*lane = (struct lane){.cache = cache,
	                      .user = user_get(cache, batch->uid),
	                      .batch = batch,
	                      .row = *row,
	                      .cut_at = cache->next_number,
	                      .cut_time = cache_now(cache),
	                      .depot = {-1, batch->creds.count ? batch->creds.items[0] : NULL}};
	VEC_FOREACH (node, batch->nodes)
		map_set(&lane->inos, node->ino, true);
	VEC_FOREACH (step, batch->steps)
		if (step->kind == STEP_MOVE && S_ISDIR(batch->nodes.items[step->node].mode))
			map_set(&lane->moved_folders, batch->nodes.items[step->node].ino, true);
	store_pin(cache->store, batch->extents.items, batch->extents.count);
	LIST_INSERT_HEAD(&cache->lanes, lane, link);
	return lane;
}

static void end(struct lane *lane)
{
	if (!lane->ended)
		store_unpin(lane->cache->store, lane->batch->extents.items, lane->batch->extents.count);
	lane->ended = true;
}

void lane_free(struct lane *lane)
{
	if (lane->joinable)
		pthread_join(lane->thread, NULL);
	end(lane);
	LIST_REMOVE(lane, link);
	map_clear(&lane->inos);
	map_clear(&lane->moved_folders);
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

/* A batch knows its paths as of its cut, so nobody else may move a folder on them until it ends. */
static bool crosses_others(const struct lane *lane)
{
	const struct lane *other;
	const struct op *op;

	LIST_FOREACH (other, &lane->cache->lanes, link)
		if (other != lane && !other->ended && !(lane->row.follows && other->user == lane->user) &&
		    (intersect(&lane->moved_folders, &other->inos) || intersect(&other->moved_folders, &lane->inos)))
			return true;
	LIST_FOREACH (op, &lane->cache->ops, link)
		if (op->renaming[0] && intersect(&op->moving, &lane->inos))
			return true;
	return false;
}

struct lane *lane_cut(struct op *op, const struct selection *selection, enum lane_kind kind)
{
	struct batch *batch = plan_batch(op, selection);
	struct batch_row row = {.kind = kind, .follows = selection->follows, .order = cache_next_number(op->cache)};
	struct lane *lane = lane_new(op->cache, batch, &row);

	lane->row.shipping = shipment_is_wanted(lane) ? SHIPPING_BEGUN : SHIPPING_NONE;

	if (op_commit(op) < 0 || crosses_others(lane)) {
		lane_free(lane);
		return NULL;
	}
	lane_run(lane);
	return lane;
}

static int compare_seqs(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

struct lane *lane_holding(struct cache *cache, uint32_t uid, uint64_t seq)
{
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (!lane->ended && lane->user->uid == uid &&
		    bsearch(&seq, lane->batch->seqs.items, lane->batch->seqs.count, sizeof(seq), compare_seqs))
			return lane;
	return NULL;
}

struct lane *lane_first(struct lane *lane)
{
	struct lane *other, *first = lane;

	/* Outdated lanes go from the last, so that the share never has a parcel without those before it. */
	LIST_FOREACH (other, &lane->cache->lanes, link)
		if (other->user == lane->user && !other->ended &&
		    (lane->is_outdated ? other->is_outdated && other->row.order > first->row.order
		                       : lane->row.follows && other->row.order < first->row.order))
			first = other;
	return first == lane || first->is_outdated == lane->is_outdated ? first : lane_first(first);
}

void lane_outdate(struct lane *lane)
{
	struct lane *other;

	LIST_FOREACH (other, &lane->cache->lanes, link)
		other->is_outdated |= other == lane || (other->user == lane->user && other->row.follows &&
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

int lane_save_row(struct lane *lane, const struct batch_row *row, bool durably)
{
	index_put(lane->cache->index, KEY(BATCH, .a = lane->batch->id), row, sizeof(*row));
	int r = op_commit(lane->op);

	if (r >= 0)
		lane->row = *row;
	return r >= 0 && durably ? op_sync(lane->op) : r;
}

static int save(struct lane *lane)
{
	op_step_out(lane->op);
	int r = batch_save(lane->batch, lane->cache->batch_folder);

	op_return(lane->op);
	if (r >= 0)
		r = lane_save_row(lane, &lane->row, true);
	lane->saved = r >= 0;
	return r;
}

static int run_publisher(struct lane *lane, char **culprit)
{
	struct publication publication = lane_publication(lane);

	op_step_out(lane->op);
	int r = publish(&publication);

	op_return(lane->op);
	op_stand_back(lane->op);
	lane->attempted = publication.attempted;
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
		if ((r == -ENOSPC || r == -EDQUOT) && ahead_make_room(lane->op, lane->depot.cred))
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
		entry_retire(lane->cache, lane->user, *seq);
		if (++count % RETIRED_AT_ONCE == 0)
			r = op_yield(lane->op);
	}
	return r;
}

/* The row goes before the file, so that no row is ever without one. */
int lane_forget(struct lane *lane)
{
	index_delete(lane->cache->index, KEY(BATCH, .a = lane->batch->id));
	int r = op_commit(lane->op);
	if (r < 0)
		return r;
	end(lane);
	if (op_sync(lane->op) >= 0)
		disk_remove(lane->cache->batch_folder, lane->batch->id);
	return 0;
}

static void note_failure(struct lane *lane, int error, const char *culprit)
{
	struct user *user = lane->user;

	if (error != user->error)
		say("cannot publish %s/%s for uid %u: %s. It is safe on this node and will be retried",
		    lane->cache->path, culprit, user->uid, strerror(-error));
	user->error = error;
	free(user->culprit);
	user->culprit = xstrdup(culprit);
	user->failed_attempt = lane->attempt;
	user->backoff = MIN(MAX(user->backoff * 2, FIRST_BACKOFF), LONGEST_BACKOFF);
	user->retry_at = lane->attempt < user->wanted_attempt ? 0 : cache_now(lane->cache) + user->backoff;
	if (lane->row.kind == LANE_ORDERED)
		user->relieved = false;
}

static void note_success(struct lane *lane, bool was_stuck)
{
	struct user *user = lane->user;

	if (lane->row.kind == LANE_ORDERED || was_stuck || !user->entries)
		user->error = user->backoff = user->retry_at = 0;
}

static bool has_left_no_trace(const struct lane *lane)
{
	return !lane->attempted && !lane->row.finished && !lane->row.progress.prepared && !lane->row.progress.done;
}

static bool is_followed(const struct lane *lane)
{
	const struct lane *other;

	LIST_FOREACH (other, &lane->cache->lanes, link)
		if (other->user == lane->user && !other->ended && other->row.follows &&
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
	struct user *user = lane->user;
	int refusal = queue_refusal(lane->cache, user->uid);
	bool lacks_room = (refusal == -ENOSPC || refusal == -EDQUOT) && user->backoff >= PATIENCE_FOR_ROOM;

	lane->op->error = 0;
	if ((!lane->row.shipping || !lane->saved) && !is_followed(lane))
		lane_forget(lane);
	else if (lacks_room || (refusal && user->last_removal > lane->row.order))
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
		other->is_outdated &= r < 0 || other->user != lane->user;
	return MIN(r, 0);
}

/* Returns 1 if the batch is published. */
static int work(struct lane *lane, char **culprit)
{
	bool is_new = !lane->saved;
	int r = is_new ? save(lane) : 0;

	if (r >= 0 && !lane->is_outdated && !lane->row.finished)
		r = shipment_send(lane, is_new);
	if (r < 0 || lane_first(lane) != lane)
		return r;
	if (lane->is_outdated)
		return dissolve(lane);
	if (lane->batch->steps.count && !lane->row.finished)
		r = see_published(lane, culprit);
	if (r >= 0)
		r = retire(lane);
	if (r >= 0)
		r = lane_forget(lane);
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
	bool was_stuck = lane->result;
	int r = work(lane, &culprit);

	shipment_close(lane);
	if (r > 0)
		note_success(lane, was_stuck);
	else if (r < 0 && r != -ECANCELED)
		note_failure(lane, r, culprit ? culprit : "");
	if (r < 0 && has_left_no_trace(lane))
		reconsider(lane);
	locks_catch_up(&op);
	lane->result = MIN(r, 0);
	lane->running = false;
	lane->begun = 0;
	lane->op = NULL;
	op.cache->lanes_ended++;
	pthread_cond_signal(&op.cache->cut_due);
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
