/* The set of queues, and the row of totals that each has. */
#include <string.h>

#include "cache/queue/internal.h"

struct queues *queues_new(void)
{
	struct queues *queues = xcalloc(1, sizeof(*queues));

	pthread_cond_init(&queues->cut_due, NULL);
	return queues;
}

struct queue *queue_will_change(struct cache *cache, struct queue *queue)
{
	if (!queue->is_unsaved)
		VEC_PUSH(cache->queues->unsaved, queue);
	queue->is_unsaved = true;
	return queue;
}

struct queue *queue_by_id(struct cache *cache, uint32_t id)
{
	struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->id == id)
			break;
	return queue;
}

struct queue *queue_find(struct cache *cache, uint32_t uid, enum queue_kind kind, uint64_t folder)
{
	struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->uid == uid && queue->kind == kind && queue->folder == folder)
			break;
	return queue;
}

static struct queue *queue_new(struct cache *cache, uint32_t id)
{
	struct queue *queue = xcalloc(1, sizeof(*queue));

	queue->cache = cache;
	queue->id = id;
	queue->lease.top = -1;
	queue->lease.valid_until = INT64_MAX;
	pthread_cond_init(&queue->lease.due, NULL);
	LIST_INSERT_HEAD(&cache->queues->all, queue, link);
	return queue;
}

struct queue *queue_get(struct cache *cache, uint32_t uid, enum queue_kind kind, uint64_t folder)
{
	struct queue *queue = queue_find(cache, uid, kind, folder);
	uint64_t own_bits = ((uint64_t)1 << ORIGIN_QUEUE_BITS) - 1;

	if (queue)
		return queue;
	do
		cache->queues->last_id++;
	while (cache->queues->last_id == SEVERAL_QUEUES || queue_by_id(cache, cache->queues->last_id));
	queue = queue_new(cache, cache->queues->last_id);
	queue->uid = uid;
	queue->kind = kind;
	queue->folder = folder;
	if (kind == QUEUE_TREE)
		queue->origin = cache->id ^ (random_id() % own_bits + 1);
	pthread_cond_signal(&cache->queues->cut_due);
	return queue;
}

struct queue *queue_of(struct cache *cache, const struct inode *inode)
{
	return inode && inode->pending ? queue_by_id(cache, inode->pending_queue) : NULL;
}

enum queue_kind queue_kind(const struct queue *queue)
{
	return queue->kind;
}

bool queue_is_of(const struct queue *queue, uint32_t uid)
{
	return queue && (uid == ALL_USERS || queue->uid == uid);
}

bool queue_id_is_of(struct cache *cache, uint32_t id, uint32_t uid)
{
	return queue_is_of(queue_by_id(cache, id), uid);
}

bool queue_is_disposable(struct cache *cache, uint32_t id)
{
	const struct queue *queue = queue_by_id(cache, id);

	return queue && queue->kind == QUEUE_CACHE;
}

uint64_t queue_origin(const struct cache *cache, const struct queue *queue)
{
	return queue->origin ? queue->origin : cache->id;
}

void queues_write_back(struct cache *cache)
{
	while (cache->queues->unsaved.count) {
		struct queue *q = cache->queues->unsaved.items[--cache->queues->unsaved.count];
		struct queue_row totals = {.entries = q->entries,
		                           .withdrawals = q->withdrawals,
		                           .files = q->files,
		                           .bytes = q->bytes,
		                           .last_seq = q->last_seq,
		                           .uid = (uint64_t)q->uid + 1,
		                           .folder = q->folder,
		                           .origin = q->origin,
		                           .last_leased = q->last_leased,
		                           .kind = q->kind,
		                           .lease_cred = q->lease.cred ? q->lease.cred->id + 1 : 0};

		index_put(cache->index, KEY(TOTALS, .a = q->id), &totals, sizeof(totals));
		q->is_unsaved = false;
	}
}

