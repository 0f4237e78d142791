#include "cache/queue/space.h"

#include "cache/inode/content.h"
#include "cache/inode/failover.h"
#include "cache/inode/local.h"
#include "cache/inode/xattrs.h"
#include "cache/queue/internal.h"
#include "cache/queue/queue.h"
#include <inttypes.h>

#define ROWS_AT_ONCE 1024
/* For the labels of the segments that new content may start. */
#define LABEL_ROOM (4 * KIB)
/* Time for the next batch to be cut, or for another call to finish making room. */
#define PAUSE (100 * MILLISECOND)

#define LARGEST_SEGMENT (64 * MIB)
#define FEWEST_SEGMENTS 16
#define SMALLEST_SIZE (4 * MIB)

void space_set_size(struct cache *cache, uint64_t size)
{
	cache->space.size = MAX(size, SMALLEST_SIZE);
	cache->space.segment_size = MIN(cache->space.size / FEWEST_SEGMENTS, LARGEST_SEGMENT);
	store_set_segment_size(cache->store, cache->space.segment_size);
}

void space_fit(struct cache *cache, uint64_t available)
{
	uint64_t room = store_used(cache->store) + available, wanted = cache->config->cache_size;

	cache->space.budget = wanted ? MIN(wanted, room / 4 * 3) : room / 2;
	space_set_size(cache, cache->space.budget);
}

/* Queued names are never evicted, so their rows can take more than their share. */
static uint64_t content_limit(const struct cache *cache)
{
	return cache->space.size - MIN(cache->space.index, cache->space.size / 4 * 3);
}

static uint64_t high_mark(const struct cache *cache)
{
	return content_limit(cache) / 8 * 7;
}

static uint64_t low_mark(const struct cache *cache)
{
	return content_limit(cache) / 4 * 3;
}

bool space_has_room(struct cache *cache, uint64_t size)
{
	return !has_failed_over(cache) &&
	       store_used(cache->store) + cache->space.incoming + size + LABEL_ROOM <= content_limit(cache);
}

/* What cannot be evicted is shared out so that there is always room for the next user (promise 12). */
static bool is_within_part(struct cache *cache, uint32_t uid, uint64_t size, bool with_queues)
{
	uint64_t limit = content_limit(cache), used = store_used(cache->store), own = 0, others = 0;
	const struct queue *queue;

	if (used + size <= limit / 4 * 3)
		return true;
	auto_map struct map local = local_bytes_by_user(cache);

	MAP_FOREACH (slot, local)
		*(slot->key - 1 == uid ? &own : &others) += slot->value;
	LIST_FOREACH (queue, &cache->queues->all, link)
		*(queue->uid == uid ? &own : &others) += with_queues ? queue->bytes : 0;
	/* A queue counts its files' holes too. */
	return MIN(own, used) + size <= (limit - MIN(MIN(others, used), limit)) / 4 * 3;
}

bool space_local_fits(struct cache *cache, uint32_t uid, uint64_t size)
{
	return is_within_part(cache, uid, size, false);
}

static bool may_write(struct op *op, const struct inode *inode, uint64_t size)
{
	return space_has_room(op->cache, size) && (inode->flags & INODE_LOCAL || !inode->nlink ||
	                                           is_within_part(op->cache, op->caller.cred->uid, size, true));
}

/* Files that were removed just now still count. */
static int refuse_local(struct op *op, uint32_t uid)
{
	if (!op->has_reaped) {
		op->has_reaped = true;
		return space_reap(op) < 0 ? op->error : -ERESTART;
	}
	log_line("the local files of uid %" PRIu32
	         " under %s fill that user's part of the cache; remove some, or raise cache.size",
	         uid, op->cache->path);
	return -ENOSPC;
}

