#include "cache/inode/status.h"

#include "cache/admin/health.h"
#include "cache/queue/queue.h"
#include "cache/remote/watch.h"
#include "cache/share/engine.h"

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
	if (op.error)
		problem_add(cache, &ret_status->errors, 0, "", "the cache has failed; see the log");
	health_describe(cache, ret_status);

	op_end(&op, 0);
}
