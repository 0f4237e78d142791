/* Follows a reader that goes straight on: fetches ahead of it, and frees memory behind it. */
#include "cache/prefetch/chunks.h"
#include "cache/prefetch/prefetch.h"

/* A reader that has gone straight on for a while is followed by fetches of half as much again, up to this. */
#define LONGEST_LEAD (16 * MIB)
/* The kernel's own reads ahead may arrive out of order, by this many. */
#define REORDERED 4
/* Reads this far behind a reader may still be in progress. */
#define TRAIL (8 * MIB)

static void advise(struct op *op, uint64_t id, int advice, uint64_t start)
{
	struct handle *handle = handle_find(op->cache, id);

	if (handle && handle->fd >= 0 && !op->cache->stopping)
		handle_call(op, handle,
		            &(struct share_call){.op = SHARE_ADVISE, .flags = advice, .offset = start, .size = CHUNK});
}

static void advise_chunk(struct op *op, const struct work *work)
{
	advise(op, work->a, POSIX_FADV_WILLNEED, work->b);
}

static void forget_chunk(struct op *op, const struct work *work)
{
	advise(op, work->a, POSIX_FADV_DONTNEED, work->b);
}

/* The mount's own pages now hold what lies behind the reader, so the share's client need not. */
static void drop_behind(struct op *op, struct handle *handle)
{
	if (handle->fd < 0 || has_writers(op->cache, handle->ino))
		return;
	for (; handle->forgotten + CHUNK + TRAIL <= handle->sequential_end; handle->forgotten += CHUNK)
		work_add(op->cache,
		         (struct work){
		                 .run = forget_chunk, .cred = handle->cred, .a = handle->id, .b = handle->forgotten});
}

void readahead_advance(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end,
                       bool keeps)
{
	uint64_t slack = MAX(CHUNK, REORDERED * (end - start));

	if (start + slack < handle->sequential_end || start > handle->sequential_end + slack) {
		handle->sequential = handle->sequential_end = handle->read_ahead = 0;
		handle->forgotten = roundup(start, CHUNK);
	}
	if (end > handle->sequential_end) {
		handle->sequential += end - MAX(start, handle->sequential_end);
		handle->sequential_end = end;
	}
	if (!keeps)
		drop_behind(op, handle);
	uint64_t lead = handle->sequential < 2 * CHUNK ? 0 : MIN(handle->sequential / 2, LONGEST_LEAD);

	for (handle->read_ahead = MAX(handle->read_ahead, keeps ? end : roundup(end, CHUNK));
	     handle->fd >= 0 && handle->read_ahead < MIN(end + lead, inode->size); handle->read_ahead += CHUNK)
		work_add(op->cache, (struct work){.run = keeps ? fetch_chunk : advise_chunk,
		                                  .cred = handle->cred,
		                                  .a = handle->id,
		                                  .b = handle->read_ahead});
}
