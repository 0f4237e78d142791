#include "cache/admin/evict.h"

#include "cache/admin/housekeeping.h"
#include "cache/inode/failover.h"
#include "cache/queue/queue.h"
#include "cache/queue/space.h"
#include "cache/vfs/tree/list.h"

#define ROWS_AT_ONCE 1024
/* A round evicts one live inode in so many, picked by number: the map needs its keys to stay evenly spread. */
#define STRIDE 4
#define PAUSE_WHEN_FULL (30 * SECOND)

static int evict_lives(struct op *op)
{
	struct cache *cache = op->cache;
	uint64_t turn = random_id() % STRIDE;
	number_list inos = {0};
	unsigned count = 0;

	MAP_FOREACH (slot, cache->lives)
		if (slot->key % STRIDE == turn)
			VEC_PUSH(inos, slot->key);
	VEC_FOREACH (ino, inos) {
		const struct inode *inode = inode_get(cache, *ino);

		/* Evicting a folder would detach what is mounted beneath it. */
		if (inode && !is_folder(inode) && !is_open(cache, *ino))
			cache->hooks.invalidate_name(cache->hooks.context, inode->parent, inode->name, true);
		if (++count % ROWS_AT_ONCE == 0 && op_yield(op) < 0)
			break;
	}
	free(inos.items);
	return op->error;
}

static bool has_names(struct cache *cache, uint64_t folder)
{
	struct scan scan;

	index_scan(&scan, KEY(NAME, .a = folder), false);
	return index_next(cache->index, &scan);
}

static bool can_go(struct cache *cache, const struct name_row *name, uint32_t spared)
{
	const struct inode *inode = inode_get(cache, name->local_ino);

	if (name->pending || name->flags & NAME_LOCAL || !inode)
		return !name->pending && !(name->flags & NAME_LOCAL);
	if (inode->flags & (spared | INODE_DIRTY | INODE_UNPUBLISHED) || inode->pending || inode->busy || inode->kept ||
	    live_find(cache, inode->ino) || queue_in_flight(cache, inode->ino))
		return false;
	return !is_folder(inode) || (inode->ino > cache->inherited && !has_names(cache, inode->ino));
}

/* Forgets names, those of the oldest folders first, until the index is no larger than `goal`. */
static int evict_rows(struct op *op, uint64_t goal, uint32_t spared)
{
	struct cache *cache = op->cache;
	uint64_t unread = 0;
	unsigned count = 0;
	struct scan scan;
	struct name_row name;

	SCAN_FOREACH (scan, cache->index, KEY(NAME), true) {
		scan_copy(&scan, &name, sizeof(name));
		struct inode *folder = inode_get(cache, scan.key.a);

		if (folder && unread != folder->ino && !folder_is_being_read(cache, folder->ino))
			unread = folder->ino;
		if (folder && unread == folder->ino && !folder->busy && !(folder->flags & INODE_UNPUBLISHED) &&
		    can_go(cache, &name, spared)) {
			name_put(cache, folder->ino, scan.name, &(struct name_row){0});
			folder->flags &= ~INODE_COMPLETE;
			folder->listed = 0;
		}
		if (++count % ROWS_AT_ONCE)
			continue;
		unread = 0;
		if (space_reap(op) < 0 || op_yield(op) < 0 || index_size(cache->index) <= goal || cache->stopping)
			break;
	}
	return space_reap(op);
}

int evict_metadata(struct op *op)
{
	struct cache *cache = op->cache;
	uint64_t limit = (has_failed_over(cache) ? cache->config->memory : cache->space.size) / 4, goal = limit / 4 * 3;
	int r = 0;

	if (cache->hooks.invalidate_name && lives_are_too_many(cache))
		r = evict_lives(op);
	if (r < 0 || index_size(cache->index) <= limit || cache_now(cache) < cache->housekeeper->next_eviction)
		return r;
	r = evict_rows(op, goal, INODE_MADE_HERE);
	if (r >= 0 && index_size(cache->index) > limit)
		r = evict_rows(op, goal, 0);
	if (index_size(cache->index) > limit)
		cache->housekeeper->next_eviction = cache_now(cache) + PAUSE_WHEN_FULL;
	return r;
}
