#include "cache/admin/budget.h"
#include "cache/admin/housekeeping.h"
#include "cache/admin/root.h"
#include "cache/db/folder.h"
#include "cache/db/index_files.h"
#include "cache/inode/anchor.h"
#include "cache/inode/failover.h"
#include "cache/inode/frozen.h"
#include "cache/inode/handle.h"
#include "cache/inode/status.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/lease.h"
#include "cache/queue/lockset.h"
#include "cache/queue/space.h"
#include "cache/remote/fetch.h"
#include "cache/remote/refresh.h"
#include "cache/remote/remote.h"
#include "cache/remote/traits.h"
#include "cache/remote/watch.h"
#include "cache/share/engine.h"
#include "cache/util/mounts.h"
#include "cache/vfs/tree/list.h"

#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>
#include <xxhash.h>

static int open_index(struct cache *cache, char **ret_damage)
{
	auto_free char *failover = failover_path(cache->config);
	const char *path = cache->config->cache_dir;

	if (!ret_damage)
		return index_open(path, failover, cache->store, &cache->index);
	int r = index_open_to_read(path, failover, cache->store, &cache->index);

	if (r != -EBADMSG || !cache->index)
		return r;
	*ret_damage = xstrdup("the journal or the index is damaged, so the latest changes may be missing");
	return 0;
}

/* A mount's next daemon goes on with the clock as it runs, so that queued changes keep their age. */
static void set_clock(struct cache *cache)
{
	struct epoch_row epoch;

	if (!handles_are_inherited(cache) ||
	    !index_get(cache->index, KEY(META, .name = "epoch"), &epoch, sizeof(epoch)))
		epoch = (struct epoch_row){cache->clock_limit + SECOND, cache->clock_limit + SECOND - monotonic_now()};
	cache->mounted = epoch.start;
	cache->clock_offset = epoch.offset;
	cache->born = cache_now(cache);
}

/* With `ret_damage`, only to read. */
static int open_files(struct cache *cache, char **ret_damage)
{

	int r = store_open(cache->folder, &cache->store);
	if (r >= 0)
		r = cache->batch_folder = disk_folder(cache->folder, "batches");
	/* Last, since it syncs the cache's folder. */
	if (r >= 0)
		r = open_index(cache, ret_damage);
	if (r < 0)
		return r;
	index_get(cache->index, KEY(META, .name = "number"), &cache->next_number, sizeof(cache->next_number));
	index_get(cache->index, KEY(META, .name = "clock"), &cache->clock_limit, sizeof(cache->clock_limit));
	cache->next_number = MAX(cache->next_number, ROOT_INO);
	set_clock(cache);
	frozen_load(cache);
	return creds_load(cache);
}

static char *explain(const struct cache *cache, int error)
{
	const char *path = cache->config->cache_dir;

	if (error == -EPROTONOSUPPORT)
		return xprintf("the cache %s is in a newer format; mount it with the soakfs that wrote it", path);
	if (error == -EBADMSG || error == -EUCLEAN)
		return xprintf("the cache %s is damaged", path);
	return xprintf("cannot open the cache %s: %s", path, strerror(-error));
}

static uint64_t hash_of_export(const char *path)
{
	auto_free char *source = mount_source(path);
	const char *export = source ? strstr(source, ":/") : NULL;

	return export ? XXH3_64bits(export, strlen(export)) : 0;
}

/* A boot that has ended with files still open has ended in a power cut, as far as those are concerned. */
static bool has_rebooted(struct cache *cache, bool notes_boot)
{
	auto_close int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	char boot[40] = "", last[sizeof(boot)];

	index_get(cache->index, KEY(META, .name = "boot"), last, sizeof(last));
	bool differs = read(fd, boot, sizeof(boot)) <= 0 || memcmp(boot, last, sizeof(boot)) != 0;

	if (notes_boot)
		index_put(cache->index, KEY(META, .name = "boot"), boot, sizeof(boot));
	return differs;
}

/* Whether it has anything that the share lacks. */
static bool has_own_data(struct cache *cache)
{
	const struct inode *top = inode_get(cache, ROOT_INO);

	return !queue_is_empty(cache) || queue_has_batches(cache) || (top && top->kept);
}

