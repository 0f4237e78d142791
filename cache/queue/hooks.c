/* What a publisher asks of the cache whose batch it is. Each hook is called with the lock let go. */
#include "cache/inode/place.h"
#include "cache/queue/internal.h"
#include "cache/queue/lockset.h"
#include "cache/remote/connect.h"
#include "cache/remote/observe.h"

static int on_read(void *context, const struct extent *extent, void *buffer)
{
	return store_read(((struct lane *)context)->cache->store, extent, buffer);
}

static int on_report(void *context, const struct progress *progress, uint32_t first, const struct outcome *outcomes,
                     bool durably)
{
	struct lane *lane = context;

	op_return(lane->op);
	struct batch_row row = lane->row;
	int r = report_steps(lane, first, progress->done, outcomes);

	row.progress = *progress;
	op_stand_back(lane->op);
	if (r >= 0)
		r = lane_save_row(lane, &row, durably);
	locks_catch_up(lane->op);
	op_step_out(lane->op);
	return r >= 0 && durably && lane->holds_parcel
	               ? parcel_mark(lane->depot, &lane->parcel, queue_origin(lane->cache, lane->queue), progress)
	               : r;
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
	const struct live *live = live_find(op->cache, node->ino);
	/* The publisher may have looked between two writes that have both been observed since. */
	bool is_rewritten = live && live->written >= ((struct lane *)context)->cut_time;
	bool ours = inode && inode->seen.id == found->id &&
	            ((version_matches(&inode->seen, found) &&
	              (!inode->seen.ctime.tv_sec || same_time(inode->seen.ctime, found->ctime))) ||
	             has_unseen_writes(op->cache, inode) || is_rewritten);

	op_step_out(op);
	return ours;
}

static char *on_find_name(void *context, const struct node *node, unsigned which)
{
	struct op *op = ((struct lane *)context)->op;
	PLACE(place);
	int r;

	op_return(op);
	while ((r = place_of(op, node->ino, which, &place)) == -ERESTART)
		continue;
	op_stand_back(op);
	op_step_out(op);
	return r < 0 || !place.path ? NULL : path_join(place.path, place.name);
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

static void on_remade(void *context, const struct node *node, const char *name)
{
	struct lane *lane = context;
	auto_free char *cause = xprintf(
	        "another node removed or renamed this folder; what was queued in it goes into a new one, %s", name);

	op_return(lane->op);
	notice_add(lane->cache, lane->batch->uid, node->ino, NULL, cause);
	op_step_out(lane->op);
}

int lane_go_on(void *context)
{
	struct lane *lane = context;
	struct cache *cache = lane->cache;
	struct lease *lease = &lane->queue->lease;
	int64_t now = cache_now(cache);

	if (cache->config->iops) {
		int64_t turn = cache->next_paced_call;

		while (!atomic_compare_exchange_weak(&cache->next_paced_call, &turn,
		                                     MAX(turn, now) + SECOND / (int64_t)cache->config->iops))
			continue;
		if (turn > now)
			sleep_for(turn - now);
	}
	while (cache_now(cache) >= lease->valid_until && !cache->stopping && !lane->is_cancelled)
		sleep_for(TICK);
	if (cache->stopping || lane->is_cancelled)
		return -ECANCELED;
	lease->progressed = now;
	if (!lane->holds_parcel || now - lane->touched < HEARTBEAT)
		return 0;
	lane->touched = now;
	return parcel_touch(lane->depot, &lane->parcel) == -ESRCH ? -ESRCH : 0;
}

struct publication lane_publication(struct lane *lane)
{
	static const struct publish_hooks hooks = {.read = on_read,
	                                           .report = on_report,
	                                           .moving = on_moving,
	                                           .unmoved = on_unmoved,
	                                           .find_locked = on_find_locked,
	                                           .lock = on_lock,
	                                           .unlock = on_unlock,
	                                           .is_ours = on_is_ours,
	                                           .find_name = on_find_name,
	                                           .left_folder = on_left_folder,
	                                           .remade = on_remade,
	                                           .go_on = lane_go_on};

	return (struct publication){.batch = lane->batch,
	                            .root = lane->cache->share,
	                            .top = lane->queue->lease.top,
	                            .depot = lane->row.shipping == SHIPPING_BEGUN ||
	                                                     (lane->row.shipping && lane->trusts_files)
	                                             ? lane->depot.fd
	                                             : -1,
	                            .engine = lane->cache->engine,
	                            .hooks = &hooks,
	                            .context = lane,
	                            .progress = lane->row.progress,
	                            .remakes = lane->queue->kind == QUEUE_BACK,
	                            .begun = &lane->begun,
	                            .attempted = lane->state == LANE_ATTEMPTED};
}
