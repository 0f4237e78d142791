#include "cache/inode/status.h"

#include "cache/admin/health.h"
#include "cache/queue/queue.h"
#include "cache/remote/watch.h"
#include "cache/share/engine.h"

static void describe_frozen(struct cache *cache, uint32_t uid, struct status *status)
{
	VEC_FOREACH (frozen, cache->frozen) {
		auto_free char *path = inode_path(cache, frozen->ino, NULL);

		if ((uid == ALL_USERS || uid == frozen->uid) && inode_get(cache, frozen->ino))
			problem_add(cache, &status->frozen, frozen->uid, path,
			            "this user may not see other nodes' changes there");
	}
}

void cache_status(struct cache *cache, uint32_t uid, struct status *ret_status)
{
	struct op op;

	op_begin(&op, cache, NULL);
	*ret_status = (struct status){.engine = engine_name(cache->engine),
	                              .cache_used = store_used(cache->store) + cache->index_bytes,
	                              .cache_size = cache->size,
	                              .absorbed = cache->counters.absorbed,
	                              .through = cache->counters.through,
	                              .published = cache->counters.published,
	                              .hits = cache->counters.hits,
	                              .misses = cache->counters.misses,
	                              .share_calls = share_call_count(),
	                              .share_time = share_call_time(),
	                              .pack_bytes = cache->counters.pack_bytes,
	                              .fetched_bytes = cache->counters.fetched_bytes};
	queues_describe(cache, uid, ret_status);
	watches_describe(cache, uid, ret_status);
	describe_frozen(cache, uid, ret_status);
	if (op.error)
		problem_add(cache, &ret_status->errors, 0, "", "the cache has failed; see the log");
	health_describe(cache, ret_status);

	op_end(&op, 0);
}
