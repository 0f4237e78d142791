/*
 * Takes a copy of a file that is about to lose its last name while it is open. Left open on NFS, it would stay as
 * .nfsXXXX, and its folder could not be removed.
 */
#include "cache/vfs/file/unlinked.h"
#include "cache/inode/content.h"
#include "cache/prefetch/chunks.h"
#include "cache/queue/queue.h"
#include "cache/remote/connect.h"
#include "cache/remote/fetch.h"

#include <unistd.h>

#define RACE_MEMORY (10 * SECOND)

bool has_raced(struct op *op, uint64_t folder)
{
	const struct live *live = live_find(op->cache, folder);

	return live && live->raced && op->start - live->raced < RACE_MEMORY;
}

int await_file(struct op *op, const struct inode *inode, const struct cred *cred)
{
	int r = ilock_await_afresh(op, inode->ino, ILOCK_COPY);

	if (r < 0 || !inode->nlink || !inode->pending)
		return r;
	if (!queue_is_of(queue_of(op->cache, inode), cred->uid) ||
	    (inode->flags & INODE_DIRTY && inode->flags & INODE_OVERDUE))
		return queue_settle_inode(op, inode->ino);
	return 0;
}

int unlinked_prepare(struct op *op, uint64_t ino, uint64_t folder)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	const struct live *live = live_find(cache, ino);
	struct handle *handle;

	/* The kernel does not wait for a close, so the caller may have closed the file just before. */
	if (ilock_await_afresh(op, ino, ILOCK_RELEASE) < 0)
		return -ERESTART;
	if (!S_ISREG(inode->mode) || inode->flags & INODE_DIRTY || !live ||
	    (!is_open(cache, ino) && !has_raced(op, folder)))
		return 0;
	int r = ilock_await_afresh(op, ino, ILOCK_COPY);
	if (r < 0)
		return r;
	ilock_take(op, ino, ILOCK_COPY);
	if (inode->names > 1)
		return 0;
	LIST_FOREACH (handle, &live->handles, link)
		if (handle->unflushed && handle_await_calls(op, handle) < 0)
			return -ERESTART;
	/* Writes must still reach the links that this node has not seen, and passthrough cannot be taken back. */
	bool stays_on_share = (inode->nlink > 1 && live->writers) || live->backing;

	if (!has_content(inode) && !stays_on_share && !op->cannot_copy && inode->size <= cache->config->large_file) {
		handle = LIST_FIRST(&live->handles);
		r = fetch_file(op, ino, handle ? handle->cred : op->caller.cred);
		op->cannot_copy = r < 0 && r != -ERESTART;
		return -ERESTART;
	}
	if (has_content(inode) && !stays_on_share)
		return 0;
	if (has_copy(inode))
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