int space_await(struct op *op, uint64_t ino, uint64_t size)
{
	struct cache *cache = op->cache;
	const struct inode *inode = inode_get(cache, ino);
	uint64_t ended = cache->queues->runs_ended;

	if (inode->flags & INODE_LOCAL && !space_local_fits(cache, inode->uid, size))
		return refuse_local(op, inode->uid);
	if (may_write(op, inode, size))
		return 0;
	if (cache->space.is_reclaiming)
		return op_wait(op, PAUSE);
	if (op->made_room != ended + 1 && !has_failed_over(cache) && !space_has_room(cache, size)) {
		op->made_room = ended + 1;
		int r = space_reap(op);

		r = r < 0 ? r : space_reclaim(op);
		return r < 0 ? r : -ERESTART;
	}
	queue_hurry(cache);
	for (int64_t until = monotonic_now() + PAUSE; !has_failed_over(cache) && !queue_is_empty(cache) &&
	                                              ended == cache->queues->runs_ended &&
	                                              (queue_hurry(cache) || monotonic_now() < until);)
		op_wait(op, PAUSE);
	inode = inode_get(cache, ino);
	if (!inode || !(inode->flags & INODE_DIRTY) || may_write(op, inode, size) ||
	    (ended != cache->queues->runs_ended && !queue_is_stuck(cache) && !has_failed_over(cache)))
		return -ERESTART;
	return inode->flags & INODE_LOCAL || !inode->nlink ? -ENOSPC : queue_settle_inode(op, ino);
}

static void reap(struct cache *cache, struct inode *inode)
{
	struct scan scan;

	if (is_folder(inode))
		SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = inode->ino), false)
			name_put(cache, inode->ino, scan.name, &(struct name_row){0});
	else
		content_drop(cache, inode);
	xattrs_drop(cache, inode, false);
	inode_delete(cache, inode);
}

int space_reap(struct op *op)
{
	struct cache *cache = op->cache;
	struct scan scan;
	unsigned count = 0;
	int r = op_commit(op);

	SCAN_FOREACH (scan, cache->index, KEY(ORPHAN), true) {
		struct inode *inode = live_find(cache, scan.key.a) ? NULL : inode_get(cache, scan.key.a);

		if (inode && !inode->names && !inode->share_links && !inode->pending && !inode->busy &&
		    !queue_in_flight(cache, inode->ino))
			reap(cache, inode);
		if (r < 0 || (++count % ROWS_AT_ONCE == 0 && (r = op_yield(op)) < 0))
			break;
	}
	return op_commit(op);
}

bool space_is_worth_reclaiming(struct cache *cache)
{
	uint64_t used = store_used(cache->store);

	return cache->space.garbage >= MAX(cache->space.segment_size, used / 4) ||
	       (used > high_mark(cache) && (used > cache->space.irreducible || cache->space.garbage));
}

static bool is_needed(struct cache *cache, const struct inode *inode)
{
	/* A queued link is published as a copy if another queue has taken its source away. */
	return inode->flags & INODE_DIRTY ||
	       (inode->flags & INODE_CACHED &&
	        (inode->flags & INODE_SHARED || (!inode->names && live_find(cache, inode->ino))));
}

struct summary {
	struct map held, needed, bulk; /* segment to bytes */
	struct map doomed;
};

typedef int extent_visitor(struct op *op, struct inode *inode, const struct extent *extent, struct summary *summary);

/* No new row points into a segment that store_list() has given, so other calls may run between the rows. */
static int each_extent(struct op *op, extent_visitor *visit, struct summary *summary)
{
	struct extent extent;
	struct scan scan;
	unsigned count = 0;
	int r = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(EXTENT), true) {
		scan_copy(&scan, &extent, sizeof(extent));
		struct inode *inode = inode_get(op->cache, scan.key.a);

		r = inode ? visit(op, inode, &extent, summary) : 0;
		if (r > 0 || (r == 0 && ++count % ROWS_AT_ONCE == 0))
			r = op_yield(op);
		if (r < 0)
			break;
	}
	return r < 0 ? r : op_commit(op);
}

