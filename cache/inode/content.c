#include "cache/inode/content.h"

#include <string.h>

static uint64_t end_of(const struct extent *extent)
{
	return extent->start + extent->size;
}

static struct extent cut(struct extent extent, uint64_t start, uint64_t end)
{
	start = MAX(start, extent.start);
	extent.size = MIN(end, end_of(&extent)) - start;
	extent.skip += start - extent.start;
	extent.start = start;
	return extent;
}

static void put(struct cache *cache, uint64_t ino, struct extent extent)
{
	index_put(cache->index, KEY(EXTENT, .a = ino, .b = end_of(&extent)), &extent, sizeof(extent));
}

static bool next_before(struct cache *cache, struct scan *scan, uint64_t end, struct extent *ret_extent)
{
	if (!index_next(cache->index, scan))
		return false;
	scan_copy(scan, ret_extent, sizeof(*ret_extent));
	return ret_extent->start < end;
}

void content_find(struct cache *cache, uint64_t ino, uint64_t start, uint64_t end, extent_list *extents)
{
	struct scan scan;
	struct extent extent;

	for (index_scan(&scan, KEY(EXTENT, .a = ino, .b = start + 1), false); next_before(cache, &scan, end, &extent);)
		VEC_PUSH(*extents, cut(extent, start, end));
}

void content_clear(struct cache *cache, struct inode *inode, uint64_t start, uint64_t end)
{
	uint64_t ino = inode->ino, freed = 0;
	struct scan scan;
	struct extent extent;

	for (index_scan(&scan, KEY(EXTENT, .a = ino, .b = start + 1), false);
	     next_before(cache, &scan, end, &extent);) {
		if (end_of(&extent) > end)
			put(cache, ino, cut(extent, end, UINT64_MAX));
		else
			index_delete(cache->index, &scan.key);
		if (extent.start < start)
			put(cache, ino, cut(extent, 0, start));
		freed += cut(extent, start, end).size;
	}
	read_sets_note_inode(cache, ino);
	cache->space.garbage += freed;
	inode->stored -= MIN(freed, inode->stored);
}

void content_add(struct cache *cache, struct inode *inode, const extent_list *extents)
{
	VEC_FOREACH (extent, *extents) {
		index_require(cache->index, &extent->piece);
		put(cache, inode->ino, *extent);
		inode->stored += extent->size;
	}
}

uint64_t content_seek(struct cache *cache, const struct inode *inode, uint64_t start, bool for_hole)
{
	struct scan scan;
	struct extent extent;

	for (index_scan(&scan, KEY(EXTENT, .a = inode->ino, .b = start + 1), false);
	     next_before(cache, &scan, inode->size, &extent); start = end_of(&extent)) {
		if (!for_hole)
			return MAX(start, extent.start);
		if (extent.start > start)
			break;
	}
	return for_hole ? MIN(start, inode->size) : inode->size;
}

int content_add_bytes(struct cache *cache, struct inode *inode, const void *data, size_t size, uint64_t start)
{
	extent_list extents = {0};
	int r = store_append(cache->store, TIER_MAIN, data, size, start, &extents);

	if (r >= 0 && inode->stored)
		content_clear(cache, inode, start, start + size);
	content_add(cache, inode, &extents);
	store_unpin(cache->store, extents.items, extents.count);
	free(extents.items);
	return r;
}

void content_drop(struct cache *cache, struct inode *inode)
{
	content_clear(cache, inode, 0, UINT64_MAX);
	inode->stored = 0;
	inode->flags &= ~(INODE_CACHED | INODE_PARTIAL);
}

uint64_t content_first_gap(struct cache *cache, const struct inode *inode, uint64_t start, uint64_t end)
{
	struct scan scan;
	struct extent extent;

	if (has_content(inode) || !has_copy(inode))
		return has_content(inode) ? end : start;
	for (index_scan(&scan, KEY(EXTENT, .a = inode->ino, .b = start + 1), false);
	     start < end && next_before(cache, &scan, start + 1, &extent);)
		start = end_of(&extent);
	return MIN(start, end);
}

