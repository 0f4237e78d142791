#include "cache/inode/live.h"

#include "cache/inode/anchor.h"

/* With its slot in the map, and the allocator's overhead. */
#define LIVE_COST (sizeof(struct live) + 64)

struct live *live_find(struct cache *cache, uint64_t ino)
{
	return (struct live *)map_get(&cache->lives, ino);
}

struct live *live_get(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	if (!live) {
		live = xcalloc(1, sizeof(*live));
		live->ino = ino;
		live->stale_pages = true;
		map_set(&cache->lives, ino, (uintptr_t)live);
	}
	return live;
}

void live_check(struct cache *cache, struct live *live)
{
	if (live->lookups || !LIST_EMPTY(&live->handles) || live->locks || live->ino == ROOT_INO)
		return;
	anchor_drop(cache, live->ino);
	map_remove(&cache->lives, live->ino);
	free(live->path);
	free(live);
}

bool is_open(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	return live && !LIST_EMPTY(&live->handles);
}

bool has_writers(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	return live && live->writers;
}

bool has_locks(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	return live && (live->locks || ilock_is_held(cache, ino, ILOCK_LOCKING));
}

bool lives_are_too_many(const struct cache *cache)
{
	return cache->lives.count * LIVE_COST > cache->config->memory / 4;
}

void lives_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->lives) {
		free(((struct live *)slot->value)->path);
		free((void *)slot->value);
	}
	map_clear(&cache->lives);
}
