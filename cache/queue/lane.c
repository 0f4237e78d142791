/* A batch's life: cut, saved, published by a thread of its own, and retired or dissolved. */
#include "cache/engine.h"
#include "cache/file/handle.h"
#include "cache/file/lock.h"
#include "cache/observe.h"
#include "cache/place.h"
#include "cache/queue/internal.h"

#include <string.h>

#define RETIRED_AT_ONCE 256
#define FIRST_BACKOFF (250 * MILLISECOND)
#define LONGEST_BACKOFF (30 * SECOND)
#define FULL_DEPTH 64
/* While callers wait for the share too, they must not find it behind a long line of our calls. */
#define YIELDING_DEPTH 8
#define YIELD_FOR (100 * MILLISECOND)

struct lane *lane_new(struct cache *cache, struct batch *batch, const struct batch_row *row)
{
	struct lane *lane = xcalloc(1, sizeof(*lane));

	*lane = (struct lane){.cache = cache,
	                      .user = user_get(cache, batch->uid),
	                      .batch = batch,
	                      .row = *row,
	                      .cut_at = cache->next_number};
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
		if (other != lane && !other->ended &&
		    (intersect(&lane->moved_folders, &other->inos) || intersect(&other->moved_folders, &lane->inos)))
			return true;
	LIST_FOREACH (op, &lane->cache->ops, link)
		if (op->renaming[0] && intersect(&op->moving, &lane->inos))
			return true;
	return false;
}

struct lane *lane_cut(struct op *op, const struct selection *selection, enum lane_kind kind)
{
	struct lane *lane = lane_new(op->cache, plan_batch(op, selection), &(struct batch_row){.kind = kind});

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

bool queue_is_revealing(struct cache *cache, uint64_t ino)
{
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->revealing && map_get(&lane->inos, ino))
			return true;
	return false;
}

static int save_row(struct lane *lane, const struct batch_row *row, bool durably)
{
	index_put(lane->cache->index, KEY(BATCH, .a = lane->batch->id), row, sizeof(*row));
	int r = op_commit(lane->op);

	if (r >= 0)
		lane->row = *row;
	return r >= 0 && durably ? op_sync(lane->op) : r;
}

static int on_read(void *context, const struct extent *extent, void *buffer)
{
	return store_read(((struct lane *)context)->cache->store, extent, buffer);
}

static int on_report(void *context, const struct progress *progress, uint32_t first, const struct outcome *outcomes,
                     bool durably)
{
	struct lane *lane = context;

	op_return(lane->op);
	int r = report_steps(lane->op, lane->batch, first, progress->done, outcomes);

	op_stand_back(lane->op);
	if (r >= 0)
		r = save_row(lane, &(struct batch_row){.kind = lane->row.kind, .progress = *progress}, durably);
	locks_catch_up(lane->op);
	op_step_out(lane->op);
	return r;
}

static void on_moving(void *context, const struct node *node)
{
	struct op *op = ((struct lane *)context)->op;

	op_return(op);
	while (move_begin(op, node->ino) == -ERESTART)
		continue;
	/* An NFS client turns a name that it has open into a .nfs file. Handles find the file again by its others. */
	while (handles_let_go(op, node->ino) == -ERESTART)
		continue;
	locks_let_go(op, node->ino);
	op_step_out(op);
}

static void on_unmoved(void *context, const struct node *node)
{
	struct op *op = ((struct lane *)context)->op;

	op_return(op);
	map_remove(&op->moving, node->ino);
	cache_wake(op->cache);
	op_step_out(op);
}

static void on_find_locked(void *context, struct map *ret_inos)
{
	struct lane *lane = context;

	op_return(lane->op);
	lane->revealing = true;
	VEC_FOREACH (node, lane->batch->nodes)
		if (has_locks(lane->cache, node->ino))
			map_set(ret_inos, node->ino, true);
	op_step_out(lane->op);
}

static void on_lock(void *context, const struct node *node, int folder, const char *name)
{
	struct op *op = ((struct lane *)context)->op;

	op_return(op);
	locks_take_early(op, node->ino, folder, name);
	op_step_out(op);
}

static void on_unlock(void *context, const struct map *inos)
{
	struct op *op = ((struct lane *)context)->op;

	op_return(op);
	MAP_FOREACH (slot, *inos)
		locks_let_go(op, slot->key);
	op_step_out(op);
}

