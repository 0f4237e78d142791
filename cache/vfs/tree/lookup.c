/* The calls that only ask: lookups, attributes, rights, symlinks and free space. */
#include "cache/inode/anchor.h"
#include "cache/inode/content.h"
#include "cache/inode/frozen.h"
#include "cache/inode/handle.h"
#include "cache/prefetch/prefetch.h"
#include "cache/remote/gate.h"
#include "cache/remote/rights.h"
#include "cache/vfs/file/unlinked.h"
#include "cache/vfs/tree/internal.h"

#include <string.h>
#include <unistd.h>

#define BLOCK_SIZE (128 * KIB)
#define LARGEST_LOCK_FILE 512
#define LOCK_LIFETIME 600 /* seconds */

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

void describe(struct op *op, const struct inode *inode, struct entry_reply *found)
{
	found->ino = inode->ino;
	found->status =
	        (struct stat){.st_ino = inode_number(inode),
	                      .st_mode = inode->mode,
	                      .st_nlink = inode->nlink,
	                      .st_uid = inode->uid,
	                      .st_gid = inode->gid,
	                      .st_rdev = inode->device,
	                      .st_size = inode->size,
	                      .st_blksize = BLOCK_SIZE,
	                      .st_blocks = howmany(inode->flags & INODE_DIRTY ? inode->stored : inode->allocated, 512),
	                      .st_atim = inode->atime,
	                      .st_mtim = inode->mtime,
	                      .st_ctim = inode->ctime};
	lend_own_ids(&found->status);
	found->status_valid = watch_limit(op, is_folder(inode) ? inode->ino : inode->parent, NULL,
	                                  inode->barred ? 0 : MAX(inode_time_left(op, inode), 0));
}

/* The kernel opens a FIFO or a socket with no word to the daemon, so the lookup before that is the only chance. */
static bool is_opened_unseen(const struct inode *inode)
{
	return inode && (S_ISFIFO(inode->mode) || S_ISSOCK(inode->mode)) && !cred_own()->uid;
}

int64_t name_validity(struct op *op, uint64_t folder, const char *name, const struct inode *inode, int64_t valid)
{
	return is_opened_unseen(inode) ? 0 : gate_limit(op, folder, watch_limit(op, folder, name, MAX(valid, 0)));
}

void count_lookup(struct op *op, struct inode *inode)
{
	struct cache *cache = op->cache;

	/* Whoever was barred from it has let it go. */
	if (inode->barred && !live_find(cache, inode->ino) && inode->ino > cache->inherited)
		inode->barred = 0;
	live_get(cache, inode->ino)->lookups++;
	if (anchor_is_due(cache, inode))
		anchor_soon(op, inode);
}

int fill_entry_reply(struct op *op, uint64_t ino, struct entry_reply *found)
{
	int r = op_commit(op);
	struct inode *inode = inode_get(op->cache, ino);

	if (r < 0 || !inode)
		return r < 0 ? r : -ESTALE;
	describe(op, inode, found);
	found->name_valid = name_validity(op, inode->parent, inode->name, inode, op->cache->config->ttl);
	count_lookup(op, inode);
	return 0;
}

/*
 * When the share refuses a mkdir with EEXIST, the caller's next stat must find the name. The kernel would answer
 * that from its cached miss, so it may keep misses only where changes do not go through.
 */
static bool may_cache_miss(const struct inode *folder, enum mode mode)
{
	return folder->flags & INODE_UNPUBLISHED || (mode != MODE_AUTO && mode != MODE_THROUGH);
}

/* Such as uv's temporary folders, which are in a folder that goes through. */
static bool is_cache_entry(struct op *op, uint64_t folder, const char *text)
{
	return !name_get(op->cache, folder, text).local_ino &&
	       policy_for(op->cache, folder, text, true, NULL).mode == MODE_CACHE;
}

void follow_link(struct cache *cache, struct inode *inode, uint64_t folder, const char *text)
{
	if (is_folder(inode) || (inode->parent == folder && strcmp(inode->name, text) == 0))
		return;
	uint64_t tree = policy_in(cache, folder).tree;

	if (name_get(cache, inode->parent, inode->name).local_ino == inode->ino &&
	    (!tree || inode->pending || tree == policy_in(cache, inode->parent).tree))
		return;
	inode->parent = folder;
	memcpy(inode->name, text, strlen(text) + 1);
}

static int refuse(struct op *op, uint64_t folder, const char *text, struct entry_reply *found)
{
	int r = gate_wave_through(op, folder, text);
	struct inode *inode = inode_get(op->cache, name_get(op->cache, folder, text).local_ino);

	if (r < 0)
		return r;
	*found = (struct entry_reply){0};
	describe(op, inode, found);
	live_get(op->cache, inode->ino)->lookups++;
	return 0;
}

