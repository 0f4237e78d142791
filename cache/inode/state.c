#include "cache/inode/state.h"

void cache_lock(struct cache *cache)
{
	cache->contenders++;
	lock_take(&cache->lock, LOCK_CACHE);
	cache->contenders--;
	cache->turns++;
}

void cache_unlock(struct cache *cache)
{
	lock_release(&cache->lock, LOCK_CACHE);
}

uint64_t cache_next_number(struct cache *cache)
{
	cache->next_number++;
	index_put(cache->index, KEY(META, .name = "number"), &cache->next_number, sizeof(cache->next_number));
	return cache->next_number;
}

void cache_invalidate(struct cache *cache, uint64_t ino)
{
	if (cache->hooks.invalidate)
		cache->hooks.invalidate(cache->hooks.context, ino);
}

void cache_invalidate_name(struct cache *cache, uint64_t folder, const char *name)
{
	if (cache->hooks.invalidate_name && (live_find(cache, folder) || folder <= cache->inherited))
		cache->hooks.invalidate_name(cache->hooks.context, folder, name, false);
}

void cache_keep(struct cache *cache, uint64_t key, int fd)
{
	if (cache->hooks.keep)
		cache->hooks.keep(cache->hooks.context, key, fd);
}

void cache_wake(struct cache *cache)
{
	pthread_cond_broadcast(&cache->changed);
}

int cache_start_thread(struct cache *cache, void *(*run)(void *), void *argument)
{
	pthread_t thread;
	int r = -pthread_create(&thread, NULL, run, argument);

	if (r >= 0) {
		pthread_detach(thread);
		cache->running_threads++;
	}
	return r;
}

void cache_thread_ends(struct cache *cache)
{
	cache->running_threads--;
	cache_wake(cache);
}
