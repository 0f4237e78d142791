/* Opening, closing and syncing. */
#include "cache/inode/content.h"
#include "cache/inode/frozen.h"
#include "cache/inode/policy.h"
#include "cache/inode/share_path.h"
#include "cache/pack/pack.h"
#include "cache/prefetch/chunks.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/lockset.h"
#include "cache/queue/queue.h"
#include "cache/remote/connect.h"
#include "cache/remote/fetch.h"
#include "cache/remote/refresh.h"
#include "cache/remote/rights.h"
#include "cache/remote/watch.h"
#include "cache/vfs/file/access.h"
#include "cache/vfs/file/unlinked.h"

#include <string.h>
#include <unistd.h>

/* A file that another node keeps changing must still get opened. */
#define REOPENING_LIMIT 4

static int open_own(struct op *op, struct inode *inode, int flags)
{
	int r = opens_to_write(flags) || flags & O_TRUNC ? await_file(op, inode, op->caller.cred) : 0;

	if (r < 0 || !(flags & O_TRUNC))
		return r;
	content_resize(op->cache, inode, 0);
	content_changed(inode, op->caller.cred);
	inode->flags |= opens_to_write(flags) ? INODE_WRITING : 0;
	queue_file_changed(op, inode, op->caller.cred);
	return op_commit(op);
}

static int truncate_opened(struct op *op, uint64_t ino, int fd, struct share_open *request)
{
	/* Not through O_TRUNC: the name might have held another node's new file by then. */
	op_go_to_share(op);
	int r = SHARE(TRUNCATE, request->cred, .fd = fd);

	if (r >= 0)
		r = SHARE(STAT, request->cred, .fd = fd, .buffer = &request->status);
	op_return(op);
	struct inode *inode = inode_get(op->cache, ino);

	if (inode)
		note_written(op->cache, inode);
	if (inode && r >= 0)
		refresh_inode(op->cache, inode, &request->status, cache_now(op->cache) + 1);
	return r;
}

/* An answer that was asked for after this open began may still have come from the cache of the share's client. */
static bool is_contradicted(struct op *op, const struct inode *inode, const struct statx *status, int64_t when)
{
	struct version found = version_of(status);

	return is_overtaken(inode, status, when) ||
	       (inode->checked >= when && !version_matches(&inode->seen, &found) && op->reopenings++ < REOPENING_LIMIT);
}

/* Sets `*ret_fd` unless the content is here by the end. */
static int open_through(struct op *op, struct inode *inode, int flags, struct policy policy, int *ret_fd)
{
	struct cache *cache = op->cache;
	struct share_open request = {.cred = op->caller.cred,
	                             .flags = flags & O_TRUNC && !opens_to_write(flags) ? O_RDWR : flags & O_ACCMODE,
	                             .runs = flags & OPEN_TO_RUN};
	struct inode before = *inode;
	int64_t when = cache_now(cache);
	int r = opens_to_write(request.flags) ? await_file(op, inode, request.cred) : 0;
	int fd = r < 0 ? r : open_on_share(op, before.ino, &request);

	inode = inode_get(cache, before.ino);
	if (fd < 0)
		return fd == -ESTALE && inode && inode->flags & INODE_DIRTY ? -ERESTART : fd;
	r = !inode                                                                            ? -ESTALE
	    : inode->flags & INODE_DIRTY || is_contradicted(op, inode, &request.status, when) ? -ERESTART
	                                                                                      : 0;
	if (r >= 0) {
		refresh_inode(cache, inode, &request.status, when);
		if (inode->size != before.size || !same_time(inode->ctime, before.ctime) || !before.checked)
			cache_invalidate(cache, before.ino);
		ilock_take(op, before.ino, ILOCK_PATH);
		if (flags & O_TRUNC)
			r = truncate_opened(op, before.ino, fd, &request);
		else if (keeps_content(policy) && !opens_to_write(flags) && !(flags & O_DIRECT) &&
		         inode->size <= SMALL_FILE)
			r = has_content(inode) || fetch_content(op, before.ino, request.cred, fd, 0, UINT64_MAX) >= 0;
	}
	if (r)
		close_on_share(op, before.ino, request.cred, fd, 0);
	else
		*ret_fd = fd;
	return MIN(r, 0);
}

