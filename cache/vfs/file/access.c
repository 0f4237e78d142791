#include "cache/vfs/file/access.h"

#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/inode/share_path.h"
#include "cache/queue/queue.h"
#include "cache/vfs/file/unlinked.h"

/*
 * For passthrough the kernel opens the share's file anew, and that open is out of the daemon's reach. NFSv4 would not
 * fail its writes when a lock is lost. A FUSE server is never told to flush it, so `close` would return too soon.
 */
static bool can_pass_writes(const struct cache *cache)
{
	return !cache->traits.is_nfs4 && !cache->traits.is_fuse;
}

/*
 * Passthrough is for bulk: a large file, or an empty one that is opened only to be written. Such a file cannot be
 * copied aside when it loses its name, and no file can be passed through while it is open otherwise.
 * A share may refuse the kernel's own open of a read-only file.
 */
static bool should_pass_through(struct op *op, const struct inode *inode, int flags, struct policy policy)
{
	struct cache *cache = op->cache;
	bool is_output = (flags & (O_ACCMODE | O_APPEND)) == O_WRONLY && !inode->size;

	if (flags & OPEN_TO_RUN ? (inode->mode & 0444) != 0444
	                        : opens_to_write(flags) && (!can_pass_writes(cache) || !(inode->mode & S_IWUSR)))
		return false;
	return cache->hooks.open_backing && !is_open(cache, inode->ino) && !has_content(inode) && !has_copy(inode) &&
	       !inode->pending && !has_raced(op, inode->parent) &&
	       (is_output ? !is_tool_mode(policy.mode)
	                  : !keeps_content(policy) && inode->size > cache->config->large_file);
}

int handle_leave_passthrough(struct op *op, struct inode *inode, int flags)
{
	struct cache *cache = op->cache;
	const struct live *live = live_find(cache, inode->ino);
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (!live || !live->backing || !opens_to_write(flags) || live->backing_cred == op->caller.cred)
		return 0;
	if (inode->pending)
		return queue_settle_inode(op, inode->ino);
	struct inode *twin = inode_new(cache, 0);

	*twin = (struct inode){.ino = twin->ino,
	                       .mode = inode->mode,
	                       .uid = inode->uid,
	                       .gid = inode->gid,
	                       .nlink = inode->nlink,
	                       .size = inode->size,
	                       .atime = inode->atime,
	                       .mtime = inode->mtime,
	                       .ctime = inode->ctime,
	                       .volume = inode->volume,
	                       .fingerprint = inode->fingerprint};
	inode_set_seen(cache, twin, &inode->seen);
	while (share_link_of(cache, inode->ino, 0, &folder, name))
		name_hold(cache, folder, name, twin->ino);
	return -ESTALE;
}

static void pass_through(struct op *op, struct live *live, int fd)
{
	const struct cache_hooks *hooks = &op->cache->hooks;
	int id = cred_enter_as_admin(op->caller.cred) < 0 ? 0 : hooks->open_backing(hooks->context, fd);

	cred_leave();
	live->backing = MAX(id, 0);
	live->backing_cred = op->caller.cred;
}

void handle_new(struct op *op, uint64_t ino, int flags, int fd, struct policy policy, struct opened *ret_opened)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	struct live *live = live_get(cache, ino);
	bool writes_through = opens_to_write(flags) && !(inode->flags & INODE_DIRTY);
	bool is_alone = !is_open(cache, ino) || !inode->size; /* nobody else can have its pages */

	if (fd >= 0 && should_pass_through(op, inode, flags, policy))
		pass_through(op, live, fd);
	/* The kernel's own writes to the share's file do not come by here. */
	inode->flags |= live->backing && writes_through ? INODE_WRITTEN : 0;
	/*
	 * Direct I/O overrides passthrough except in mappings, so a writer who joins a reader still comes by here.
	 * For a lone writer, the page cache would add a copy, split writes at part-pages and ask for an xattr.
	 */
	bool is_direct = live->backing ? opens_to_write(flags) && !can_pass_writes(cache)
	                               : (is_alone && (flags & O_ACCMODE) == O_WRONLY) || flags & O_DIRECT;
	/* Only a flush ends fcntl locks, and those who lock open for reading and writing. */
	bool may_lock = live->locks || (flags & O_ACCMODE) == O_RDWR;

	struct handle *handle = handle_add(op, ino, flags & O_ACCMODE);

	handle->fd = fd;
	*ret_opened = (struct opened){.handle = handle->id,
	                              .backing = live->backing,
	                              .is_direct = is_direct,
	                              .keep_pages = !live->stale_pages && !live->backing,
	                              .skip_flush = is_tool_mode(policy.mode) && !writes_through && !may_lock};
	live->stale_pages = live->backing || ret_opened->is_direct;
}

void handle_end_passthrough(struct op *op, struct handle *handle)
{
	struct live *live = live_find(op->cache, handle->ino);
	int id = live->backing;

	/* An open that comes now starts afresh: the kernel is done with this handle, and there is no other. */
	if (!id || LIST_FIRST(&live->handles) != handle || LIST_NEXT(handle, link))
		return;
	live->backing = 0;
	op_go_to_share(op);
	op->cache->hooks.close_backing(op->cache->hooks.context, id);
	op_return(op);
}
