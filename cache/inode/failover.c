#include "cache/inode/failover.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

char *failover_path(const struct config *config)
{
	return xprintf("%s/%016" PRIx64, config->failover_dir,
	               XXH3_64bits(config->cache_dir, strlen(config->cache_dir)));
}

bool has_failed_over(const struct cache *cache)
{
	return index_failure(cache->index);
}

bool may_absorb(const struct cache *cache)
{
	return !has_failed_over(cache) && !cache->is_paused;
}

int failover_begin(struct op *op, int error)
{
	if (op_commit(op) < 0 || index_fail_over(op->cache->index, error) < 0)
		return error;
	pthread_cond_signal(&op->cache->housekeeping_due);
	return -ERESTART;
}

int failover_batch_folder(struct cache *cache)
{
	if (has_failed_over(cache) && cache->failover_batches < 0) {
		auto_free char *path = failover_path(cache->config);
		auto_close int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

		cache->failover_batches = disk_folder(folder, "batches");
	}
	return has_failed_over(cache) ? cache->failover_batches : cache->batch_folder;
}
