#include "cache/burst.h"
#include "cache/engine.h"
#include "cache/file/lock.h"
#include "cache/folder.h"
#include "cache/observe.h"
#include "cache/tree/internal.h"
#include "cache/upkeep.h"

#include <linux/xattr.h>
#include <string.h>
#include <sys/statfs.h>
#include <xxhash.h>

#define LARGEST_SEGMENT (64 * MIB)
#define FEWEST_SEGMENTS 16

/* Tells the share from the empty folder that it is mounted on, and from another share. */
struct share_identity {
	uint64_t type, root;
};

static uint64_t hash_of(const struct cred *cred)
{
	return XXH3_64bits(&cred->uid, cred_size(cred) - offsetof(struct cred, uid)) | 1;
}

/* Takes over `cred`, and returns the one copy. */
static const struct cred *intern(struct cache *cache, struct cred *cred)
{
	uint64_t hash = hash_of(cred);

	for (struct cred *known; (known = (struct cred *)map_get(&cache->creds_by_hash, hash)); hash += 2) {
		if (cred_equal(known, cred)) {
			free(cred);
			return known;
		}
	}
	cred->id = cache->creds.count;
	VEC_PUSH(cache->creds, cred);
	map_set(&cache->creds_by_hash, hash, (uintptr_t)cred);
	return cred;
}

const struct cred *cache_cred(struct cache *cache, uid_t uid, gid_t gid, const gid_t *groups, size_t group_count)
{
	struct op op;

	op_begin(&op, cache, NULL);
	const struct cred *cred = intern(cache, cred_new(uid, gid, groups, group_count));

	if (!index_find(cache->index, KEY(CRED, .a = cred->id), &(size_t){0}))
		index_put(cache->index, KEY(CRED, .a = cred->id), cred, cred_size(cred));
	return op_end(&op, 0) < 0 ? NULL : cred;
}

static int load_creds(struct cache *cache)
{
	struct scan scan;

	SCAN_FOREACH (scan, cache->index, KEY(CRED), true) {
		struct cred *cred = xcalloc(1, scan.size + sizeof(*cred));

		scan_copy(&scan, cred, scan.size);
		if (cred_size(cred) != scan.size || scan.key.a < cache->creds.count || scan.key.a > UINT32_MAX) {
			free(cred);
			return -EBADMSG;
		}
		/* A number is skipped where its row could not be written. */
		while (cache->creds.count < scan.key.a)
			VEC_PUSH(cache->creds, NULL);
		intern(cache, cred);
	}
	return 0;
}

static int open_files(struct cache *cache)
{
	struct statfs disk;
	int r = store_open(cache->folder, &cache->store);

	if (r >= 0)
		r = index_open(cache->config->cache_dir, cache->folder, cache->store, &cache->index);
	if (r >= 0)
		r = cache->batch_folder = disk_folder(cache->folder, "batches");
	if (r >= 0)
		r = checked(fstatfs(cache->folder, &disk));
	if (r < 0)
		return r;
	cache->size = cache->config->cache_size ? cache->config->cache_size
	                                        : (disk.f_bavail * disk.f_bsize + store_used(cache->store)) / 2;
	cache->segment_size = MIN(cache->size / FEWEST_SEGMENTS, LARGEST_SEGMENT);
	store_set_segment_size(cache->store, cache->segment_size);
	index_get(cache->index, KEY(META, .name = "number"), &cache->next_number, sizeof(cache->next_number));
	index_get(cache->index, KEY(META, .name = "clock"), &cache->clock_limit, sizeof(cache->clock_limit));
	cache->next_number = MAX(cache->next_number, ROOT_INO);
	cache->born = cache->clock_limit + SECOND;
	cache->clock_offset = cache->born - monotonic_now();
	return load_creds(cache);
}

static char *explain(const struct cache *cache, int error)
{
	const char *path = cache->config->cache_dir;

	if (error == -EPROTONOSUPPORT)
		return xprintf("the cache %s is in a newer format; mount it with the soakfs that wrote it", path);
	if (error == -EBADMSG)
		return xprintf(
		        "the cache %s is damaged; move it aside, since it may hold queued changes, and mount again",
		        path);
	return xprintf("cannot open the cache %s: %s", path, strerror(-error));
}

static bool has_xattr_kind(const struct cache *cache, const char *name)
{
	return SHARE(GETXATTR, NULL, .fd = cache->share, .name = ".", .name2 = name) != -EOPNOTSUPP;
}