void queues_recount(struct cache *cache)
{
	struct queue_row totals;
	struct queue *queue;
	struct scan scan;

	LIST_FOREACH (queue, &cache->queues->all, link)
		queue->entries = queue->withdrawals = queue->files = queue->bytes = queue->first_seq = 0;
	SCAN_FOREACH (scan, cache->index, KEY(TOTALS), true) {
		scan_copy(&scan, &totals, sizeof(totals));
		queue = queue_by_id(cache, scan.key.a);
		if (!queue) {
			queue = queue_new(cache, scan.key.a);
			queue->uid = totals.uid ? totals.uid - 1 : scan.key.a;
			queue->kind = totals.kind;
			queue->folder = totals.folder;
			queue->origin = totals.origin;
			queue->lease.cred = totals.lease_cred ? cred_by_id(cache, totals.lease_cred - 1) : NULL;
		}
		queue->entries = totals.entries;
		queue->withdrawals = totals.withdrawals;
		queue->files = totals.files;
		queue->bytes = totals.bytes;
		queue->last_seq = totals.last_seq;
		queue->last_leased = totals.last_leased;
	}
}

bool queue_has_runs(struct cache *cache, const struct queue *queue)
{
	const struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue)
			return true;
	return false;
}

static void queue_free(struct queue *queue)
{
	LIST_REMOVE(queue, link);
	closep(&queue->lease.top);
	free(queue->culprit);
	free(queue->trashed.name);
	free(queue);
}

static bool is_spent(struct cache *cache, const struct queue *queue)
{
	const struct lease *lease = &queue->lease;

	return !queue->entries && !queue->files && !queue->pins && !queue->is_unsaved && !queue->doom &&
	       !lease->state && !lease->has_keeper && cache_now(cache) >= lease->resume_at &&
	       (!lease->failed_writer || process_has_ended(lease->failed_writer)) && !queue_has_runs(cache, queue);
}

void queues_expire(struct cache *cache)
{
	for (struct queue *queue = LIST_FIRST(&cache->queues->all), *next; queue; queue = next) {
		next = LIST_NEXT(queue, link);
		if (is_spent(cache, queue)) {
			index_delete(cache->index, KEY(TOTALS, .a = queue->id));
			queue_free(queue);
		}
	}
}

void queues_free(struct cache *cache)
{
	while (!LIST_EMPTY(&cache->queues->all))
		queue_free(LIST_FIRST(&cache->queues->all));
	free(cache->queues->unsaved.items);
	map_clear(&cache->queues->shipping_errors);
	free(cache->queues);
}

void queues_list(struct cache *cache, uint32_t uid, number_list *ret_ids)
{
	const struct queue *queue;

	*ret_ids = (number_list){0};
	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->entries && queue_is_of(queue, uid))
			VEC_PUSH(*ret_ids, queue->id);
}

int queue_refusal(const struct queue *queue)
{
	if (!queue || queue->doom)
		return 0;
	if (queue->is_discarding)
		return -EBUSY;
	/* Any other error is an outage, which absorbing is there to ride out. */
	switch (-queue->error) {
	case ENOSPC:
	case EDQUOT:
	case EACCES:
	case EPERM:
	case EROFS:
	case EFBIG:
		return queue->error;
	default:
		return 0;
	}
}

bool queue_is_doomed(const struct queue *queue)
{
	return queue && queue->doom;
}

uint64_t queue_last_seq(const struct queue *queue)
{
	return queue && queue->entries ? queue->last_seq : 0;
}

bool queue_has_user(struct cache *cache, uint32_t uid)
{
	const struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->entries && queue_is_of(queue, uid))
			return true;
	return false;
}

bool queue_is_empty(struct cache *cache)
{
	return !queue_has_user(cache, ALL_USERS);
}

bool queue_has_batches(struct cache *cache)
{
	return !LIST_EMPTY(&cache->queues->runs);
}

bool queue_is_stuck(struct cache *cache)
{
	const struct queue *queue;

	LIST_FOREACH (queue, &cache->queues->all, link)
		if (queue->error)
			return true;
	return false;
}