static bool on_is_ours(void *context, const struct node *node, const struct version *found)
{
	struct op *op = ((struct lane *)context)->op;

	op_return(op);
	const struct inode *inode = inode_get(op->cache, node->ino);
	bool ours = inode && inode->seen.id == found->id &&
	            (version_matches(&inode->seen, found) || is_written(op->cache, inode));

	op_step_out(op);
	return ours;
}

static void on_left_folder(void *context, const struct node *node, const struct statx *status)
{
	struct op *op = ((struct lane *)context)->op;
	struct version found = version_of(status);

	op_return(op);
	struct inode *folder = inode_get(op->cache, node->ino);

	if (folder) {
		inode_set_seen(op->cache, folder, &found);
		note_touched(op->cache, folder);
		folder->flags &= ~INODE_COMPLETE;
	}
	op_step_out(op);
}

static unsigned on_pace(void *context)
{
	struct cache *cache = ((struct lane *)context)->cache;
	int64_t now = cache_now(cache);

	if (cache->config->iops) {
		int64_t turn = cache->next_paced_call;

		while (!atomic_compare_exchange_weak(&cache->next_paced_call, &turn,
		                                     MAX(turn, now) + SECOND / (int64_t)cache->config->iops))
			continue;
		if (turn > now)
			sleep_for(turn - now);
	}
	if (cache->stopping)
		return 0;
	return now - cache->last_foreground < YIELD_FOR ? YIELDING_DEPTH : FULL_DEPTH;
}

static const struct publish_hooks hooks = {.read = on_read,
                                           .report = on_report,
                                           .moving = on_moving,
                                           .unmoved = on_unmoved,
                                           .find_locked = on_find_locked,
                                           .lock = on_lock,
                                           .unlock = on_unlock,
                                           .is_ours = on_is_ours,
                                           .left_folder = on_left_folder,
                                           .pace = on_pace};

static int save(struct lane *lane)
{
	op_step_out(lane->op);
	int r = batch_save(lane->batch, lane->cache->batch_folder);

	op_return(lane->op);
	if (r >= 0)
		r = save_row(lane, &lane->row, true);
	lane->saved = r >= 0;
	return r;
}

static int run_publisher(struct lane *lane, char **ret_culprit)
{
	struct publication publication = {.batch = lane->batch,
	                                  .root = lane->cache->share,
	                                  .engine = lane->cache->engine,
	                                  .hooks = &hooks,
	                                  .context = lane,
	                                  .progress = lane->row.progress,
	                                  .attempted = lane->attempted};

	op_step_out(lane->op);
	int r = publish(&publication);

	op_return(lane->op);
	op_stand_back(lane->op);
	lane->attempted = publication.attempted;
	lane->revealing = false;
	*ret_culprit = publication.culprit;
	return r;
}

static int retire(struct lane *lane)
{
	struct batch_row row = lane->row;
	size_t count = 0;

	row.finished = true;
	int r = save_row(lane, &row, false);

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
static int forget(struct lane *lane)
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

static void *lane_thread(void *argument)
{
	struct lane *lane = argument;
	auto_free char *culprit = NULL;
	struct op op;

	op_begin(&op, lane->cache, NULL);
	lane->op = &op;
	bool has_steps = lane->batch->steps.count, was_stuck = lane->result;
	int r = lane->saved ? 0 : save(lane);

	if (r >= 0 && has_steps && !lane->row.finished)
		r = run_publisher(lane, &culprit);
	if (r >= 0)
		r = retire(lane);
	if (r >= 0)
		r = forget(lane);
	/*
	 * A batch that has left no trace on the share gives its entries back. The next cut then sees what the user
	 * has removed meanwhile to make room.
	 */
	if (r < 0 && !lane->attempted && !lane->row.finished && !lane->row.progress.prepared &&
	    !lane->row.progress.done) {
		op.error = 0;
		forget(lane);
	}
	if (r >= 0)
		note_success(lane, was_stuck);
	else if (r != -ECANCELED)
		note_failure(lane, r, culprit ? culprit : "");
	locks_catch_up(&op);
	lane->result = r;
	lane->running = false;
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