/* Finding out why a name is looked up costs as much as the lookup. Where those come by thousands, only locks count. */
static bool may_be_contested(struct op *op, const struct inode *folder, const struct inode *inode, const char *text)
{
	struct policy policy = policy_of(op->cache, folder);

	if (inode->busy || inode->pending || inode->flags & INODE_UNPUBLISHED || policy.is_bytecode ||
	    (policy.tree && lease_is_here(op->cache, policy.tree)))
		return false;
	/* An installer links to every name in a cache, and a link's source cannot be told from its new name. */
	if (policy.mode == MODE_CACHE)
		return strcasestr(text, "lock") && (is_folder(inode) || inode->size <= LARGEST_LOCK_FILE);
	if (is_folder(inode))
		return inode->nlink <= 2 || (!is_tool_mode(policy.mode) && (folder->mode & 0111) == 0111);
	return !is_tool_mode(policy.mode) || inode->size <= LARGEST_LOCK_FILE;
}

/* For a caller whose system call cannot be seen, as from another pid namespace. */
static bool looks_like_lock(struct op *op, const struct inode *folder, const struct inode *inode, const char *text)
{
	if (strcasestr(text, "lock"))
		return true;
	return !is_tool_mode(policy_of(op->cache, folder).mode) &&
	       inode->ctime.tv_sec > wall_now().tv_sec - LOCK_LIFETIME &&
	       (is_folder(inode) ? inode->nlink <= 2 : inode->size <= LARGEST_LOCK_FILE);
}

/*
 * The kernel refuses an exclusive create by itself if the lookup before it finds the name. The share's own client
 * would skip that lookup, so only the server may answer it (promise 8).
 */
static int confirm_taken(struct op *op, const struct inode *folder, const char *text)
{
	const struct inode *inode = inode_get(op->cache, name_get(op->cache, folder->ino, text).local_ino);

	if (!inode || !may_be_contested(op, folder, inode, text))
		return 0;
	if (intent_find(op) < 0)
		return -ERESTART;
	if (!intent_may_make(&op->intent, text) && !(op->intent.is_hidden && looks_like_lock(op, folder, inode, text)))
		return 0;
	/* What this call has heard so far came from the cache of the share's client. */
	op->start = op->asks_server ? op->start : cache_now(op->cache);
	op->asks_server = true;
	int r = watch_check_now(op, policy_of(op->cache, folder));

	return r < 0 ? r : fetch_taken(op, folder->ino, text);
}

static int check_unseen_open(struct op *op, const struct inode *inode)
{
	if (!is_opened_unseen(inode))
		return 0;
	if (intent_find(op) < 0)
		return -ERESTART;
	/* glibc's chmod takes a handle first. */
	if (op->intent.takes_handle && rights_owns(op, inode))
		return 0;
	return rights_check(op, inode->ino, op->intent.opens);
}

static int lookup(struct op *op, uint64_t ino, const char *text, struct entry_reply *found)
{
	struct cache *cache = op->cache;

	/* An open that was too late once must not be again: the kernel retries it only once. */
	if (has_raced(op, ino))
		await_renames(op, ino);
	int r = watch_lookup(op, ino, text);

	if (r >= 0)
		r = gate_enter(op, ino);
	if (r < 0)
		return r;
	const struct inode *folder = inode_get(cache, ino);
	enum mode mode = folder ? policy_of(cache, folder).mode : MODE_AUTO;
	/*
	 * An open finds what another node has just made (promise 7). The share's client keeps the misses that it may.
	 */
	r = !folder                                                         ? -ESTALE
	    : may_cache_miss(folder, mode) || is_cache_entry(op, ino, text) ? 0
	                                                                    : fetch_missing(op, ino, text);

	if (r >= 0)
		r = fetch_name(op, ino, text);
	if (r >= 0)
		r = confirm_taken(op, folder, text);
	if (r >= 0)
		r = check_unseen_open(op, inode_get(cache, name_get(cache, ino, text).local_ino));
	if (r < 0)
		return r;
	struct name_row name = name_get(cache, ino, text);
	struct inode *inode = inode_get(cache, name.local_ino);

	/* Another node may rename the folder as soon as the caller is in it. */
	if (inode && op->blocked && !op->takes_stale && !op->queries && !op->has_anchored &&
	    anchor_is_due(cache, inode)) {
		op->has_anchored = true;
		anchor_now(op, inode->ino);
		return -ERESTART;
	}
	if (inode)
		follow_link(cache, inode, ino, text);
	*found = (struct entry_reply){.name_valid =
	                                      name_validity(op, ino, text, inode, name_time_left(op, folder, &name))};
	if (!inode) {
		/* Tools share a cache under locks, and taking one cannot end a miss that the kernel has. */
		if (!may_cache_miss(folder, mode) || mode == MODE_CACHE || !watch_allows_miss(op, ino))
			found->name_valid = 0;
	} else if (map_get(&cache->pinned, name.local_ino) || (r = fetch_inode(op, name.local_ino)) >= 0) {
		folder_note_marker(cache, ino, text, inode);
		count_lookup(op, inode);
		describe(op, inode, found);
	} else if (r == -ESTALE) {
		return name_get(cache, ino, text).local_ino == name.local_ino ? -ENOENT : -ERESTART;
	}
	cache->counters.hits += !op->blocked;
	return r;
}