static int attach(struct op *op, char **ret_message)
{
	struct cache *cache = op->cache;
	struct share_row known;
	struct statfs share;
	struct statx status;
	int r = SHARE(STAT, NULL, .fd = cache->share, .buffer = &status);

	if (r >= 0)
		r = SHARE(STATFS, NULL, .fd = cache->share, .buffer = &share);
	if (r < 0) {
		*ret_message = xprintf("cannot reach the share at %s: %s", cache->path, strerror(-r));
		return r;
	}
	struct share_row found = {share.f_type, status.stx_ino, hash_of_export(cache->path)};

	bool is_anothers = index_get(cache->index, KEY(META, .name = "share"), &known, sizeof(known)) &&
	                   memcmp(&known, &found, sizeof(known)) != 0;

	if (is_anothers && !has_own_data(cache))
		return -EMEDIUMTYPE;
	if (is_anothers) {
		*ret_message = xprintf(
		        "the cache %s holds queued changes or local files of another share than the one at %s; mount "
		        "that share there first, or set cache.dir to another folder",
		        cache->config->cache_dir, cache->path);
		return -EXDEV;
	}
	index_put(cache->index, KEY(META, .name = "share"), &found, sizeof(found));
	if (!index_get(cache->index, KEY(META, .name = "id"), &cache->id, sizeof(cache->id))) {
		cache->id = random_id();
		index_put(cache->index, KEY(META, .name = "id"), &cache->id, sizeof(cache->id));
	}
	index_delete(cache->index, KEY(META, .name = "paused"));
	traits_learn(cache, true);
	struct inode *root = inode_get(cache, ROOT_INO);

	if (!root) {
		root = inode_new(cache, ROOT_INO);
		root->mode = S_IFDIR;
	}
	refresh_inode(cache, root, &status, cache_now(cache));

	/* So that the top folder can be served, and with it `status`, however soon the share hangs. */
	op->queries = UINT_MAX;
	while (fetch_acls(op, ROOT_INO) == -ERESTART)
		continue;
	return 0;
}

/* The share is the one that the last daemon had, and may be hanging. */
static int attach_again(struct cache *cache)
{
	traits_learn(cache, false);
	cache->is_paused = index_find(cache->index, KEY(META, .name = "paused"), &(size_t){0});
	cache->inherited = cache->next_number;
	handles_inherit(cache);
	return index_get(cache->index, KEY(META, .name = "id"), &cache->id, sizeof(cache->id)) ? 0 : -EBADMSG;
}

static int load(struct cache *cache, int handle_table, char **ret_message)
{
	ALLOW_BLOCKING;
	struct op op;
	int r = engine_choose(cache->config->engine, cache->path, &cache->engine);

	if (r < 0) {
		*ret_message =
		        xprintf("this node refuses io_uring: %s; set flush.engine to auto or threads", strerror(-r));
		return r;
	}
	cache->folder = cache_folder_claim(cache->config->cache_dir, cache->path, ret_message);
	r = cache->folder < 0 ? cache->folder : handles_open_table(cache, handle_table);
	if (r >= 0) {
		cache->housekeeper->usage = cache_usage_open(cache->folder);
		r = open_files(cache, NULL);
	}
	if (r < 0)
		return r;
	op_begin(&op, cache, NULL);
	index_put(cache->index, KEY(META, .name = "epoch"), &(struct epoch_row){cache->mounted, cache->clock_offset},
	          sizeof(struct epoch_row));
	budget_tick(&op);
	live_get(cache, ROOT_INO);
	r = queue_load(cache, ret_message);
	if (r >= 0)
		r = handles_are_inherited(cache) ? attach_again(cache) : attach(&op, ret_message);
	if (r >= 0) {
		locks_load(&op, handles_are_inherited(cache));
		r = queue_end_writes(&op, has_rebooted(cache, false));
	}
	if (r >= 0) {
		has_rebooted(cache, true);
		cache_root_note_owner(cache->config, cache->path);
	}
	r = op_end(&op, r);
	return r < 0 && index_broken(cache->index) && !*ret_message ? -EBADMSG : r;
}

static const struct upcalls upcalls = {
        .queues_write_back = queues_write_back,
        .queues_recount = queues_recount,
        .queue_in_flight = queue_in_flight,
        .queue_may_have_moved = queue_may_have_moved,
        .queue_is_disposable = queue_is_disposable,
        .queue_id_is_of = queue_id_is_of,
        .queue_settle_inode = queue_settle_inode,
        .queue_publish_inode = queue_publish_inode,
        .lease_is_here = lease_is_here,
        .lease_is_in_use = lease_is_in_use,
        .lease_is_held_by = lease_is_held_by,

        .prefetch_members_wanted = prefetch_members_wanted,
        .prefetch_make_room = prefetch_make_room,
};

static struct cache *cache_new(const struct config *config, const char *path, int share)
{
	struct cache *cache = xcalloc(1, sizeof(*cache));