/* Returns 1 if the open need not ask the share, as in a cache. A large file is then fetched as it is read. */
static int open_kept(struct op *op, const struct inode *inode, struct policy policy)
{
	bool is_small = inode->size <= SMALL_FILE;
	int r = is_tool_mode(policy.mode) ? fetch_inode(op, inode->ino) : 0;

	if (r < 0 || (is_small && !has_content(inode) && is_being_fetched(op, inode->ino, 0)))
		return r < 0 ? r : ilock_await(op, inode->ino, ILOCK_FETCH);
	if (is_small && inode->size && !has_content(inode) &&
	    (r = prefetch_supply(op, inode, content_first_gap(op->cache, inode, 0, inode->size))) < 0)
		return r;
	bool is_frozen = frozen_covers(op, inode->checked) && !is_written(op->cache, inode);

	if (!is_tool_mode(policy.mode) && !is_frozen)
		return 0;
	if (!inode->size && content_can_be_kept(op->cache, inode))
		content_fill(op->cache, inode_get(op->cache, inode->ino), NULL, 0);
	if (is_small && !has_content(inode))
		prefetch_missed(op, inode);
	if (!has_content(inode) && (is_small || !has_copy(inode)))
		return 0;
	return policy.mode == MODE_CACHE || is_frozen ? 1
	       : is_written(op->cache, inode)         ? 0
	                                              : prefetch_has_opened(op, inode);
}

/* The kernel does not wait for a close. An open that overtook it would have to pass through too, until its own. */
static bool is_ending_passthrough(struct cache *cache, uint64_t ino)
{
	const struct live *live = live_find(cache, ino);

	return live && live->backing && ilock_is_held(cache, ino, ILOCK_RELEASE) &&
	       !LIST_NEXT(LIST_FIRST(&live->handles), link);
}

static int enter_tree(struct op *op, const struct inode *inode, bool only_reads)
{
	struct policy folder = policy_in(op->cache, inode->parent);

	if (!folder.tree || inode->flags & INODE_DIRTY || !policy_of(op->cache, inode).tree)
		return 0;
	int r = watch_check_open(op, folder);

	if (r >= 0 && !only_reads)
		r = watch_before_edit(op, inode);

	return r < 0 || only_reads ? r : record_await_withdrawals(op, folder.tree, inode->parent, inode->name);
}

static int rights_for(int flags)
{
	if (flags & OPEN_TO_RUN)
		return X_OK;
	return ((flags & O_ACCMODE) == O_WRONLY ? 0 : R_OK) | (opens_to_write(flags) || flags & O_TRUNC ? W_OK : 0);
}

/* Whatever is not opened on the share is judged by rights.c. Sets `*ret_fd` if it is. */
static int open_content(struct op *op, struct inode *inode, int flags, struct policy policy, int *ret_fd)
{
	bool only_reads = !opens_to_write(flags) && !(flags & O_TRUNC), is_own = inode->flags & INODE_DIRTY;

	if (!is_own && !inode->nlink && !handle_on_share(op->cache, inode->ino))
		return -ESTALE;
	int r = is_own ? 1 : only_reads && keeps_content(policy) ? open_kept(op, inode, policy) : 0;
	bool is_here = r > 0;

	if (r >= 0)
		r = rights_check_data(op, inode->ino, is_here || flags & OPEN_TO_RUN ? rights_for(flags) : 0);
	if (r < 0 || is_here)
		return r < 0 || !is_own ? r : open_own(op, inode, flags);
	r = handle_leave_passthrough(op, inode, flags);
	return r < 0 ? r : open_through(op, inode, flags, policy, ret_fd);
}

static int open_file(struct op *op, uint64_t ino, int flags, struct opened *opened)
{
	struct inode *inode = inode_get(op->cache, ino);
	if (!inode)
		return -ESTALE;
	if (is_ending_passthrough(op->cache, ino))
		return ilock_await(op, ino, ILOCK_RELEASE);
	bool only_reads = !opens_to_write(flags) && !(flags & O_TRUNC);
	/* Programs that copy a tree say so in this way, and `warm` does. */
	bool is_start = only_reads && !(flags & O_NOATIME);
	int fd = -1, r = handle_check_quota(op);

	if (only_reads)
		frozen_enter(op, ino);

	if (r >= 0)
		r = enter_tree(op, inode, only_reads);
	if (r < 0)
		return r;
	if (only_reads && !op->has_hinted && prefetch_open(op, inode, is_start) &&
	    !keeps_content(policy_of(op->cache, inode)))
		inode->flags |= INODE_KEEPS;
	op->has_hinted = true;
	struct policy policy = policy_of(op->cache, inode);
	uint64_t folder = inode->parent;

	r = open_content(op, inode, flags, policy, &fd);
	if (r == -ESTALE && live_find(op->cache, folder))
		live_find(op->cache, folder)->raced = cache_now(op->cache);
	if (r < 0)
		return r;
	if (!only_reads)
		frozen_note_change(op->cache, ino);
	else if (policy.tree)
		prefetch_opened(op, ino, policy);
	handle_new(op, ino, flags, fd, policy, opened);
	struct handle *handle = handle_get(op->cache, ino, opened->handle);

	handle->is_start = is_start && keeps_content(policy);
	handle->has_edited = fd >= 0 && flags & O_TRUNC;
	return 0;
}

