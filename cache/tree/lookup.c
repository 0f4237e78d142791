/* The calls that only ask: lookups, attributes, symlinks and free space. */
#include "cache/content.h"
#include "cache/file/handle.h"
#include "cache/tree/internal.h"

#include <string.h>

#define BLOCK_SIZE (128 * KIB)

int check_name(const char *name)
{
	return strlen(name) > NAME_MAX ? -ENAMETOOLONG : is_reserved_name(name) ? -EPERM : 0;
}

/*
 * Only under `run` is the daemon not root. Its user namespace has no ids but the user's own, and the kernel lets nobody
 * change what has others. So those are shown as the user's wherever the share, which has the last word, may allow it.
 */
static void lend_own_ids(struct stat *status)
{
	const struct cred *own = cred_own();

	if (!own->uid)
		return;
	status->st_gid = own->gid;
	if (status->st_mode & (S_IWGRP | S_IWOTH))
		status->st_uid = own->uid;
}

void describe(struct op *op, const struct inode *inode, struct found *found)
{
	found->status =
	        (struct stat){.st_ino = inode->ino,
	                      .st_mode = inode->mode,
	                      .st_nlink = inode->nlink,
	                      .st_uid = inode->uid,
	                      .st_gid = inode->gid,
	                      .st_rdev = inode->device,
	                      .st_size = inode->size,
	                      .st_blksize = BLOCK_SIZE,
	                      .st_blocks = howmany(inode->flags & INODE_OWN ? inode->stored : inode->allocated, 512),
	                      .st_atim = inode->atime,
	                      .st_mtim = inode->mtime,
	                      .st_ctim = inode->ctime};
	lend_own_ids(&found->status);
	found->status_valid = watch_limit(op, is_folder(inode) ? inode->ino : inode->parent, NULL,
	                                  MAX(inode_time_left(op, inode), 0));
}

int hand_out(struct op *op, uint64_t ino, struct found *found)
{
	int r = op_commit(op);
	const struct inode *inode = inode_get(op->cache, ino);

	if (r < 0 || !inode)
		return r < 0 ? r : -ESTALE;
	describe(op, inode, found);
	found->name_valid = watch_limit(op, inode->parent, inode->name, op->cache->config->ttl);
	live_get(op->cache, ino)->lookups++;
	return 0;
}

/*
 * When the share refuses a mkdir with EEXIST, the caller's next stat must find the name. The kernel would answer
 * that from its cached miss, so it may keep misses only where changes do not go through.
 */
static bool may_cache_miss(const struct inode *folder, enum mode mode)
{
	return folder->flags & INODE_NEW || (mode != MODE_AUTO && mode != MODE_THROUGH);
}

/* A file is governed by the name that it was last given, for as long as it has that; but a tree comes before a cache.
 */
static void follow_link(struct cache *cache, struct inode *inode, uint64_t folder, const char *text)
{
	if (is_folder(inode) || (inode->parent == folder && strcmp(inode->name, text) == 0))
		return;
	uint64_t tree = verdict_in(cache, folder).tree;

	if (name_get(cache, inode->parent, inode->name).shown == inode->ino &&
	    (!tree || inode->pending || tree == verdict_in(cache, inode->parent).tree))
		return;
	inode->parent = folder;
	memcpy(inode->name, text, strlen(text) + 1);
}

static int lookup(struct op *op, uint64_t ino, const char *text, struct found *found)
{
	struct cache *cache = op->cache;

	/* An open that was too late once must not be again: the kernel retries it only once. */
	if (has_raced(op, ino))
		await_renames(op, ino);
	int r = watch_lookup(op, ino, text);

	if (r < 0)
		return r;
	const struct inode *folder = inode_get(cache, ino);
	enum mode mode = folder ? verdict_of(cache, folder).mode : MODE_AUTO;
	/* An open finds what another node has just made (promise 7). The share's client keeps the misses that it may.
	 */
	r = !folder ? -ESTALE : may_cache_miss(folder, mode) ? 0 : fetch_missing(op, ino, text);

	if (r >= 0)
		r = fetch_name(op, ino, text);
	if (r < 0)
		return r;
	struct name name = name_get(cache, ino, text);
	struct inode *inode = inode_get(cache, name.shown);

	if (inode)
		follow_link(cache, inode, ino, text);
	*found = (struct found){.name_valid = watch_limit(op, ino, text, MAX(name_time_left(op, folder, &name), 0))};
	if (!inode) {
		/* Tools share a cache under locks, and taking one cannot end a miss that the kernel has. */
		found->name_valid = may_cache_miss(folder, mode) && mode != MODE_CACHE ? found->name_valid : 0;
	} else if ((r = fetch_inode(op, name.shown)) >= 0) {
		folder_note_marker(cache, ino, text, inode);
		describe(op, inode, found);
		live_get(cache, inode->ino)->lookups++;
	} else if (r == -ESTALE) {
		return name_get(cache, ino, text).shown == name.shown ? -ENOENT : -ERESTART;
	}
	cache->counters.hits += !op->blocked;
	return r;
}

int tree_lookup(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name,
                struct found *ret_found)
{
	int r = check_name(name);

	*ret_found = (struct found){0};
	return r == -EPERM ? 0 : r < 0 ? r : RUN(cache, caller, lookup(op, folder, name, ret_found));
}

static int forget(struct cache *cache, uint64_t ino, uint64_t lookups)
{
	struct live *live = live_find(cache, ino);

	if (live) {
		live->lookups -= MIN(lookups, live->lookups);
		live_check(cache, live);
	}
	return 0;
}

void tree_forget(struct cache *cache, uint64_t ino, uint64_t lookups)
{
	RUN(cache, NULL, forget(cache, ino, lookups));
}

static int stat_inode(struct op *op, uint64_t ino, struct found *found)
{
	int r = fetch_inode(op, ino);

	if (r >= 0)
		describe(op, inode_get(op->cache, ino), found);
	return r;
}

int tree_stat(struct cache *cache, const struct caller *caller, uint64_t ino, struct found *ret_found)
{
	return RUN(cache, caller, stat_inode(op, ino, ret_found));
}

static int64_t readlink_action(struct op *op, const struct inode *inode, struct place *place, void *target)
{
	struct statx status;
	int r = confirm_place(op->caller.cred, inode, place, &status);

	return r < 0 ? r
	             : SHARE(READLINK, op->caller.cred, .fd = place->fd, .name = place->name, .buffer = target,
	                     .size = PATH_MAX - 1);
}

static int read_link(struct op *op, uint64_t ino, char *target)
{
	const struct inode *inode = inode_get(op->cache, ino);
	if (!inode)
		return -ESTALE;
	int size = MIN(inode->size, PATH_MAX - 1), r;

	if (has_content(inode))
		r = content_read(op, ino, target, size, 0);
	else
		r = size = on_share(op, ino, op->caller.cred, readlink_action, target);
	if (r >= 0)
		target[size] = '\0';
	return r == -EBADMSG ? content_damaged(op, ino) : MIN(r, 0);
}

int tree_readlink(struct cache *cache, const struct caller *caller, uint64_t ino, char target[static PATH_MAX])
{
	return RUN(cache, caller, read_link(op, ino, target));
}

static int stat_share(struct op *op, struct statfs *status)
{
	op_go_to_share(op);
	int r = SHARE(STATFS, op->caller.cred, .fd = op->cache->share, .buffer = status);

	op_return(op);
	return r;
}

int tree_statfs(struct cache *cache, const struct caller *caller, struct statfs *ret_status)
{
	return RUN(cache, caller, stat_share(op, ret_status));
}
