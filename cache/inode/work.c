#include "cache/inode/work.h"

#include <string.h>

#define THREAD_LIMIT 24
#define IDLE_LIMIT (5 * SECOND)

struct work_queue {
	pthread_cond_t added;
	VEC(struct work) items;
	size_t next;
	unsigned threads, idle;
};

struct work_queue *work_queue_new(void)
{
	struct work_queue *queue = xcalloc(1, sizeof(*queue));

	pthread_cond_init(&queue->added, NULL);
	return queue;
}

static bool await_work(struct cache *cache, struct work *ret_work)
{
	struct work_queue *queue = cache->work;
	int64_t end = monotonic_now() + IDLE_LIMIT;

	cache_lock(cache);
	queue->idle++;
	while (!queue->items.count && !cache->stopping && monotonic_now() < end)
		cond_wait(&queue->added, &cache->lock, MAX(end - monotonic_now(), 0));
	queue->idle--;
	bool found = queue->items.count;

	if (found)
		*ret_work = queue->items.items[queue->next++];
	if (queue->next * 2 >= queue->items.count && found) {
		queue->items.count -= queue->next;
		memmove(queue->items.items, queue->items.items + queue->next, queue->items.count * sizeof(*ret_work));
		queue->next = 0;
	}
	if (!found) {
		queue->threads--;
		cache_wake(cache);
	}
	cache_unlock(cache);
	return found;
}

static void *serve(void *argument)
{
	struct cache *cache = argument;
	struct work work;
	struct op op;

	while (await_work(cache, &work)) {
		op_begin(&op, cache, &(struct caller){.cred = work.cred});
		op.queries = UINT_MAX;
		work.run(&op, &work);
		op_end(&op, 0);
	}
	return NULL;
}

void work_add(struct cache *cache, struct work work)
{
	struct work_queue *queue = cache->work;
	pthread_t thread;

	VEC_PUSH(queue->items, work);
	if (queue->items.count - queue->next > queue->idle && queue->threads < THREAD_LIMIT &&
	    !pthread_create(&thread, NULL, serve, cache)) {
		pthread_detach(thread);
		queue->threads++;
	}
	pthread_cond_signal(&queue->added);
}

void work_queue_free(struct cache *cache)
{
	struct work_queue *queue = cache->work;

	cache_lock(cache);
	pthread_cond_broadcast(&queue->added);
	while (queue->threads)
		pthread_cond_wait(&cache->changed, &cache->lock);
	cache_unlock(cache);
	free(queue->items.items);
	free(queue);
}

size_t work_backlog(const struct cache *cache)
{
	return cache->work->items.count - cache->work->next;
}
