/* The threads that run chores, oldest first. They start when needed and end when idle. */
#include <string.h>

#include "cache/ahead/internal.h"

#define THREAD_LIMIT 24
#define IDLE_LIMIT (5 * SECOND)

struct ahead *ahead_new(void)
{
	struct ahead *ahead = xcalloc(1, sizeof(*ahead));
	pthread_condattr_t monotonic;

	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&ahead->work, &monotonic);
	return ahead;
}

static bool await_chore(struct cache *cache, struct chore *ret_chore)
{
	struct ahead *ahead = cache->ahead;
	int64_t end = monotonic_now() + IDLE_LIMIT;

	pthread_mutex_lock(&cache->lock);
	ahead->idle++;
	while (!ahead->chores.count && !cache->stopping && monotonic_now() < end)
		pthread_cond_timedwait(&ahead->work, &cache->lock, &(struct timespec){end / SECOND, end % SECOND});
	ahead->idle--;
	bool found = ahead->chores.count;

	if (found)
		*ret_chore = ahead->chores.items[ahead->next_chore++];
	if (ahead->next_chore * 2 >= ahead->chores.count && found) {
		ahead->chores.count -= ahead->next_chore;
		memmove(ahead->chores.items, ahead->chores.items + ahead->next_chore,
		        ahead->chores.count * sizeof(*ret_chore));
		ahead->next_chore = 0;
	}
	if (!found) {
		ahead->threads--;
		cache_wake(cache);
	}
	pthread_mutex_unlock(&cache->lock);
	return found;
}

static void *work(void *argument)
{
	struct cache *cache = argument;
	struct chore chore;
	struct op op;

	while (await_chore(cache, &chore)) {
		op_begin(&op, cache, &(struct caller){.cred = chore.cred});
		op.errands = UINT_MAX;
		chore.run(&op, &chore);
		op_end(&op, 0);
	}
	return NULL;
}

void ahead_run(struct cache *cache, struct chore chore)
{
	struct ahead *ahead = cache->ahead;
	pthread_t thread;

	VEC_PUSH(ahead->chores, chore);
	if (ahead->chores.count - ahead->next_chore > ahead->idle && ahead->threads < THREAD_LIMIT &&
	    !pthread_create(&thread, NULL, work, cache)) {
		pthread_detach(thread);
		ahead->threads++;
	}
	pthread_cond_signal(&ahead->work);
}

void ahead_free(struct cache *cache)
{
	struct ahead *ahead = cache->ahead;

	pthread_mutex_lock(&cache->lock);
	pthread_cond_broadcast(&ahead->work);
	while (ahead->threads)
		pthread_cond_wait(&cache->changed, &cache->lock);
	pthread_mutex_unlock(&cache->lock);
	MAP_FOREACH (slot, ahead->trees)
		tree_free((struct tree *)slot->value);
	MAP_FOREACH (slot, ahead->catalogs) {
		map_clear(&((struct catalog *)slot->value)->trees);
		free((void *)slot->value);
	}
	map_clear(&ahead->trees);
	map_clear(&ahead->watched);
	map_clear(&ahead->catalogs);
	free(ahead->chores.items);
	free(ahead);
}
