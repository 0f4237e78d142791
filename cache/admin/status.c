#include "cache/inode/status.h"

#include "cache/admin/health.h"
#include "cache/inode/failover.h"
#include "cache/inode/frozen.h"
#include "cache/inode/handle.h"
#include "cache/inode/local.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/queue.h"
#include "cache/queue/space.h"
#include "cache/remote/watch.h"
#include "cache/share/engine.h"

static void describe_frozen(struct cache *cache, uint32_t uid, struct status *status)
{
	const struct frozen_row *frozen;

	for (size_t i = 0; (frozen = frozen_at(cache, i)); i++) {
		auto_free char *path = inode_path(cache, frozen->ino, NULL);

		if ((uid == ALL_USERS || uid == frozen->uid) && inode_get(cache, frozen->ino))
			problem_add(cache, &status->frozen, frozen->uid, path,
			            "this user may not see other nodes' changes there");
	}
}

static void describe_users(struct cache *cache, uint32_t uid, struct status *status)
{
	auto_map struct map local = local_bytes_by_user(cache);

	MAP_FOREACH (slot, *handles_by_user(cache))
		if (uid == ALL_USERS || uid == slot->key - 1)
			status_usage(status, slot->key - 1)->open_files = slot->value;
	MAP_FOREACH (slot, local) {
		if (uid != ALL_USERS && uid != slot->key - 1)
			continue;
		status_usage(status, slot->key - 1)->local_bytes = slot->value;
		if (!space_local_fits(cache, slot->key - 1, slot->value / 8))
			problem_add(cache, &status->warnings, slot->key - 1, "",
			            "this user's local files nearly fill their part of the cache");
	}
}

/* A tree above the folder counts too. */
static void keep_related(problem_list *list, const char *path)
{
	size_t count = 0;

	VEC_FOREACH (problem, *list) {
		if (path_is_under(problem->path, path) || path_is_under(path, problem->path)) {
			list->items[count++] = *problem;
		} else {
			free(problem->path);
			free(problem->cause);
		}
	}
	list->count = count;
}

static char *absolute_path(struct cache *cache, uint64_t ino, const char *name)
{
	auto_free char *path = inode_path(cache, ino, name);

	return path_join(cache->path, path);
}

char *cache_path_of(struct cache *cache, uint64_t ino, const char *name, bool *ret_has_others)
{
	struct op op;

	op_begin(&op, cache, NULL);
	const struct inode *inode = inode_get(cache, ino);
	char *path = absolute_path(cache, ino, name);

	*ret_has_others = inode && !is_folder(inode) && inode->nlink > 1;
	op_end(&op, 0);
	return path;
}

void cache_status(struct cache *cache, uint64_t folder, uint32_t uid, struct status *ret_status)
{
	problem_list *scoped[] = {&ret_status->conflicts, &ret_status->leases, &ret_status->waits, &ret_status->frozen,
	                          &ret_status->packs};
	struct op op;

	op_begin(&op, cache, NULL);
	auto_free char *path = absolute_path(cache, folder, NULL);

	*ret_status = (struct status){.mount = cache->path,
	                              .engine = engine_name(cache->engine),
	                              .is_absorbing = may_absorb(cache) && cache->config->absorb,
	                              .cache_used = store_used(cache->store) + cache->space.index,
	                              .cache_size = cache->space.size,
	                              .absorbed = cache->counters.absorbed,
	                              .through = cache->counters.through,
	                              .published = cache->counters.published,
	                              .hits = cache->counters.hits,
	                              .misses = cache->counters.misses,
	                              .share_calls = share_call_count(),
	                              .share_time = share_call_times.sum,
	                              .pack_bytes = cache->counters.pack_bytes,
	                              .fetched_bytes = cache->counters.fetched_bytes};
	queues_describe(&op, folder, uid, ret_status);
	watches_describe(cache, uid, ret_status);
	packs_describe(cache, uid, ret_status);
	describe_frozen(cache, uid, ret_status);
	describe_users(cache, uid, ret_status);
	for (size_t i = 0; i < ARRAY_SIZE(scoped); i++)
		keep_related(scoped[i], path);
	if (op.error)
		problem_add(cache, &ret_status->errors, 0, "", "the cache has failed; see the log");
	health_describe(cache, ret_status);
	op_end(&op, 0);
}
