#include "cache/admin/health.h"

#include <glob.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "cache/admin/housekeeping.h"
#include "cache/db/folder.h"
#include "cache/db/index_files.h"
#include "cache/inode/failover.h"
#include "cache/inode/status.h"
#include "cache/queue/queue.h"
#include "cache/queue/space.h"
#include "cache/util/child.h"

#define RETRY_INTERVAL (5 * SECOND)
#define LARGEST_HEADROOM (256 * MIB)
#define DAMAGED_PREFIX "damaged-"

static char *describe_failure(const struct cache *cache)
{
	int error = index_failure(cache->index);

	if (error == -ENOENT)
		return xprintf(
		        "the cache %s has been removed, so changes go through. Run `soakfs restart` to make it again",
		        cache->config->cache_dir);
	return xprintf("cannot write to the cache %s: %s. Changes go through until that works again",
	               cache->config->cache_dir, strerror(-error));
}

static int64_t free_space(const struct cache *cache)
{
	struct statfs disk;

	return fstatfs(cache->folder, &disk) < 0 ? -errno : (int64_t)(disk.f_bavail * disk.f_bsize);
}

/* The index on the disk would publish the queue again, and has no use once that is done, unless for local files. */
static void make_room(struct op *op)
{
	struct cache *cache = op->cache;
	const struct inode *top = inode_get(cache, ROOT_INO);
	int64_t available = free_space(cache);

	if (!top || top->kept)
		return;
	index_remove_outdated(cache->index);
	if (index_failure(cache->index) != -ENOSPC || available < 0)
		return;
	space_fit(cache, available);
	if (space_is_worth_reclaiming(cache))
		space_reclaim(op);
}

static void try_disk(struct op *op)
{
	struct cache *cache = op->cache;
	uint64_t needed = 2 * index_disk_size(cache->index) + MIN(cache->space.size / 4, LARGEST_HEADROOM);

	op_step_out(op);
	int64_t available = store_try(cache->store) < 0 ? -1 : free_space(cache);

	op_return(op);
	if (available < (int64_t)needed || queue_has_batches(cache) || index_fail_back(cache->index) < 0)
		return;
	space_fit(cache, available);
	cache->housekeeper->next_disk_trial = 0;
	log_line("the cache %s works again", cache->config->cache_dir);
}

void health_tick(struct op *op)
{
	struct cache *cache = op->cache;

	if (!has_failed_over(cache) && index_is_unlinked(cache->index))
		failover_begin(op, -ENOENT);
	if (!has_failed_over(cache))
		return;
	if (!cache->housekeeper->next_disk_trial) {
		auto_free char *cause = describe_failure(cache);

		log_line("%s", cause);
		queue_save_batches(cache);
		cache->housekeeper->next_disk_trial = cache_now(cache) + RETRY_INTERVAL;
	}
	if (!queue_is_empty(cache) || queue_has_batches(cache)) {
		queue_urge(cache);
	} else if (cache_now(cache) >= cache->housekeeper->next_disk_trial) {
		cache->housekeeper->next_disk_trial = cache_now(cache) + RETRY_INTERVAL;
		make_room(op);
		try_disk(op);
	}
}

struct cache_name {
	const struct config *config;
	const char *path;
};

static int verify_index(const void *context)
{
	const struct cache_name *name = context;
	auto_free char *failover = failover_path(name->config);
	auto_free char *message = NULL;
	auto_close int folder = cache_folder_claim(name->config->cache_dir, name->path, &message);
	struct store *store = NULL;
	struct index *index = NULL;
	struct scan scan;
	int r = folder < 0 ? folder : store_open(folder, &store);

	if (r >= 0)
		r = index_open(name->config->cache_dir, failover, store, &index);
	for (enum table table = 0; table < TABLE_COUNT && r >= 0; table++)
		SCAN_FOREACH (scan, index, &(struct key){.table = table}, true)
			continue;
	bool is_damaged = r < 0 ? r == -EBADMSG || r == -EUCLEAN : index_commit(index) < 0;

	index_close(index);
	store_close(store);
	return is_damaged;
}

bool health_is_damaged(const struct config *config, const char *path)
{
	int r = run_in_child(verify_index, &(struct cache_name){config, path});

	return r > 0 || r == -EFAULT;
}

static int set_aside(const struct config *config)
{

	auto_free char *aside = xprintf("%s/" DAMAGED_PREFIX "XXXXXX", config->cache_dir);
	auto_free char *failover = failover_path(config);

	/* The copy may be what is damaged. */
	index_files_remove(failover);
	int r = mkdtemp(aside) ? cache_folder_move_parts(config->cache_dir, aside) : -errno;

	if (r < 0)
		return r;
	log_line("the cache %s is damaged, so it was set aside as %s, and a new one takes its place", config->cache_dir,
	         aside);
	return 0;
}

int health_set_aside(const struct config *config)
{
	int r = set_aside(config);

	if (r < 0)
		log_line("cannot set the damaged cache %s aside: %s", config->cache_dir, strerror(-r));
	return r;
}

void health_describe(struct cache *cache, struct status *status)
{
	auto_free char *pattern = xprintf("%s/" DAMAGED_PREFIX "*", cache->config->cache_dir);
	auto_free char *failure = has_failed_over(cache) ? describe_failure(cache) : NULL;
	glob_t found = {0};

	status->has_failed_over = failure;
	if (failure)
		problem_add(cache, &status->warnings, 0, "", failure);
	glob(pattern, GLOB_NOESCAPE, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		auto_free char *cause =
		        xprintf("a damaged cache was set aside. Save what it had queued with `soakfs check %s -o "
		                "cache.dir=%s --export DIR`, then remove it",
		                cache->path, found.gl_pathv[i]);

		problem_add(cache, &status->errors, 0, "", cause);
	}
	globfree(&found);
}