	*cache = (struct cache){.config = config,
	                        .path = xstrdup(path),
	                        .share = share,
	                        .folder = -1,
	                        .batch_folder = -1,
	                        .up = &upcalls,
	                        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
	                        .changed = PTHREAD_COND_INITIALIZER,
	                        .housekeeping_due = PTHREAD_COND_INITIALIZER,
	                        .failover_batches = -1,
	                        .anchors = anchors_new(),
	                        .creds = creds_new(),
	                        .frozen = frozen_paths_new(),
	                        .handles = handles_new(),
	                        .ilocks = ilock_table_new(),
	                        .loaded = loaded_inodes_new(),
	                        .processes = processes_new(),
	                        .read_sets = read_sets_new(),
	                        .work = work_queue_new(),
	                        .remote = remote_new(),
	                        .queues = queues_new(),
	                        .prefetcher = prefetcher_new(),
	                        .listings = listings_new(),
	                        .housekeeper = xcalloc(1, sizeof(*cache->housekeeper))};
	cache->housekeeper->usage = -1;
	return cache;
}

int cache_open_to_read(const struct config *config, const char *path, struct cache **ret_cache, char **ret_message)
{
	struct cache *cache = cache_new(config, path, -1);
	auto_free char *index = path_join(config->cache_dir, INDEX_NAME);
	auto_free char *journal = path_join(config->cache_dir, "journal");
	char *message = NULL;
	int r = access(index, F_OK) < 0 && errno == ENOENT && access(journal, F_OK) < 0 ? -ENOENT : 0;

	if (r >= 0)
		r = cache->folder = cache_folder_claim(config->cache_dir, path, &message);
	if (r >= 0)
		r = open_files(cache, &message);
	if (r >= 0)
		queue_check_batches(cache, &message);
	*ret_message = message || r >= 0 ? message
	               : r == -EBADMSG   ? xprintf("the index in %s is too damaged to be read", config->cache_dir)
	                                 : explain(cache, r);
	if (r < 0)
		cache_close(cache);
	else
		*ret_cache = cache;
	return MIN(r, 0);
}

int cache_open(const struct config *config, const char *path, int share, int handle_table, struct cache **ret_cache,
               char **ret_message)
{
	struct cache *cache = cache_new(config, path, share);
	char *message = NULL;
	int r = load(cache, handle_table, &message);

	/* What is known of another share is of no use. */
	if (r == -EMEDIUMTYPE) {
		auto_close int folder = fcntl(cache->folder, F_DUPFD_CLOEXEC, 0);
		auto_free char *failover = failover_path(config);

		cache_close(cache);
		index_files_remove(failover);
		cache_folder_empty(config->cache_dir, folder);
		cache = cache_new(config, path, share);
		r = load(cache, handle_table, &message);
	}
	if (r < 0) {
		*ret_message = message ? message : explain(cache, r);
		cache_close(cache);
		return r;
	}
	*ret_cache = cache;
	return 0;
}

bool cache_has_acls(const struct cache *cache)
{
	return cache->traits.acls;
}

bool cache_wants_passthrough(const struct cache *cache)
{
	return cache->config->passthrough;
}

bool cache_adopt(struct cache *cache, uint64_t key, int fd)
{
	return key & 1 ? handle_adopt(cache, key, fd) : locks_adopt(cache, key, fd);
}

int cache_start(struct cache *cache, const struct cache_hooks *hooks)
{
	cache->hooks = *hooks;
	int r = queue_start(cache);

	return r < 0 ? r : housekeeping_start(cache);
}

static void stop(struct cache *cache)
{
	cache_lock(cache);
	cache->stopping = true;
	pthread_cond_signal(&cache->housekeeping_due);
	while (cache->running_threads)
		pthread_cond_wait(&cache->changed, &cache->lock);
	cache_unlock(cache);
	housekeeping_stop(cache);
	queue_stop(cache);
	work_queue_free(cache);
	prefetcher_free(cache);
	bool is_idle = cache->housekeeper->has_thread && !has_own_data(cache) && !has_failed_over(cache) &&
	               !handles_by_user(cache)->count;

	locks_free(cache);
	queues_free(cache);
	if (cache->housekeeper->has_thread && index_checkpoint(cache->index) >= 0 && is_idle &&
	    cache->housekeeper->is_unmounted)
		cache_mark_idle(cache->folder);
}

void cache_note_unmounted(struct cache *cache)
{
	cache->housekeeper->is_unmounted = true;
}

void cache_close(struct cache *cache)
{
	if (!cache)
		return;
	stop(cache);
	closep(&cache->housekeeper->usage);
	free(cache->housekeeper);
	listings_free(cache);
	remote_free(cache->remote);
	handles_free(cache);
	anchors_free(cache);
	creds_free(cache->creds);
	frozen_paths_free(cache->frozen);
	ilock_table_free(cache->ilocks);
	loaded_inodes_free(cache->loaded);
	free(cache->processes);
	free(cache->read_sets);
	lives_free(cache);
	map_clear(&cache->pinned);
	index_close(cache->index);
	store_close(cache->store);
	closep(&cache->batch_folder);
	closep(&cache->failover_batches);
	closep(&cache->folder);
	free(cache->path);
	free(cache);
}