void content_fill(struct cache *cache, struct inode *inode, const struct extent *extents, size_t count)
{
	for (size_t i = 0; i < count && !has_content(inode); i++) {
		const struct extent *extent = &extents[i];
		if (inode->stored)
			content_clear(cache, inode, extent->start, end_of(extent));
		content_add(cache, inode, &(extent_list){(struct extent *)extent, 1, 1});
		inode->flags |= INODE_PARTIAL;
	}
	if (!has_content(inode) && inode->stored == inode->size)
		inode->flags = (inode->flags & ~INODE_PARTIAL) | (inode->nlink ? INODE_CACHED : INODE_DIRTY);
}

bool content_can_be_kept(struct cache *cache, const struct inode *inode)
{
	const struct live *live = live_find(cache, inode->ino);

	return !live || (!live->backing && !(live->written && live->written >= inode->checked));
}

void content_evict(struct cache *cache, struct inode *inode, uint64_t start, uint64_t end)
{
	if (!S_ISREG(inode->mode)) {
		content_drop(cache, inode);
		return;
	}
	content_clear(cache, inode, start, end);
	inode->flags = (inode->flags & ~(INODE_CACHED | INODE_PARTIAL)) | (inode->stored ? INODE_PARTIAL : 0);
}

static int pin_range(struct cache *cache, uint64_t ino, uint64_t start, uint64_t size, extent_list *extents)
{
	const struct inode *inode = inode_get(cache, ino);

	content_find(cache, ino, start, start + size, extents);
	store_pin(cache->store, extents->items, extents->count);
	/* A row that has been lost must not read as a hole. */
	return inode && inode->stored >= inode->size && extents_size(extents->items, extents->count) != size ? -EBADMSG
	                                                                                                     : 0;
}

int content_lend(struct op *op, uint64_t ino, uint64_t start, uint64_t size, extent_list *ret_extents)
{
	auto_free char *bytes = xrealloc(NULL, MIN(size, PIECE_MAX));
	int r = pin_range(op->cache, ino, start, size, ret_extents);

	op_step_out(op);
	VEC_FOREACH (extent, *ret_extents)
		if (r >= 0)
			r = store_read(op->cache->store, extent, bytes);
	op_return(op);
	return r;
}

int content_read(struct op *op, uint64_t ino, void *buffer, size_t size, uint64_t start)
{
	struct store *store = op->cache->store;
	extent_list extents = {0};
	size_t done = 0;
	int r = pin_range(op->cache, ino, start, size, &extents);

	op_step_out(op);
	VEC_FOREACH (extent, extents) {
		memset((char *)buffer + done, 0, extent->start - start - done);
		if (r >= 0)
			r = store_read(store, extent, (char *)buffer + (extent->start - start));
		done = end_of(extent) - start;
	}
	memset((char *)buffer + done, 0, size - done);
	store_unpin(store, extents.items, extents.count);
	free(extents.items);
	op_return(op);
	return op->error ? op->error : r;
}

void content_changed(struct inode *inode, const struct cred *cred)
{
	if (cred->uid)
		drop_privileges(inode);
	inode->mtime = inode->ctime = wall_now();
	inode->data_change = ++inode->change;
}

void content_resize(struct cache *cache, struct inode *inode, uint64_t size)
{
	if (size < inode->size)
		content_clear(cache, inode, size, UINT64_MAX);
	inode->size = size;
}

void drop_privileges(struct inode *inode)
{
	inode->mode &= ~(S_ISUID | (inode->mode & S_IXGRP ? S_ISGID : 0));
}

int content_damaged(struct op *op, uint64_t ino)
{
	struct inode *inode = inode_get(op->cache, ino);

	if (inode && inode->flags & INODE_DIRTY) {
		auto_free char *path = inode_path(op->cache, ino, NULL);

		log_line("the queued content of %s/%s is damaged on the cache disk; remove the file or write it again",
		         op->cache->path, path);
		return -EIO;
	}
	if (inode)
		content_drop(op->cache, inode);
	return -ERESTART;
}