static int lookup_or_refuse(struct op *op, uint64_t folder, const char *name, struct entry_reply *found)
{
	uint64_t known = frozen_at(op->cache, 0) ? name_get(op->cache, folder, name).local_ino : 0;
	const struct inode *inode = inode_get(op->cache, known);

	frozen_enter(op, inode && !is_folder(inode) && inode->parent == folder ? known : folder);
	op->is_in_fast_streak = prefetch_is_in_fast_streak(op);
	int r = lookup(op, folder, name, found);

	if (r == -EACCES)
		return refuse(op, folder, name, found);
	if (r >= 0 || r == -ERESTART || !op->cache->pinned.count)
		return r;
	/* A failure would detach what is mounted here or beneath. */
	return map_get(&op->cache->pinned, name_get(op->cache, folder, name).local_ino) ? -LOOKUP_DECLINED : r;
}

int tree_lookup(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name,
                struct entry_reply *ret_found)
{
	int r = check_name(name);

	*ret_found = (struct entry_reply){0};
	return r == -EPERM ? 0 : r < 0 ? r : RUN(cache, caller, lookup_or_refuse(op, folder, name, ret_found));
}

static int forget(struct cache *cache, const struct forgotten *list, size_t count)
{
	for (const struct forgotten *each = list; each < list + count; each++) {
		struct live *live = live_find(cache, each->ino);

		if (live) {
			live->lookups -= MIN(each->lookups, live->lookups);
			live_check(cache, live);
		}
	}
	return 0;
}

void tree_forget(struct cache *cache, const struct forgotten *list, size_t count)
{
	RUN(cache, NULL, forget(cache, list, count));
}

static int stat_inode(struct op *op, uint64_t ino, struct entry_reply *found)
{
	frozen_enter(op, ino);
	int r = fetch_inode(op, ino);

	if (r >= 0)
		r = gate_check_barred(op, inode_get(op->cache, ino));
	if (r >= 0)
		describe(op, inode_get(op->cache, ino), found);
	return r;
}

int tree_stat(struct cache *cache, const struct caller *caller, uint64_t ino, struct entry_reply *ret_found)
{
	return RUN(cache, caller, stat_inode(op, ino, ret_found));
}

static int64_t readlink_action(struct op *op, const struct inode *inode, struct share_path *where, void *target)
{
	struct statx status;
	int r = confirm_path(op->caller.cred, inode, where, &status);

	return r < 0 ? r
	             : SHARE(READLINK, op->caller.cred, .fd = where->fd, .name = where->name, .buffer = target,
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

static int64_t statfs_action(struct op *op, const struct inode *folder, struct share_path *where, void *status)
{
	auto_close int fd = share_open_folder(where->fd, op->caller.cred, where->name);

	return fd < 0 ? fd : SHARE(STATFS, op->caller.cred, .fd = fd, .buffer = status);
}

/* A quota may give a folder figures of its own. */
static int stat_share(struct op *op, uint64_t ino, struct statfs *status)
{
	const struct inode *folder = inode_get(op->cache, ino);

	while (folder && (!is_folder(folder) || folder->flags & INODE_UNPUBLISHED || !folder->nlink))
		folder = inode_get(op->cache, folder->parent);
	return on_share(op, folder ? folder->ino : ROOT_INO, op->caller.cred, statfs_action, status);
}

int tree_statfs(struct cache *cache, const struct caller *caller, uint64_t ino, struct statfs *ret_status)
{
	return RUN(cache, caller, stat_share(op, ino, ret_status));
}

/* The kernel asks this before a chdir too. */
static int test_access(struct op *op, uint64_t ino, int wanted)
{
	int r = fetch_inode(op, ino);

	if (r >= 0)
		r = rights_test(op, ino, wanted);
	for (const struct inode *folder = r < 0 || wanted != X_OK ? NULL : inode_get(op->cache, ino);
	     folder && is_folder(folder); folder = inode_get(op->cache, folder->parent))
		anchor_soon(op, folder);
	return r;
}

int tree_access(struct cache *cache, const struct caller *caller, uint64_t ino, int wanted)
{
	return RUN(cache, caller, test_access(op, ino, wanted));
}