int file_open(struct cache *cache, const struct caller *caller, uint64_t ino, int flags, struct opened *ret_opened)
{
	return RUN(cache, caller, open_file(op, ino, flags, ret_opened));
}

static int take_error(struct handle *handle)
{
	int error = handle->error;

	handle->error = 0;
	return error;
}

static bool is_in_back(struct cache *cache, const struct inode *inode)
{
	const struct queue *queue = queue_of(cache, inode);

	return inode->nlink && queue && queue_kind(queue) == QUEUE_BACK && policy_of(cache, inode).mode != MODE_CACHE;
}

/* After what the handle has written is on the share. It lets the lock go. */
static void end_edit(struct op *op, struct handle *handle)
{
	if (!handle->has_edited)
		return;
	handle->has_edited = false;
	watch_after_edit(op, handle->ino, handle->cred);
}

static int flush_file(struct op *op, struct file file, uint64_t owner)
{
	struct handle *handle = handle_get(op->cache, file.ino, file.handle);
	int r = 0;

	op->caller.cred = handle->cred;
	if (opens_to_write(handle->access) && live_find(op->cache, file.ino)->backing) {
		if (handle_connect(op, handle) == -ERESTART)
			return -ERESTART;
		handle->unflushed = true;
	}
	const struct inode *inode = inode_get(op->cache, file.ino);

	if (inode && opens_to_write(handle->access) && inode->flags & INODE_DIRTY &&
	    inode->size > op->cache->config->large_file && is_in_back(op->cache, inode))
		r = queue_publish_inode(op, file.ino);
	if (r >= 0 && handle->unflushed && handle->fd >= 0) {
		/* Closing a copy makes the share's client write back, and report what it could not write. */
		handle->unflushed = false;
		int copy = checked(dup(handle_begin_call(op, handle)));

		r = copy < 0 ? copy : SHARE(CLOSE, handle->cred, .fd = copy);
		handle_end_call(op, handle);
	}
	end_edit(op, handle);
	locks_drop(op, handle, owner);
	return r < 0 ? r : take_error(handle);
}

int file_flush(struct file file, const struct caller *caller, uint64_t owner)
{
	return RUN(file.cache, caller, flush_file(op, file, owner));
}

/* Asks while there is a descriptor, so that the rows know the version that this node's writes have left. */
static void refresh_writes(struct op *op, struct handle *handle)
{
	struct inode *inode = inode_get(op->cache, handle->ino);
	struct statx status;

	if (!inode || !opens_to_write(handle->access))
		return;
	/* The kernel may have written until now, so no answer that is still on its way is the last word. */
	if (live_find(op->cache, handle->ino)->backing)
		note_written(op->cache, inode);
	if (handle->fd < 0 || !is_written(op->cache, inode))
		return;
	int64_t when = cache_now(op->cache);
	int r = handle_call(op, handle, &(struct share_call){.op = SHARE_STAT, .buffer = &status});

	inode = inode_get(op->cache, handle->ino);
	if (inode && r >= 0)
		refresh_inode(op->cache, inode, &status, when);
	if (inode && is_written(op->cache, inode))
		inode->checked = 0;
}

static void note_closed(struct op *op, struct inode *inode, bool wrote)
{
	if (wrote && inode->flags & INODE_WRITING && !has_writers(op->cache, inode->ino)) {
		queue_file_closed(op, inode);
		inode->flags = (inode->flags & ~INODE_WRITING) | INODE_CLOSED;
	}
	if (has_copy(inode) && !(inode->flags & INODE_DIRTY) && !is_open(op->cache, inode->ino) &&
	    !keeps_content(policy_of(op->cache, inode)))
		content_drop(op->cache, inode);
}

