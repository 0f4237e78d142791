/* Reading and writing: in the cache while it has the file, and otherwise on the share. */
#include "cache/inode/content.h"
#include "cache/inode/failover.h"
#include "cache/inode/policy.h"
#include "cache/prefetch/chunks.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/queue.h"
#include "cache/queue/space.h"
#include "cache/remote/connect.h"
#include "cache/remote/refresh.h"
#include "cache/remote/traits.h"
#include "cache/vfs/file/file.h"
#include "cache/vfs/file/unlinked.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Bounds one journal record. The caller asks again for the rest. */
#define LONGEST_COPY (64 * MIB)
#define DIRECT_ALIGNMENT (4 * KIB)

/*
 * Returns 0 once the handle has a descriptor with O_DIRECT as the caller's file has it now, since fcntl can change it.
 */
static int connect_as(struct op *op, struct handle *handle, bool is_direct)
{
	int r = handle_connect(op, handle);

	if (r < 0 || handle->is_direct == is_direct)
		return r;
	if (handle_await_calls(op, handle) < 0)
		return -ERESTART;
	r = SHARE(SET_FLAGS, handle->cred, .fd = handle->fd, .flags = is_direct ? O_DIRECT : 0);
	handle->is_direct = r < 0 ? handle->is_direct : is_direct;
	return r;
}

/* Makes a read or a write with the alignment that O_DIRECT may need. */
static int64_t transfer(struct op *op, struct handle *handle, const struct share_call *call)
{
	struct share_call aligned = *call;
	auto_free void *buffer = handle->is_direct && call->buffer && call->op != SHARE_SPLICE
	                                 ? aligned_alloc(DIRECT_ALIGNMENT, roundup(call->size, DIRECT_ALIGNMENT))
	                                 : NULL;

	if (buffer)
		aligned.buffer = call->op == SHARE_WRITE ? memcpy(buffer, call->buffer, call->size) : buffer;
	int64_t r = handle_call(op, handle, &aligned);

	if (buffer && r > 0 && call->op == SHARE_READ)
		memcpy(call->buffer, buffer, r);
	return r;
}

static int64_t call_through(struct op *op, struct handle *handle, struct share_call *call)
{
	int r = handle_connect(op, handle);

	return r < 0 ? r : handle_call(op, handle, call);
}

static int64_t read_through(struct op *op, struct handle *handle, struct destination *to, size_t size, uint64_t offset)
{
	struct share_call call = {.op = to->pipe < 0 ? SHARE_READ : SHARE_SPLICE,
	                          .fd2 = to->pipe,
	                          .buffer = to->buffer,
	                          .size = size,
	                          .offset = offset};
	int64_t r = connect_as(op, handle, to->is_direct);

	r = r < 0 ? r : transfer(op, handle, &call);
	to->used_pipe = to->pipe >= 0 && r >= 0;
	/* Not every filesystem can splice. */
	if (to->pipe >= 0 && r < 0 && r != -ERESTART) {
		to->pipe = -1;
		return -ERESTART;
	}
	return r;
}

static int64_t read_file(struct op *op, struct file file, struct destination *to, size_t size, uint64_t offset)
{
	struct handle *handle = handle_get(op->cache, file.ino, file.handle);
	const struct inode *inode = inode_get(op->cache, file.ino);

	if (!inode)
		return -ESTALE;
	op->caller.cred = handle->cred;
	if (to->is_direct && !(inode->flags & INODE_DIRTY) && (inode->names || handle->fd >= 0))
		return read_through(op, handle, to, size, offset);
	if (handle->is_start && !op->blocked)
		prefetch_read(op, inode, offset, size);
	int r = has_content(inode);

	if (!r && (has_copy(inode) || keeps_content(policy_of(op->cache, inode))))
		r = fetch_range(op, handle, inode, offset, offset + size);
	else if (!r)
		readahead_advance(op, handle, inode, offset, offset + size, false);
	if (r <= 0)
		return r < 0 ? r : read_through(op, handle, to, size, offset);
	size = offset < inode->size ? MIN(size, inode->size - offset) : 0;
	r = content_read(op, file.ino, to->buffer, size, offset);

	return r == -EBADMSG ? content_damaged(op, file.ino) : r < 0 ? r : (int64_t)size;
}

