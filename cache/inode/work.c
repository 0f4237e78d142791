#include "cache/inode/work.h"

#define THREAD_LIMIT 24
#define IDLE_LIMIT (5 * SECOND)

struct item {
	TAILQ_ENTRY(item) link;
	struct work work;
};

struct work_queue {
	pthread_cond_t added;
	TAILQ_HEAD(, item) items;
	size_t count;
	unsigned threads, idle;
};

struct work_queue *work_queue_new(void)
{
	struct work_queue *queue = xcalloc(1, sizeof(*queue));

	pthread_cond_init(&queue->added, NULL);
	TAILQ_INIT(&queue->items);
	return queue;
}

static bool await_work(struct cache *cache, struct work *ret_work)
{
	struct work_queue *queue = cache->work;
	int64_t end = monotonic_now() + IDLE_LIMIT;

	cache_lock(cache);
	queue->idle++;
	while (!queue->count && !cache->stopping && monotonic_now() < end)
		cond_wait(&queue->added, &cache->lock, MAX(end - monotonic_now(), 0));
	queue->idle--;
	auto_free struct item *item = TAILQ_FIRST(&queue->items);

	if (item) {
		*ret_work = item->work;
		TAILQ_REMOVE(&queue->items, item, link);
		queue->count--;
	} else {
		queue->threads--;
		cache_wake(cache);
	}
	cache_unlock(cache);
	return item;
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

static void add(struct cache *cache, struct work work, bool is_first)
{
	struct work_queue *queue = cache->work;
	struct item *item = xcalloc(1, sizeof(*item));
	pthread_t thread;

	item->work = work;
	if (is_first)
		TAILQ_INSERT_HEAD(&queue->items, item, link);
	else
		TAILQ_INSERT_TAIL(&queue->items, item, link);
	if (++queue->count > queue->idle && queue->threads < THREAD_LIMIT &&
	    !pthread_create(&thread, NULL, serve, cache)) {
		pthread_detach(thread);
		queue->threads++;
	}
	pthread_cond_signal(&queue->added);
}

void work_add(struct cache *cache, struct work work)
{
	add(cache, work, false);
}

void work_add_first(struct cache *cache, struct work work)
{
	add(cache, work, true);
}

void work_queue_free(struct cache *cache)
{
	struct work_queue *queue = cache->work;

	cache_lock(cache);
	pthread_cond_broadcast(&queue->added);
	while (queue->threads)
		pthread_cond_wait(&cache->changed, &cache->lock);
	cache_unlock(cache);
	free(queue);
}

size_t work_backlog(const struct cache *cache)
{
	return cache->work->count;
}
