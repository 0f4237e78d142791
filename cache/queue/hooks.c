/* What a publisher asks of the cache whose batch it is. Each hook is called with the lock let go. */
#include "cache/inode/share_path.h"
#include "cache/queue/internal.h"
#include "cache/queue/lockset.h"
#include "cache/remote/connect.h"
#include "cache/remote/refresh.h"

static int on_read(void *context, const struct extent *extent, void *buffer)
{
	return store_read(((struct batch_run *)context)->cache->store, extent, buffer);
}

static int on_report(void *context, const struct progress *progress, uint32_t first, const struct outcome *outcomes,
                     bool durably)
{
	struct batch_run *run = context;

	op_return(run->op);
	struct batch_row row = run->row;
	int r = report_steps(run, first, progress->done, outcomes);

	row.progress = *progress;
	op_stand_back(run->op);
	if (r >= 0)
		r = batch_run_save_row(run, &row, durably);
	locks_catch_up(run->op);
	op_step_out(run->op);
	return r >= 0 && durably && run->holds_shipped
	               ? shipped_batch_mark(run->state_dir, &run->shipped, queue_origin(run->cache, run->queue),
	                                    progress)
	               : r;
}

static void on_moving(void *context, const struct node *node)
{
	struct op *op = ((struct batch_run *)context)->op;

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
	struct op *op = ((struct batch_run *)context)->op;

	op_return(op);
	ilock_release(op, node->ino, ILOCK_MOVE);
	op_step_out(op);
}

static void on_find_locked(void *context, struct map *ret_inos)
{
	struct batch_run *run = context;

	op_return(run->op);
	run->revealing = true;
	VEC_FOREACH (node, run->batch->nodes)
		if (has_locks(run->cache, node->ino))
			map_set(ret_inos, node->ino, true);
	op_step_out(run->op);
}

static void on_lock(void *context, const struct node *node, int folder, const char *name)
{
	struct op *op = ((struct batch_run *)context)->op;

	op_return(op);
	locks_take_early(op, node->ino, folder, name);
	op_step_out(op);
}

static void on_unlock(void *context, const struct map *inos)
{
	struct op *op = ((struct batch_run *)context)->op;

	op_return(op);
	MAP_FOREACH (slot, *inos)
		locks_let_go(op, slot->key);
	op_step_out(op);
}

static bool on_is_ours(void *context, const struct node *node, const struct version *found)
{
	struct op *op = ((struct batch_run *)context)->op;

	op_return(op);
	const struct inode *inode = inode_get(op->cache, node->ino);
	const struct live *live = live_find(op->cache, node->ino);
	/* The publisher may have looked between two writes that have both been observed since. */
	bool is_rewritten = live && live->written >= ((struct batch_run *)context)->cut_time;
	bool ours = inode && inode->seen.id == found->id &&
	            ((version_matches(&inode->seen, found) &&
	              (!inode->seen.ctime.tv_sec || same_time(inode->seen.ctime, found->ctime))) ||
	             has_unseen_writes(op->cache, inode) || is_rewritten);

	op_step_out(op);
	return ours;
}

static char *on_find_name(void *context, const struct node *node, unsigned which)
{
	struct op *op = ((struct batch_run *)context)->op;
	SHARE_PATH(where);
	int r;

	op_return(op);
	while ((r = share_path_of(op, node->ino, which, &where)) == -ERESTART)
		continue;
	op_stand_back(op);
	op_step_out(op);
	return r < 0 || !where.path ? NULL : path_join(where.path, where.name);
}

static void on_left_folder(void *context, const struct node *node, const struct statx *status)
{
	struct op *op = ((struct batch_run *)context)->op;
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
	struct batch_run *run = context;
	auto_free char *cause = xprintf(
	        "another node removed or renamed this folder; what was queued in it goes into a new one, %s", name);

	op_return(run->op);
	notice_add(run->cache, run->batch->uid, node->ino, NULL, cause);
	op_step_out(run->op);
}

int batch_run_go_on(void *context)
{
	struct batch_run *run = context;
	struct cache *cache = run->cache;
	struct lease *lease = &run->queue->lease;
	int64_t now = cache_now(cache);

	if (cache->config->iops) {
		int64_t turn = cache->queues->next_paced_call;

		while (!atomic_compare_exchange_weak(&cache->queues->next_paced_call, &turn,
		                                     MAX(turn, now) + SECOND / (int64_t)cache->config->iops))
			continue;
		if (turn > now)
			sleep_for(turn - now);
	}
	while (cache_now(cache) >= lease->valid_until && !cache->stopping && !run->is_cancelled)
		sleep_for(TICK);
	if (cache->stopping || run->is_cancelled)
		return -ECANCELED;
	lease->progressed = now;
	if (!run->holds_shipped || now - run->touched < HEARTBEAT)
		return 0;
	run->touched = now;
	return shipped_batch_touch(run->state_dir, &run->shipped) == -ESRCH ? -ESRCH : 0;
}

struct publication batch_run_publication(struct batch_run *run)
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
	                                           .go_on = batch_run_go_on};

	return (struct publication){.batch = run->batch,
	                            .root = run->cache->share,
	                            .top = run->queue->lease.top,
	                            .state_dir = run->row.shipping == SHIPPING_BEGUN ||
	                                                         (run->row.shipping && run->trusts_files)
	                                                 ? run->state_dir.fd
	                                                 : -1,
	                            .path = run->cache->path,
	                            .clients = run->cache->config->clients,
	                            .engine = run->cache->engine,
	                            .hooks = &hooks,
	                            .context = run,
	                            .progress = run->row.progress,
	                            .remakes = run->queue->kind == QUEUE_BACK,
	                            .begun = &run->begun,
	                            .attempted = run->state == RUN_ATTEMPTED};
}
