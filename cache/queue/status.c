/* Waiting for a queue, and telling users what became of it. */
#include "cache/inode/status.h"

#include "cache/queue/internal.h"
#include "cache/remote/watch.h"

#include <string.h>

#define QUEUED_SHOWN 20
#define ROWS_AT_ONCE 1024
#define NOTICE_LIMIT 1000
#define NOTICE_SECONDS (24 * (int64_t)3600)

static void drop_old_notices(struct cache *cache)
{
	uint64_t count;
	struct scan scan;

	index_get(cache->index, KEY(META, .name = "notices"), &count, sizeof(count));
	index_scan(&scan, KEY(NOTICE), true);
	if (count >= NOTICE_LIMIT && index_next(cache->index, &scan))
		index_delete(cache->index, &scan.key);
	else
		count++;
	index_put(cache->index, KEY(META, .name = "notices"), &count, sizeof(count));
}

void notice_add(struct cache *cache, uint32_t uid, uint64_t folder, const char *name, const char *cause)
{
	struct notice_row notice = {.uid = uid, .time = wall_now().tv_sec};
	auto_free char *path = inode_path(cache, folder, name);
	size_t size = sizeof(notice) + strlen(path) + strlen(cause) + 2;
	auto_free char *row = xrealloc(NULL, size);

	log_line("conflict at %s/%s: %s", cache->path, path, cause);
	stpcpy(stpcpy(mempcpy(row, &notice, sizeof(notice)), path) + 1, cause);
	drop_old_notices(cache);
	index_put(cache->index, KEY(NOTICE, .a = cache_next_number(cache)), row, size);
}

void problem_add(const struct cache *cache, problem_list *list, uint32_t uid, const char *path, const char *cause)
{
	VEC_PUSH(*list, (struct problem){uid, path_join(cache->path, path), xstrdup(cause)});
}

/* With `under`, takes only those that no flush has told, and marks them. */
static void list_notices(struct cache *cache, uint32_t uid, const char *under, problem_list *list)
{
	struct notice_row notice;
	struct scan scan;

	SCAN_FOREACH (scan, cache->index, KEY(NOTICE), true) {
		size_t size = scan.size;
		auto_free char *row = xcalloc(1, size + sizeof(notice) + 2);
		const char *path = row + sizeof(notice);

		scan_copy(&scan, row, size);
		memcpy(&notice, row, sizeof(notice));
		if ((uid != ALL_USERS && notice.uid != uid) ||
		    (under && (notice.told || !path_is_under(path, under))) ||
		    (notice.told && wall_now().tv_sec - notice.time > NOTICE_SECONDS))
			continue;
		problem_add(cache, list, notice.uid, path, path + strlen(path) + 1);
		if (under) {
			notice.told = true;
			memcpy(row, &notice, sizeof(notice));
			index_put(cache->index, &scan.key, row, size);
		}
	}
}

static void clear_problems(problem_list *list)
{
	VEC_FOREACH (problem, *list) {
		free(problem->path);
		free(problem->cause);
	}
	free(list->items);
}

struct usage *status_usage(struct status *status, uint32_t uid)
{
	VEC_FOREACH (usage, status->users)
		if (usage->uid == uid)
			return usage;
	VEC_PUSH(status->users, (struct usage){.uid = uid});
	return &status->users.items[status->users.count - 1];
}

void status_clear(struct status *status)
{
	clear_problems(&status->errors);
	clear_problems(&status->conflicts);
	clear_problems(&status->warnings);
	clear_problems(&status->leases);
	clear_problems(&status->waits);
	clear_problems(&status->frozen);
	clear_problems(&status->packs);
	clear_problems(&status->queued);
	free(status->users.items);
	*status = (struct status){0};
}

static void note_age(struct cache *cache, const struct entry *entry, struct status *status)
{
	status->age = MAX(status->age, cache_now(cache) - MAX(entry->time, cache->mounted));
}

static void add_errors(struct cache *cache, const struct queue *queue, struct status *status)
{
	if (queue->error && !queue->doom)
		problem_add(cache, &status->errors, queue->uid, queue->culprit,
		            queue->error == -EBADMSG ? "its content in the cache is damaged" : strerror(-queue->error));
}

