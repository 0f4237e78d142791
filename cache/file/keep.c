/*
 * Takes a copy of a file that is about to lose its last name while it is open. Left open on NFS, it would stay as
 * .nfsXXXX, and its folder could not be removed.
 */
#include "cache/content.h"
#include "cache/fetch.h"
#include "cache/file/handle.h"
#include "cache/observe.h"
#include "cache/queue/queue.h"
#include "cache/space.h"

#include <unistd.h>

#define READ_SIZE MIB
#define RACE_MEMORY (10 * SECOND)

static int64_t copy_in(struct store *store, const struct cred *cred, int fd, uint64_t size, extent_list *extents)
{
	auto_free char *buffer = xrealloc(NULL, MIN(size, READ_SIZE) + 1);
	int64_t r = 0;

	for (uint64_t offset = 0; offset < size && r >= 0;) {
		int64_t got = SHARE(READ, cred, .fd = fd, .buffer = buffer, .size = MIN(size - offset, READ_SIZE),
		                    .offset = offset);

		r = got > 0 ? store_append(store, buffer, got, offset, extents) : got ? got : -EAGAIN;
		offset += got;
	}
	return r;
}

int fetch_content(struct op *op, uint64_t ino, const struct cred *cred, int fd)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	struct version wanted = inode->seen;
	int64_t when = cache_now(cache);
	extent_list extents = {0};
	struct statx status;

	if (!space_has_room(cache, wanted.size))
		return -ENOSPC;
	op_go_to_share(op);
	int r = copy_in(cache->store, cred, fd, wanted.size, &extents);

	if (r >= 0)
		r = SHARE(STAT, cred, .fd = fd, .buffer = &status);
	op_return(op);
	inode = inode_get(cache, ino);
	const struct live *live = live_find(cache, ino);
	struct version found = r < 0 ? wanted : version_of(&status);

	if (r >= 0 && (!inode || !version_matches(&wanted, &found) || !version_matches(&inode->seen, &found) ||
	               (live && (live->written >= when || live->backing))))
		r = -EAGAIN;
	if (r >= 0 && !has_content(inode)) {
		content_add(cache, inode, &extents);
		inode->flags |= inode->nlink ? INODE_CACHED : INODE_OWN;
	} else {
		cache->garbage += wanted.size;
	}
	store_unpin(cache->store, extents.items, extents.count);
	free(extents.items);
	return r;
}

bool has_raced(struct op *op, uint64_t folder)
{
	const struct live *live = live_find(op->cache, folder);

	return live && live->raced && op->start - live->raced < RACE_MEMORY;
}

static int await_keeper(struct op *op, uint64_t ino)
{
	struct op *other;

	LIST_FOREACH (other, &op->cache->ops, link) {
		if (other != op && other->keeping == ino) {
			op_stand_back(op);
			return op_wait(op, FOREVER);
		}
	}
	return 0;
}

int await_file(struct op *op, const struct inode *inode, const struct cred *cred)
{
	int r = await_keeper(op, inode->ino);

	if (r < 0 || !inode->nlink || !inode->pending)
		return r;
	if (inode->pending_uid != cred->uid || (inode->flags & INODE_OWN && inode->flags & INODE_OVERDUE))
		return queue_settle(op, &(struct scope){.inos = {inode->ino}});
	return 0;
}

static int copy_file(struct op *op, uint64_t ino, const struct cred *cred)
{
	struct share_open request = {.cred = cred, .flags = O_RDONLY, .again = is_open(op->cache, ino)};
	int64_t when = cache_now(op->cache);
	int fd = open_on_share(op, ino, &request);
	if (fd < 0)
		return fd;
	struct inode *inode = inode_get(op->cache, ino);
	int r = -EFBIG;

	if (inode)
		observe_inode(op->cache, inode, &request.status, when);
	if (inode && inode->size <= op->cache->config->large_file)
		r = fetch_content(op, ino, cred, fd);
	close_on_share(op, ino, cred, fd, 0);
	return r;
}

int keep_open_file(struct op *op, uint64_t ino, uint64_t folder)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	const struct live *live = live_find(cache, ino);
	struct handle *handle;

	/* The kernel does not wait for a close, so the caller may have closed the file just before. */
	if (live && live->releasing) {
		op_stand_back(op);
		return op_wait(op, FOREVER);
	}
	if (!S_ISREG(inode->mode) || inode->flags & INODE_OWN || !live ||
	    (!is_open(cache, ino) && !has_raced(op, folder)))
		return 0;
	int r = await_keeper(op, ino);
	if (r < 0)
		return r;
	op->keeping = ino;
	if (inode->names > 1)
		return 0;
	LIST_FOREACH (handle, &live->handles, link)
		if (handle->calls && handle->unflushed)
			return op_wait(op, FOREVER);
	/* Writes must still reach the links that this node has not seen, and passthrough cannot be taken back. */
	bool stays_on_share = (inode->nlink > 1 && live->writers) || live->backing;

	if (!has_content(inode) && !stays_on_share && !op->cannot_copy && inode->size <= cache->config->large_file) {
		handle = LIST_FIRST(&live->handles);
		r = copy_file(op, ino, handle ? handle->cred : op->caller.cred);
		op->cannot_copy = r < 0 && r != -ERESTART;
		return -ERESTART;
	}
	if (has_content(inode) && !stays_on_share)
		return 0;
	if (has_content(inode))
		content_drop(cache, inode);
	LIST_FOREACH (handle, &live->handles, link) {
		if (handle->fd < 0 && !op->cannot_connect) {
			op->cannot_connect = handle_connect(op, handle) != -ERESTART;
			return -ERESTART;
		}
		if (handle->fd >= 0 && !handle->is_kept) {
			uint64_t key = handle_key(handle);

			handle->is_kept = true;
			cache_keep(cache, key, handle_begin_call(op, handle));
			handle_end_call(op, handle);
			return -ERESTART;
		}
	}
	return 0;
}