static int attach(struct op *op, char **ret_message)
{
	struct cache *cache = op->cache;
	struct share_identity known;
	struct statfs share;
	struct statx status;
	int r = SHARE(STAT, NULL, .fd = cache->share, .buffer = &status);

	if (r >= 0)
		r = SHARE(STATFS, NULL, .fd = cache->share, .buffer = &share);
	if (r < 0) {
		*ret_message = xprintf("cannot reach the share at %s: %s", cache->path, strerror(-r));
		return r;
	}
	struct share_identity found = {share.f_type, status.stx_ino};

	index_get(cache->index, KEY(META, .name = "share"), &known, sizeof(known));
	if (!queue_is_empty(cache) && (known.type != found.type || known.root != found.root)) {
		*ret_message = xprintf("the cache %s holds queued changes for another share than the one at %s; mount "
		                       "that share there first, or set cache.dir to another folder",
		                       cache->config->cache_dir, cache->path);
		return -EXDEV;
	}
	index_put(cache->index, KEY(META, .name = "share"), &found, sizeof(found));
	cache->share_has_user_xattrs = has_xattr_kind(cache, XATTR_USER_PREFIX "soakfs");
	cache->share_has_acls = has_xattr_kind(cache, XATTR_NAME_POSIX_ACL_ACCESS);
	cache->share_has_xattrs = cache->share_has_user_xattrs || cache->share_has_acls ||
	                          has_xattr_kind(cache, XATTR_SYSTEM_PREFIX "nfs4_acl");
	struct inode *root = inode_get(cache, ROOT_INO);

	if (!root) {
		root = inode_new(cache, ROOT_INO);
		root->mode = S_IFDIR;
	}
	observe_inode(cache, root, &status, cache_now(cache));
	live_get(cache, ROOT_INO);
	return 0;
}

static int load(struct cache *cache, char **ret_message)
{
	struct op op;
	int r = engine_choose(cache->config->engine, &cache->engine);

	if (r < 0) {
		*ret_message =
		        xprintf("this node refuses io_uring: %s; set flush.engine to auto or threads", strerror(-r));
		return r;
	}
	cache->folder = cache_folder_claim(cache->config->cache_dir, cache->path, ret_message);
	r = cache->folder < 0 ? cache->folder : open_files(cache);
	if (r < 0)
		return r;
	op_begin(&op, cache, NULL);
	r = queue_load(cache, ret_message);
	return op_end(&op, r < 0 ? r : attach(&op, ret_message));
}

int cache_open(const struct config *config, const char *path, int share, struct cache **ret_cache, char **ret_message)
{
	struct cache *cache = xcalloc(1, sizeof(*cache));
	char *message = NULL;
	pthread_mutexattr_t adaptive;
	pthread_condattr_t monotonic;

	cache->config = config;
	cache->path = xstrdup(path);
	cache->share = share;
	cache->folder = cache->batch_folder = -1;
	pthread_mutexattr_init(&adaptive);
	pthread_mutexattr_settype(&adaptive, PTHREAD_MUTEX_ADAPTIVE_NP);
	pthread_mutex_init(&cache->lock, &adaptive);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&cache->changed, &monotonic);
	pthread_cond_init(&cache->upkeep_due, &monotonic);
	pthread_cond_init(&cache->cut_due, &monotonic);
	int r = load(cache, &message);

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
	return cache->share_has_acls;
}

int cache_start(struct cache *cache, const struct cache_hooks *hooks)
{
	cache->hooks = *hooks;
	int r = queue_start(cache);

	return r < 0 ? r : upkeep_start(cache);
}

static void stop(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->stopping = true;
	pthread_cond_signal(&cache->cut_due);
	pthread_cond_signal(&cache->upkeep_due);
	pthread_mutex_unlock(&cache->lock);
	upkeep_stop(cache);
	queue_stop(cache);
	if (cache->has_upkeep_thread)
		index_checkpoint(cache->index);
}

void cache_close(struct cache *cache)
{
	if (!cache)
		return;
	stop(cache);
	handles_free(cache);
	listings_free(cache);
	bursts_free(cache);
	rows_free(cache);
	MAP_FOREACH (slot, cache->lives) {
		struct live *live = (struct live *)slot->value;

		locks_free(live->locks);
		free(live->path);
		free(live);
	}
	map_clear(&cache->lives);
	VEC_FOREACH (cred, cache->creds)
		free(*cred);
	free(cache->creds.items);
	map_clear(&cache->creds_by_hash);
	index_close(cache->index);
	store_close(cache->store);
	close_at_exit(&cache->batch_folder);
	close_at_exit(&cache->folder);
	free(cache->path);
	free(cache);
}
