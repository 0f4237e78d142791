#include "cache/admin/housekeeping.h"

#include "cache/admin/budget.h"
#include "cache/admin/evict.h"
#include "cache/admin/health.h"
#include "cache/inode/failover.h"
#include "cache/inode/process.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/lockset.h"
#include "cache/queue/queue.h"
#include "cache/queue/space.h"
#include "cache/remote/watch.h"

#include <malloc.h>
#include <string.h>

#define INTERVAL SECOND
#define IDLE_BEFORE_CHECKPOINT 5 /* intervals */

struct housekeeping {
	uint64_t synced; /* the count of commits */
	unsigned idle;
	int error;
};

/* Each arena keeps what it once needed. Giving that back takes time, so it is done only near the limit. */
static void trim_heap(struct op *op)
{
	if (process_own_memory() < op->cache->config->memory / 2)
		return;
	op_step_out(op);
	malloc_trim(0);
	op_return(op);
}

static int keep_up(struct op *op, struct housekeeping *housekeeping)
{
	struct cache *cache = op->cache;
	health_tick(op);
	cache->space.index = has_failed_over(cache) ? 0 : index_disk_size(cache->index);
	budget_tick(op);
	/* Queued names cannot be evicted until they are published. */
	if (!queue_is_empty(cache) && index_size(cache->index) > cache->space.size / 4)
		queue_hurry(cache);
	int r = space_reap(op);

	if (r >= 0)
		r = evict_metadata(op);
	uint64_t commits = index_commit_count(cache->index);

	housekeeping->idle = commits == housekeeping->synced ? housekeeping->idle + 1 : 0;
	if (r >= 0 && !housekeeping->idle && (r = op_sync(op)) >= 0)
		housekeeping->synced = commits;
	if (r >= 0 && (housekeeping->idle == IDLE_BEFORE_CHECKPOINT ||
	               index_wants_checkpoint(cache->index, cache->config->memory, cache->space.size)))
		r = op_checkpoint(op);
	if (r >= 0 && !has_failed_over(cache) && space_is_worth_reclaiming(cache))
		r = space_reclaim(op);
	return r < 0 && !has_failed_over(cache) && failover_begin(op, r) == -ERESTART ? 0 : r;
}

static void *housekeeping_thread(void *argument)
{
	struct cache *cache = argument;
	struct housekeeping housekeeping = {.idle = IDLE_BEFORE_CHECKPOINT};
	struct op op;

	op_begin(&op, cache, NULL);
	while (!cache->stopping) {
		op.error = index_broken(cache->index);
		int r = op.error ? 0 : keep_up(&op, &housekeeping);

		if (r < 0 && r != housekeeping.error)
			log_line("cannot write to the cache in %s: %s", cache->config->cache_dir, strerror(-r));
		housekeeping.error = r;
		if (index_broken(cache->index) && cache->hooks.broken)
			cache->hooks.broken(cache->hooks.context);
		trim_heap(&op);
		locks_catch_up(&op);
		watches_expire(cache);
		int64_t pause = prefetch_tick(&op);
		bool is_idle = housekeeping.idle >= IDLE_BEFORE_CHECKPOINT &&
		               housekeeping.synced == index_commit_count(cache->index) && !housekeeping.error &&
		               !locks_are_lagging(cache) && !has_failed_over(cache);

		if (pause != INTERVAL && store_used(cache->store) > cache->space.segment_size)
			pause = BUDGET_IDLE_INTERVAL;
		cache->dozing = is_idle && pause != INTERVAL ? &op : NULL;
		if (!cache->stopping)
			op_wait_on(&op, &cache->housekeeping_due, is_idle ? pause : INTERVAL);
		cache->dozing = NULL;
	}
	op_end(&op, 0);
	return NULL;
}

int housekeeping_start(struct cache *cache)
{
	int r = -pthread_create(&cache->housekeeper->thread, NULL, housekeeping_thread, cache);

	cache->housekeeper->has_thread = r >= 0;
	return r;
}

void housekeeping_stop(struct cache *cache)
{
	if (cache->housekeeper->has_thread)
		pthread_join(cache->housekeeper->thread, NULL);
}
