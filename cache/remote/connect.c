#include "cache/remote/connect.h"

#include "cache/inode/content.h"
#include "cache/remote/fetch.h"
#include "cache/remote/refresh.h"

static int64_t open_action(struct op *op, const struct inode *inode, struct share_path *where, void *context)
{
	struct share_open *request = context;
	auto_close int fd = request->again ? share_open_own(where->fd, request->cred, where->name, request->flags)
	                                   : SHARE(OPEN, request->cred, .fd = where->fd, .name = where->name,
	                                           .flags = request->flags);

	if (fd < 0)
		return fd == -ELOOP || fd == -EISDIR || fd == -ENXIO ? -ESTALE : fd;
	int r = SHARE(IDENTIFY, request->cred, .fd = fd,
	              .flags = op->cache->traits.keeps_attributes ? AT_STATX_FORCE_SYNC : 0,
	              .buffer = &request->status);

	return r < 0 ? r : is_same_file(inode, &request->status) ? take_fd(&fd) : -ESTALE;
}

static int64_t borrow_action(struct op *op, const struct inode *inode, struct share_path *where, void *context)
{
	const struct share_open *request = context;
	auto_close int fd = open_action(op, inode, where, context);

	return fd >= 0 && !has_rights_of(inode, &request->status) ? -EACCES : take_fd(&fd);
}

/*
 * An open file outlives its user's right to open it. Where this node has taken that right away, the file is opened as
 * the daemon or, under root_squash, as its owner: but only if it is still exactly the file that this node knows.
 */
static int borrow_rights(struct op *op, uint64_t ino, struct share_open *request)
{
	const struct inode *inode = inode_get(op->cache, ino);
	const struct live *live = live_find(op->cache, ino);

	if (!inode || (!request->runs && (!live || live->foreign_rights || !is_open(op->cache, ino))))
		return -EACCES;
	auto_free struct cred *owner = cred_new(inode->uid, inode->gid, NULL, 0);
	struct share_open borrowed = {.flags = request->flags};
	int fd = on_share(op, ino, NULL, borrow_action, &borrowed);

	borrowed.cred = owner;
	if (fd == -EACCES)
		fd = on_share(op, ino, owner, borrow_action, &borrowed);
	request->status = borrowed.status;
	return fd;
}

static int open_nameless(struct op *op, struct handle *handle, struct share_open *request)
{
	auto_close int fd = SHARE(OPEN, request->cred, .fd = handle_begin_call(op, handle), .flags = request->flags);
	int r = fd < 0 ? fd : SHARE(STAT, request->cred, .fd = fd, .buffer = &request->status);

	handle_end_call(op, handle);
	return r < 0 ? r : take_fd(&fd);
}

/*
 * A file that another node or an earlier daemon has published is known by its size and mtime alone. After a write
 * through this descriptor, nothing else would tell that its names still hold it.
 */
static void learn_id(struct cache *cache, uint64_t ino, const struct statx *status)
{
	struct inode *inode = inode_get(cache, ino);
	struct version found = version_of(status);

	found.ctime = (struct timespec){0};
	if (inode && !inode->seen.id && !(inode->flags & INODE_UNPUBLISHED))
		inode_set_seen(cache, inode, &found);
}

int open_on_share(struct op *op, uint64_t ino, struct share_open *request)
{
	const struct inode *inode = inode_get(op->cache, ino);

	if (inode && !inode->share_links && (!inode->nlink || !inode->pending) && handle_on_share(op->cache, ino))
		return open_nameless(op, handle_on_share(op->cache, ino), request);
	int fd = on_share(op, ino, request->cred, open_action, request);

	if (fd == -EACCES && (request->again || request->runs))
		fd = borrow_rights(op, ino, request);
	if (fd >= 0)
		learn_id(op->cache, ino, &request->status);
	return fd;
}

int close_on_share(struct op *op, uint64_t ino, const struct cred *cred, int fd, uint64_t key)
{
	ilock_take(op, ino, ILOCK_CLOSE);
	op_go_to_share(op);
	if (key)
		cache_keep(op->cache, key, -1);
	int r = SHARE(CLOSE, cred, .fd = fd);

	op_return(op);
	ilock_release(op, ino, ILOCK_CLOSE);
	return r;
}

int handle_connect(struct op *op, struct handle *handle)
{
	if (handle->fd >= 0)
		return 0;
	struct handle copy = *handle;
	int fd = open_on_share(op, copy.ino,
	                       &(struct share_open){.cred = copy.cred, .flags = copy.access, .again = true});
	const struct inode *inode = inode_get(op->cache, copy.ino);

	/* The file may have been taken off the share meanwhile, and the handle closed. */
	if (fd < 0)
		return inode && inode->flags & INODE_DIRTY ? -ERESTART : fd;
	handle = handle_find(op->cache, copy.id);
	if (handle && handle->fd < 0)
		handle->fd = fd;
	else
		close_on_share(op, copy.ino, copy.cred, fd, 0);
	return -ERESTART;
}

int handle_disconnect(struct op *op, struct handle *handle)
{
	if (handle->fd < 0)
		return 0;
	if (handle_await_calls(op, handle) < 0)
		return -ERESTART;
	struct handle copy = *handle;

	handle->unflushed = handle->is_kept = handle->is_direct = handle->follows_locks = false;
	int r = close_on_share(op, copy.ino, copy.cred, take_fd(&handle->fd), copy.is_kept ? handle_key(&copy) : 0);

	handle = handle_find(op->cache, copy.id);
	if (handle && r < 0 && copy.unflushed)
		handle->error = r;
	return -ERESTART;
}

int handles_let_go(struct op *op, uint64_t ino)
{
	const struct inode *inode = inode_get(op->cache, ino);
	struct handle *handle = handle_on_share(op->cache, ino);

	/* A caller that is removing a name has not yet taken it out of the count. */
	if (handle && inode && (has_content(inode) || inode->names > ilock_is_mine(op, ino, ILOCK_COPY)))
		return handle_disconnect(op, handle);
	return ilock_await(op, ino, ILOCK_CLOSE);
}