static int count_extent(struct op *op, struct inode *inode, const struct extent *extent, struct summary *summary)
{
	uint32_t segment = extent->piece.segment;

	map_set(&summary->held, segment, map_get(&summary->held, segment) + extent->size);
	if (inode->flags & INODE_BULK)
		map_set(&summary->bulk, segment, map_get(&summary->bulk, segment) + extent->size);
	if (is_needed(op->cache, inode))
		map_set(&summary->needed, segment, map_get(&summary->needed, segment) + extent->size);
	return 0;
}

/* Returns 1 after I/O. */
static int vacate_extent(struct op *op, struct inode *inode, const struct extent *extent, struct summary *summary)
{
	if (!map_get(&summary->doomed, extent->piece.segment))
		return 0;
	if (!is_needed(op->cache, inode)) {
		content_evict(op->cache, inode, extent->start, extent->start + extent->size);
		return 0;
	}
	auto_free char *bytes = xrealloc(NULL, extent->size);
	int r = store_read(op->cache->store, extent, bytes);

	/* Damage stays where it is, and is reported to whoever reads it. */
	if (r == -EBADMSG)
		map_remove(&summary->doomed, extent->piece.segment);
	else if (r >= 0)
		r = content_add_bytes(op->cache, inode, bytes, extent->size, extent->start);
	return r < 0 && r != -EBADMSG ? r : 1;
}

enum worth {
	WORTH_NOTHING,
	WORTH_LITTLE, /* a few large reads bring it back */
	WORTH_MOST,
};

static enum worth worth_of(const struct summary *summary, uint32_t segment)
{
	uint64_t held = map_get(&summary->held, segment);

	return !held ? WORTH_NOTHING : map_get(&summary->bulk, segment) > held / 2 ? WORTH_LITTLE : WORTH_MOST;
}

/* Returns whether any of the chosen segments has to be vacated. */
static bool choose(struct cache *cache, const segment_list *segments, struct summary *summary, bool is_full)
{
	uint64_t used = store_used(cache->store);
	bool holds_any = false;

	for (enum worth worth = WORTH_NOTHING; worth <= WORTH_MOST; worth++) {
		VEC_FOREACH (segment, *segments) {
			uint64_t needed = map_get(&summary->needed, segment->number);
			bool empty = worth == WORTH_NOTHING;

			if (worth_of(summary, segment->number) != worth ||
			    (!empty && (!is_full || used <= low_mark(cache) || needed > segment->size / 4 * 3)))
				continue;
			map_set(&summary->doomed, segment->number, true);
			used -= MIN(segment->size - needed, used);
			holds_any |= !empty;
		}
	}
	return holds_any;
}

int space_reclaim(struct op *op)
{
	struct cache *cache = op->cache;
	uint64_t used = store_used(cache->store);
	bool is_full = used > high_mark(cache) || op->made_room;
	segment_list segments = {0};
	struct summary summary = {0};

	if (cache->space.is_reclaiming)
		return 0;
	cache->space.is_reclaiming = true;
	store_list(cache->store, op->made_room, &segments);
	int r = each_extent(op, count_extent, &summary);

	if (r >= 0 && choose(cache, &segments, &summary, is_full))
		r = each_extent(op, vacate_extent, &summary);
	/* A replay of the journal checks the pieces that it names, so it must name none of these. */
	if (r >= 0 && summary.doomed.count && (r = op_sync(op)) >= 0)
		r = op_checkpoint(op);
	op_step_out(op);
	MAP_FOREACH (slot, summary.doomed)
		if (r >= 0)
			store_remove(cache->store, slot->key);
	op_return(op);
	cache->space.garbage = 0;
	/* Readers may have refilled the store meanwhile, so only a round that frees nothing shows a limit. */
	cache->space.irreducible = r >= 0 && summary.doomed.count ? 0 : used;
	cache->space.is_reclaiming = false;
	cache_wake(cache);
	map_clear(&summary.held);
	map_clear(&summary.needed);
	map_clear(&summary.bulk);
	map_clear(&summary.doomed);
	free(segments.items);
	return r;
}
