#include "cache/admin/upkeep.h"

#include "cache/admin/health.h"
#include "cache/admin/trim.h"
#include "cache/inode/failover.h"
#include "cache/prefetch/ahead.h"
#include "cache/queue/lockset.h"
#include "cache/queue/queue.h"
#include "cache/queue/space.h"
#include "cache/remote/watch.h"

#include <string.h>

#define INTERVAL SECOND
#define IDLE_BEFORE_CHECKPOINT 5 /* intervals */

struct upkeep {
	uint64_t synced; /* the count of commits */
	unsigned idle;
	int error;
};

static int keep_up(struct op *op, struct upkeep *upkeep)
{
	struct cache *cache = op->cache;
	health_tick(op);
	cache->index_bytes = has_failed_over(cache) ? 0 : index_disk_size(cache->index);
	/* Queued names cannot be evicted until they are published. */
	if (!queue_is_empty(cache) && index_size(cache->index) > cache->size / 4)
		queue_hurry(cache);
	int r = space_reap(op);

	if (r >= 0)
		r = trim(op);
	uint64_t commits = index_commit_count(cache->index);

	upkeep->idle = commits == upkeep->synced ? upkeep->idle + 1 : 0;
	if (r >= 0 && !upkeep->idle && (r = op_sync(op)) >= 0)
		upkeep->synced = commits;
	if (r >= 0 && (upkeep->idle == IDLE_BEFORE_CHECKPOINT ||
	               index_wants_checkpoint(cache->index, cache->config->memory, cache->size)))
		r = op_checkpoint(op);
	if (r >= 0 && !has_failed_over(cache) && space_is_worth_reclaiming(cache))
		r = space_reclaim(op);
	return r < 0 && !has_failed_over(cache) && failover_begin(op, r) == -ERESTART ? 0 : r;
}

static void *upkeep_thread(void *argument)
{
	struct cache *cache = argument;
	struct upkeep upkeep = {.idle = IDLE_BEFORE_CHECKPOINT};
	struct op op;

	op_begin(&op, cache, NULL);
	while (!cache->stopping) {
		op.error = index_broken(cache->index);
		int r = op.error ? 0 : keep_up(&op, &upkeep);

		if (r < 0 && r != upkeep.error)
			say("cannot write to the cache in %s: %s", cache->config->cache_dir, strerror(-r));
		upkeep.error = r;
		if (index_broken(cache->index) && cache->hooks.broken)
			cache->hooks.broken(cache->hooks.context);
		locks_catch_up(&op);
		watches_expire(cache);
		int64_t pause = ahead_tick(&op);
		bool is_idle = upkeep.idle >= IDLE_BEFORE_CHECKPOINT &&
		               upkeep.synced == index_commit_count(cache->index) && !upkeep.error &&
		               LIST_EMPTY(&cache->lagging_locks) && !has_failed_over(cache);

		cache->dozing = is_idle && pause != INTERVAL ? &op : NULL;
		if (!cache->stopping)
			op_wait_on(&op, &cache->upkeep_due, is_idle ? pause : INTERVAL);
		cache->dozing = NULL;
	}
	op_end(&op, 0);
	return NULL;
}

int upkeep_start(struct cache *cache)
{
	int r = -pthread_create(&cache->upkeep_thread, NULL, upkeep_thread, cache);

	cache->has_upkeep_thread = r >= 0;
	return r;
}

void upkeep_stop(struct cache *cache)
{
	if (cache->has_upkeep_thread)
		pthread_join(cache->upkeep_thread, NULL);
}