static void add_totals(struct cache *cache, const struct queue *queue, struct status *status)
{
	struct entry_text text;
	struct entry first;
	const struct batch_run *run;

	status->pending_files += queue->files;
	status->pending_bytes += queue->bytes;
	if (entry_first(cache, queue, &first, &text))
		note_age(cache, &first, status);
	LIST_FOREACH (run, &cache->queues->runs, link) {
		status->shipped_batches +=
		        run->queue == queue && run->state != RUN_ENDED && run->row.shipping == SHIPPING_DONE;
		status->prepared_files += run->queue == queue ? run->begun : 0;
	}
}

static bool is_in_scope(struct op *op, struct map *known, uint64_t folder, uint64_t scope)
{
	enum {
		OUTSIDE = 1,
		INSIDE
	};

	if (folder && !map_get(known, folder)) {
		map_set(known, folder, inode_is_beneath(op->cache, folder, scope) ? INSIDE : OUTSIDE);
		op_commit(op);
	}
	return map_get(known, folder) == INSIDE;
}

static void add_path(struct cache *cache, uint32_t uid, const struct entry *entry, struct status *status)
{
	static const char *const kinds[] = {
	        [ENTRY_ADD] = "new", [ENTRY_DROP] = "removed", [ENTRY_MOVE] = "renamed", [ENTRY_CHANGE] = "changed"};
	const struct inode *inode = inode_get(cache, entry->ino);
	bool has_others = inode && !is_folder(inode) && inode->nlink > 1 && entry->kind != ENTRY_CHANGE;
	auto_free char *path = entry->kind == ENTRY_DROP ? inode_path(cache, entry->from_folder, entry->from_name)
	                       : has_others              ? inode_path(cache, entry->folder, entry->name)
	                                                 : inode_path(cache, entry->ino, NULL);

	problem_add(cache, &status->queued, uid, path, kinds[entry->kind]);
}

/* Lists the first paths that a queue has under a folder. With `counts` it reads on, and adds them all up. */
static void add_entries(struct op *op, uint32_t id, uint64_t folder, bool counts, struct status *status)
{
	uint32_t uid = queue_by_id(op->cache, id)->uid;
	auto_map struct map known = {0};
	auto_map struct map seen = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;
	unsigned rows = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = id), false) {
		if (!counts && status->queued.count >= QUEUED_SHOWN)
			break;
		entry_decode(&scan, &entry, &text);
		if (++rows % ROWS_AT_ONCE == 0)
			op_yield(op);
		if (map_get(&seen, entry.ino) ||
		    !(entry.ino == folder || is_in_scope(op, &known, entry.folder, folder) ||
		      (entry.kind != ENTRY_ADD && is_in_scope(op, &known, entry.from_folder, folder))))
			continue;
		const struct inode *inode = inode_get(op->cache, entry.ino);

		map_set(&seen, entry.ino, true);
		if (status->queued.count < QUEUED_SHOWN)
			add_path(op->cache, uid, &entry, status);
		if (counts && inode && inode->pending_queue == id) {
			status->pending_files++;
			status->pending_bytes += inode->charged;
			note_age(op->cache, &entry, status);
		}
	}
}

void queues_describe(struct op *op, uint64_t folder, uint32_t uid, struct status *status)
{
	struct cache *cache = op->cache;
	const struct queue *queue;
	number_list ids = {0};

	LIST_FOREACH (queue, &cache->queues->all, link) {
		if (!queue_is_of(queue, uid))
			continue;
		add_errors(cache, queue, status);
		if (queue->files) {
			status_usage(status, queue->uid)->pending_files += queue->files;
			status_usage(status, queue->uid)->pending_bytes += queue->bytes;
		}
		VEC_PUSH(ids, queue->id);
	}
	VEC_FOREACH (id, ids) {
		queue = queue_by_id(cache, *id);
		bool is_inside = queue && (folder == ROOT_INO || inode_is_beneath(cache, queue->folder, folder));

		if (is_inside)
			add_totals(cache, queue, status);
		if (queue && (is_inside || !queue->folder || inode_is_beneath(cache, folder, queue->folder)))
			add_entries(op, *id, folder, !is_inside, status);
	}
	free(ids.items);
	leases_describe(cache, uid, status);
	survey_describe(cache, uid, status);
	list_notices(cache, uid, NULL, &status->conflicts);
}