int64_t file_read(struct file file, struct destination *to, size_t size, uint64_t offset)
{
	return RUN(file.cache, NULL, read_file(op, file, to, size, offset));
}

static int64_t change_through(struct op *op, struct handle *handle, struct share_call *call, bool is_direct)
{
	int64_t r = connect_as(op, handle, is_direct);
	if (r < 0)
		return r;
	note_written(op->cache, inode_get(op->cache, handle->ino));
	handle->unflushed = handle->has_edited = true;
	r = transfer(op, handle, call);
	handle->unflushed = true;
	struct inode *inode = inode_get(op->cache, handle->ino);

	if (inode)
		note_written(op->cache, inode);
	return r;
}

/* Returns 1 if the change is to be made here, and 0 if on the share. */
static int route_write(struct op *op, const struct handle *handle)
{
	const struct inode *inode = inode_get(op->cache, handle->ino);
	int r = inode ? await_file(op, inode, handle->cred) : -ESTALE;

	if (r < 0 || !(inode->flags & INODE_DIRTY))
		return r;
	r = inode->nlink ? queue_refusal(queue_of(op->cache, inode)) : 0;
	return r < 0 ? r : 1;
}

static void note_change(struct op *op, const struct handle *handle, struct inode *inode)
{
	content_changed(inode, handle->cred);
	inode->flags |= INODE_WRITING;
	queue_file_changed(op, inode, handle->cred);
}

static void take_write(struct op *op, const struct handle *handle, const extent_list *extents, uint64_t offset,
                       uint64_t size)
{
	struct inode *inode = inode_get(op->cache, handle->ino);

	if (offset < inode->size)
		content_clear(op->cache, inode, offset, offset + size);
	content_add(op->cache, inode, extents);
	inode->size = MAX(inode->size, offset + size);
	note_change(op, handle, inode);
}

static int64_t write_file(struct op *op, struct file file, struct share_call *call, bool is_direct,
                          extent_list *extents)
{
	struct cache *cache = op->cache;
	struct handle *handle = handle_get(cache, file.ino, file.handle);
	op->caller.cred = handle->cred;
	int r = route_write(op, handle);

	if (r <= 0)
		return r < 0 ? r : change_through(op, handle, call, is_direct);
	if (!extents->count) {
		r = space_await(op, file.ino, call->size);
		if (r < 0)
			return r;
		op_step_out(op);
		r = store_append(cache->store, TIER_MAIN, call->buffer, call->size, call->offset, extents);
		op_return(op);
		return r < 0 ? failover_begin(op, r) : -ERESTART;
	}
	take_write(op, handle, extents, call->offset, call->size);
	return call->size;
}

int64_t file_write(struct file file, const void *data, size_t size, uint64_t offset, int flags)
{
	/* On the share, only its own client knows where other nodes have left the end. */
	struct share_call call = {.op = SHARE_WRITE,
	                          .buffer = (void *)data,
	                          .size = size,
	                          .offset = offset,
	                          .flags = flags & O_APPEND ? RWF_APPEND : 0};
	extent_list extents = {0};
	int64_t r = size ? RUN(file.cache, NULL, write_file(op, file, &call, flags & O_DIRECT, &extents)) : 0;

	store_unpin(file.cache->store, extents.items, extents.count);
	free(extents.items);
	return r;
}

struct copy {
	struct file from, to;
	uint64_t from_offset, offset, size;
	extent_list extents; /* pinned */
	bool has_extents;
};

static int copy_range(struct op *op, struct copy *copy)
{
	struct cache *cache = op->cache;
	struct handle *handle = handle_get(cache, copy->to.ino, copy->to.handle);
	op->caller.cred = handle->cred;
	int r = route_write(op, handle);

	if (r <= 0)
		return r < 0 ? r : -EOPNOTSUPP;
	if (!copy->has_extents) {
		const struct inode *source = inode_get(cache, copy->from.ino);

		if (!source || !has_content(source) || cache->space.is_reclaiming || has_failed_over(cache) ||
		    copy->from_offset >= source->size)
			return -EOPNOTSUPP;
		copy->size = MIN(copy->size, source->size - copy->from_offset);
		copy->has_extents = true;
		/* A plain read knows what to do about damage. */
		return content_lend(op, source->ino, copy->from_offset, copy->size, &copy->extents) < 0 ? -EOPNOTSUPP
		                                                                                        : -ERESTART;
	}
	VEC_FOREACH (extent, copy->extents)
		extent->start += copy->offset - copy->from_offset;
	take_write(op, handle, &copy->extents, copy->offset, copy->size);
	return 0;
}