void file_release(struct file file)
{
	struct op op;

	handle_strike_off(file.cache, file.handle);
	op_begin(&op, file.cache, NULL);
	struct handle *handle = handle_get(file.cache, file.ino, file.handle);
	struct live *live = live_find(file.cache, file.ino);
	bool wrote = opens_to_write(handle->access);

	ilock_take(&op, file.ino, ILOCK_RELEASE);
	/* The kernel has not waited for this call, so another node may be trying for the lock already. */
	if (!live->backing)
		locks_drop(&op, handle, 0);
	refresh_writes(&op, handle);
	handle_end_passthrough(&op, handle);
	locks_drop(&op, handle, 0);
	while (handle_disconnect(&op, handle) == -ERESTART)
		continue;
	end_edit(&op, handle);
	if (handle->error) {
		auto_free char *path = inode_path(file.cache, file.ino, NULL);

		log_line("the share has not taken the last writes to %s/%s: %s", file.cache->path, path,
		         strerror(-handle->error));
	}
	/* Another handle may have been closing at the same time. */
	handle_end_passthrough(&op, handle);
	handle_free(file.cache, handle);
	struct inode *inode = inode_get(file.cache, file.ino);

	if (inode)
		note_closed(&op, inode, wrote);
	op_end(&op, 0);
}

/* Only for a cache is the local disk enough (promise 6). It lets the lock go. */
static int sync_tree(struct op *op, const struct inode *inode)
{
	struct policy policy = policy_of(op->cache, inode);

	return inode->nlink && policy.tree && policy.mode != MODE_CACHE ? queue_ship_tree(op, policy.tree) : 0;
}

static int sync_file(struct op *op, struct file file)
{
	struct handle *handle = handle_get(op->cache, file.ino, file.handle);
	struct inode *inode = inode_get(op->cache, file.ino);

	if (!inode)
		return -ESTALE;
	/* A file that has names in a tree and in a cache is governed by the last, which may not be the caller's. */
	if (is_in_back(op->cache, inode) ||
	    (inode->nlink && inode->flags & INODE_SHARED && !policy_of(op->cache, inode).tree)) {
		/* Further writes wait, or they could keep this call from ever catching up. */
		if (inode->flags & INODE_DIRTY)
			inode->flags |= INODE_OVERDUE;
		return queue_settle_inode(op, file.ino);
	}
	if (inode->flags & INODE_WRITING)
		inode->flags |= INODE_SYNCED;
	bool is_queued = inode->pending || inode->flags & INODE_DIRTY;
	int r = sync_tree(op, inode);

	inode = inode_get(op->cache, file.ino);
	/* The publisher has synced what is both here and there. */
	if (r >= 0 && inode && !has_content(inode) && (r = handle_connect(op, handle)) >= 0)
		r = handle_call(op, handle, &(struct share_call){.op = SHARE_SYNC});
	if (r >= 0 && is_queued)
		r = op_sync(op);
	if (r >= 0)
		end_edit(op, handle);
	return r < 0 ? r : take_error(handle);
}

int file_sync(struct file file, const struct caller *caller)
{
	return RUN(file.cache, caller, sync_file(op, file));
}

static int64_t sync_action(struct op *op, const struct inode *folder, struct share_path *where, void *unused)
{
	auto_close int fd =
	        SHARE(OPEN, op->caller.cred, .fd = where->fd, .name = where->name, .flags = O_RDONLY | O_DIRECTORY);

	return fd < 0 ? fd : SHARE(SYNC, op->caller.cred, .fd = fd);
}

static int sync_folder(struct op *op, uint64_t ino)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!folder)
		return -ESTALE;
	bool is_queued = folder->pending || folder->busy;

	if (!folder->nlink || folder->flags & INODE_LOCAL || policy_of(op->cache, folder).mode == MODE_CACHE)
		return op_sync(op);
	int r = sync_tree(op, folder);

	if (r >= 0 && is_queued)
		r = queue_publish(op, &(struct scope){.inos = {ino}, .within = ino, .only_back = true});
	folder = inode_get(op->cache, ino);
	if (r < 0 || !folder || folder->flags & INODE_UNPUBLISHED)
		return r < 0 ? r : op_sync(op);
	return on_share(op, ino, op->caller.cred, sync_action, NULL);
}

int folder_sync(struct cache *cache, const struct caller *caller, uint64_t ino)
{
	return RUN(cache, caller, sync_folder(op, ino));
}