/* The queue's last entry that the flush must wait for, or 0. */
static uint64_t last_in_scope(struct op *op, const struct queue *queue, const struct flush *flush)
{
	auto_map struct map known = {0};
	auto_map struct map above = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;
	uint64_t last = 0;

	if (flush->folder == ROOT_INO && !flush->durable)
		return queue_has_reached(op->cache, queue, flush->ticket) ? 0 : flush->ticket;
	for (struct inode *inode = inode_get(op->cache, flush->folder); inode;
	     inode = inode_get(op->cache, inode->parent))
		map_set(&above, inode->ino, true);
	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = queue->id), false) {
		entry_decode(&scan, &entry, &text);
		if (entry.seq > flush->ticket)
			break;
		const struct batch_run *run = flush->durable ? batch_run_holding(op->cache, queue, entry.seq) : NULL;

		if (run && run->row.shipping == SHIPPING_DONE && !run->is_outdated)
			continue;
		const struct inode *file = entry.kind == ENTRY_CHANGE ? inode_get(op->cache, entry.ino) : NULL;
		/* A file with several links may have one in the folder. */
		bool linked = file && !is_folder(file) && file->nlink > 1;

		if (linked || map_get(&above, entry.ino) || is_in_scope(op, &known, entry.folder, flush->folder) ||
		    is_in_scope(op, &known, entry.from_folder, flush->folder))
			last = entry.seq;
	}
	return last;
}

/* After a flush the share holds nothing but what the mount shows, and so no lease (promise 2). */
static bool awaits_lease(struct cache *cache, struct queue *queue, const struct flush *flush)
{
	return queue->lease.state &&
	       (inode_is_beneath(cache, queue->folder, flush->folder) ||
	        inode_is_beneath(cache, flush->folder, queue->folder)) &&
	       lease_hurry(cache, queue);
}

/* Returns -ETIMEDOUT while anything that can still be published is left. */
static int look(struct op *op, const struct flush *flush, bool first, struct status *status)
{
	struct queue *queue;
	int r = 0;

	status_clear(status);
	LIST_FOREACH (queue, &op->cache->queues->all, link) {
		/* For a cache, the local disk is durable enough. */
		if (!queue_is_of(queue, flush->uid) || (flush->durable && queue->kind == QUEUE_CACHE))
			continue;
		uint64_t last = queue->entries ? last_in_scope(op, queue, flush) : 0;
		bool refused = queue->error && queue->failed_attempt > flush->ticket && !queue->doom &&
		               !(flush->durable && queue_is_shipping(op->cache, queue));

		if (!last && awaits_lease(op->cache, queue, flush))
			r = -ETIMEDOUT;
		if (!last)
			continue;
		if (flush->durable)
			queue->durable_seq = MAX(queue->durable_seq, last);
		else
			queue->urgent_seq = MAX(queue->urgent_seq, last);
		if (first) {
			queue->wanted_attempt = flush->ticket;
			queue->retry_at = queue->next_follower = 0;
			pthread_cond_signal(&op->cache->queues->cut_due);
		}
		add_totals(op->cache, queue, status);
		add_errors(op->cache, queue, status);
		r = refused && r != -ETIMEDOUT ? -EREMOTEIO : -ETIMEDOUT;
	}
	return r;
}

int cache_flush(struct cache *cache, struct flush *flush, int64_t timeout, struct status *ret_status)
{
	bool first = !flush->ticket;
	struct op op;
	int r;

	*ret_status = (struct status){0};
	op_begin(&op, cache, NULL);
	if (first)
		flush->ticket = ++cache->next_number;
	while ((r = op.error ? op.error : look(&op, flush, first, ret_status)) == -ETIMEDOUT) {
		int64_t left = op.start + timeout - cache_now(cache);
		uint64_t ended = cache->queues->runs_ended;

		if (left <= 0)
			break;
		for (; left > 0 && ended == cache->queues->runs_ended; left = op.start + timeout - cache_now(cache))
			op_wait(&op, left);
		first = false;
	}
	if (r != -ETIMEDOUT) {
		auto_free char *under = inode_path(cache, flush->folder, NULL);

		list_notices(cache, flush->uid, under, &ret_status->conflicts);
	}
	return op_end(&op, r);
}