int64_t file_copy(struct file from, uint64_t from_offset, struct file to, uint64_t offset, uint64_t size)
{
	struct copy copy = {
	        .from = from, .to = to, .from_offset = from_offset, .offset = offset, .size = MIN(size, LONGEST_COPY)};
	int r = RUN(to.cache, NULL, copy_range(op, &copy));

	store_unpin(to.cache->store, copy.extents.items, copy.extents.count);
	free(copy.extents.items);
	return r < 0 ? r : (int64_t)copy.size;
}

static uint8_t allocation_bit(int mode)
{
	return 1 << ((mode & (FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE)) | (mode & FALLOC_FL_ZERO_RANGE ? 4 : 0));
}

static int allocate_through(struct op *op, struct handle *handle, struct share_call *call)
{
	struct traits_row *traits = &op->cache->traits;
	int r = change_through(op, handle, call, handle->is_direct);

	if ((r >= 0 || r == -EOPNOTSUPP) && !(traits->allocations_known & allocation_bit(call->flags))) {
		traits->allocations_known |= allocation_bit(call->flags);
		traits->allocations_made |= r < 0 ? 0 : allocation_bit(call->flags);
		traits_save(op->cache);
	}
	return r;
}

static int allocate(struct op *op, struct file file, struct share_call *call)
{
	struct handle *handle = handle_get(op->cache, file.ino, file.handle);
	const struct traits_row *traits = &op->cache->traits;
	int clearing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;

	op->caller.cred = handle->cred;
	int r = call->flags & ~(clearing | FALLOC_FL_KEEP_SIZE) ? -EOPNOTSUPP : route_write(op, handle);

	if (r <= 0)
		return r < 0 ? r : allocate_through(op, handle, call);
	struct inode *inode = inode_get(op->cache, file.ino);

	/* What the share lacks is refused from the start (promise 1), so the first call of each kind is made there. */
	if (inode->pending && inode->nlink && !(traits->allocations_made & allocation_bit(call->flags))) {
		if (traits->allocations_known & allocation_bit(call->flags))
			return -EOPNOTSUPP;
		inode->flags |= INODE_OVERDUE;
		return queue_settle_inode(op, file.ino);
	}
	if (call->flags & clearing)
		content_clear(op->cache, inode, call->offset, call->offset + call->size);
	if (!(call->flags & FALLOC_FL_KEEP_SIZE))
		inode->size = MAX(inode->size, call->offset + call->size);
	note_change(op, handle, inode);
	return 0;
}

int file_allocate(struct file file, int mode, uint64_t offset, uint64_t size)
{
	struct share_call call = {.op = SHARE_ALLOCATE, .flags = mode, .offset = offset, .size = size};

	return RUN(file.cache, NULL, allocate(op, file, &call));
}

static int may_be_mapped(struct cache *cache, uint64_t ino)
{
	const struct handle *handle = any_handle(cache, ino);

	while (handle && handle->access != O_RDWR)
		handle = LIST_NEXT(handle, link);
	return handle && !live_find(cache, ino)->backing;
}

bool file_may_be_mapped(struct file file)
{
	return RUN(file.cache, NULL, may_be_mapped(file.cache, file.ino)) > 0;
}

static int64_t seek(struct op *op, struct file file, uint64_t offset, int whence)
{
	struct handle *handle = handle_get(op->cache, file.ino, file.handle);
	const struct inode *inode = inode_get(op->cache, file.ino);

	if (!inode)
		return -ESTALE;
	if (!has_content(inode))
		return call_through(op, handle,
		                    &(struct share_call){.op = SHARE_SEEK, .offset = offset, .flags = whence});
	if (offset >= inode->size)
		return -ENXIO;
	uint64_t found = content_seek(op->cache, inode, offset, whence == SEEK_HOLE);

	return whence == SEEK_DATA && found >= inode->size ? -ENXIO : (int64_t)found;
}

int64_t file_seek(struct file file, uint64_t offset, int whence)
{
	return RUN(file.cache, NULL, seek(op, file, offset, whence));
}
