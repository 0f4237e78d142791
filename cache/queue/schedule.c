/* Decides when each queue's next batch is cut (promise 5). */
#include "cache/inode/failover.h"
#include "cache/queue/internal.h"

#include <string.h>

/* Each running batch has its own threads and buffers. Batches that a call waits for are not counted. */
#define ORDERED_RUN_LIMIT 4
/* Up to this many, a user who has no batch of the same kind running need not wait for a turn. */
#define FIRST_RUN_LIMIT 16
/* A tree's batch is cut when its installer has paused this long, and at this interval while it goes on. */
#define TREE_PAUSE (200 * MILLISECOND)
#define TREE_INTERVAL (3 * SECOND)
/* Publishing would slow the installer, so a shipped batch waits for a pause. But a reader may be waiting, unheard. */
#define TREE_PATIENCE (8 * SECOND)
/* Batches that are shipped and wait for their turn. Past the first few, only max_delay or a flush cuts another. */
#define EAGER_FOLLOWERS 2
#define FOLLOWER_LIMIT 256
#define MEMORY_PER_ENTRY 400

static bool is_quiet(const struct cache *cache, const struct queue *queue, int64_t now)
{
	if (queue->kind != QUEUE_TREE)
		return queue->is_hurried || now - queue->last_delaying >= cache->config->delay;
	return queue->is_hurried || now - queue->last_delaying >= TREE_PAUSE ||
	       process_has_ended(queue->lease.writer.pid);
}

static int64_t longest_delay(const struct cache *cache, const struct queue *queue)
{
	if (queue->kind != QUEUE_TREE)
		return cache->config->max_delay;
	return cache_now(cache) < queue->lease.read_until ? TREE_INTERVAL / 4 : TREE_INTERVAL;
}

bool batch_run_awaits_pause(const struct batch_run *run)
{
	const struct queue *queue = run->queue;
	int64_t now = cache_now(run->cache);

	return queue->kind == QUEUE_TREE && run->row.shipping == SHIPPING_DONE && run->state != RUN_ATTEMPTED &&
	       !run->waiters && !run->is_outdated && run->batch->seqs.items[0] > queue->urgent_seq && !queue->error &&
	       queue->bytes <= run->cache->space.size / 2 &&
	       now - run->cut_time < MIN(TREE_PATIENCE, run->cache->config->lease_timeout / 2) &&
	       now >= queue->lease.read_until && !is_quiet(run->cache, queue, now);
}

/* A tool's cache lets the user's trees go first: they may have links to its files, and readers wait for them. */
static bool gives_way(const struct cache *cache, const struct queue *queue, bool is_urgent)
{
	const struct queue *other;

	if (queue->kind != QUEUE_CACHE || !queue->folder)
		return false;
	LIST_FOREACH (other, &cache->queues->all, link)
		if (other->kind == QUEUE_TREE && other->uid == queue->uid && other->entries && !other->error &&
		    (!is_urgent || other->urgent_seq >= other->last_seq))
			return true;
	return false;
}

static bool is_due(struct cache *cache, const struct queue *queue, int64_t now)
{
	struct entry_text text;
	struct entry first;

	if (!entry_first(cache, queue, &first, &text))
		return false;
	bool is_urgent =
	        first.seq <= MAX(queue->urgent_seq, queue->durable_seq) || queue->synced_seq > queue->complete_seq;
	int64_t since = MAX(MAX(first.time, cache->born), queue->kind == QUEUE_TREE ? queue->last_cut : 0);

	return queue->error || queue->is_hurried || queue->bytes > cache->space.size / 2 ||
	       now - since >= longest_delay(cache, queue) ||
	       ((is_urgent || is_quiet(cache, queue, now)) && !gives_way(cache, queue, is_urgent));
}

static bool cut(struct op *op, struct queue *queue, void (*select)(struct op *, struct selection *),
                enum batch_run_kind kind)
{
	struct selection selection = {.queue = queue};

	if (kind == RUN_ORDERED)
		selection_begin(op, &selection);
	select(op, &selection);
	bool started = selection.seqs.count && batch_run_cut(op, &selection, kind);

	if (!started && selection_is_stale(&selection)) {
		queue->was_disturbed = true;
	} else if (!started && selection.seqs.count) {
		queue->retry_at = cache_now(op->cache) + (queue->crossed ? 0 : CROSSED_PAUSE);
	} else if (!started && selection.is_complete) {
		/* Readers do not wait for a file that is still open, or for a record whose package is not there yet. */
		queue->complete_seq = selection.last_seq;
		queue->lease.done = MAX(queue->lease.done, selection.beat);
		cache_wake(op->cache);
	}
	selection_end(op, &selection);
	return started;
}

/* A queue's batches that have not ended. */
struct summary {
	struct batch_run *last;
	struct batch_run *ready;         /* the next that can run */
	unsigned count, ordered_running; /* the second is of all queues */
	uint64_t entries, through_seq;
	bool is_publishing, all_shipped;
	bool has_turn;   /* the user has a batch of this kind running */
	bool is_crossed; /* the batch that the last cut would have crossed is still running */
};

static struct summary summarize(struct cache *cache, const struct queue *queue)
{
	struct summary summary = {.all_shipped = true};
	struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link) {
		summary.ordered_running += run->running && run->row.kind == RUN_ORDERED;
		summary.has_turn |= run->running && run->queue->uid == queue->uid && run->queue->kind == queue->kind;
		summary.is_crossed |= run->running && run->batch->id == queue->crossed;
		if (run->queue != queue || (run->state == RUN_ENDED && !run->running))
			continue;
		bool is_first = batch_run_first(run) == run;

		summary.count++;
		summary.last = !summary.last || run->row.order > summary.last->row.order ? run : summary.last;
		summary.entries += run->batch->seqs.count;

		summary.through_seq = MAX(summary.through_seq, run->through_seq);
		summary.is_publishing |= run->running && is_first;
		summary.all_shipped &=
		        !run->is_outdated && (run->row.shipping == SHIPPING_DONE || !run->batch->steps.count);
		if (is_first && !run->running && (!summary.ready || run->attempt < summary.ready->attempt))
			summary.ready = run;
	}
	return summary;
}

/*
 * Cuts a batch behind those that are being published, so that it can be shipped meanwhile. Returns whether it has let
 * the lock go.
 */
static bool cut_follower(struct op *op, struct queue *queue, const struct summary *summary)
{
	struct cache *cache = op->cache;
	struct selection selection = {.queue = queue, .follows = true, .through_seq = summary->through_seq};
	int64_t now = cache_now(cache);
	bool is_eager = summary->count <= EAGER_FOLLOWERS && is_quiet(cache, queue, now);
	bool is_awaited = queue->durable_seq > summary->through_seq ||
	                  queue->synced_seq > MAX(queue->complete_seq, summary->last->complete_seq);

	if (!summary->all_shipped || summary->is_crossed || queue->entries <= summary->entries ||
	    now < queue->next_follower || summary->count > FOLLOWER_LIMIT ||
	    summary->entries * MEMORY_PER_ENTRY > cache->config->memory / 4)
		return false;
	if (!is_awaited && (queue->error || !(is_eager || now - queue->last_cut >= longest_delay(cache, queue))))
		return false;
	selection_begin(op, &selection);
	select_ordered(op, &selection);
	if (selection_is_stale(&selection)) {
		queue->was_disturbed = true;
		selection_end(op, &selection);
		return true;
	}
	if (!selection.seqs.count || selection.seqs.items[0] > queue->durable_seq) {
		queue->durable_seq = 0;
		selection.awaited_seq = awaited_seq(queue);
	}
	if (!selection.seqs.count && selection.is_complete && summary->last->row.kind == RUN_ORDERED) {
		summary->last->complete_seq = selection.last_seq;
		cache_wake(cache);
	}
	if (!selection.seqs.count || !batch_run_cut(op, &selection, RUN_ORDERED))
		queue->next_follower = now + (selection_is_stale(&selection) ? 0 : CROSSED_PAUSE);
	selection_end(op, &selection);
	return selection.read_set.has_paused;
}

static void serve(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct summary summary = summarize(cache, queue);
	int64_t now = cache_now(cache);

	if (queue->is_discarding || queue->doom || queue->lease.state == LEASE_UNSURE)
		return;
	/* The batch that it would have crossed has ended, or is waiting to be tried again. */
	if (queue->crossed && !summary.is_crossed) {
		queue->retry_at = MAX(queue->retry_at, now + (queue_is_stuck(cache) ? CROSSED_PAUSE : 0));
		queue->crossed = 0;
	}
	/* A cut may let the lock go, after which the summary is out of date. */
	if (summary.count && cut_follower(op, queue, &summary)) {
		summary = summarize(cache, queue);
		if (queue->is_discarding || queue->doom || queue->lease.state == LEASE_UNSURE)
			return;
	}
	if (summary.ready && summary.ready->is_outdated && !summary.ready->result) {
		batch_run_start(summary.ready);
		return;
	}
	if (summary.is_publishing || now < queue->retry_at ||
	    (summary.count
	             ? !summary.ready || batch_run_awaits_pause(summary.ready)
	             : summary.is_crossed ||
	                       summary.ordered_running >= (summary.has_turn ? ORDERED_RUN_LIMIT : FIRST_RUN_LIMIT) ||
	                       !is_due(cache, queue, now)))
		return;
	if ((queue->error == -ENOSPC || queue->error == -EDQUOT) && !queue->relieved) {
		queue->relieved = true;
		if (cut(op, queue, select_removals, RUN_EXPRESS))
			return;
	}
	if (summary.ready)
		batch_run_start(summary.ready);
	else
		cut(op, queue, select_ordered, RUN_ORDERED);
}

static void free_ended(struct cache *cache)
{
	for (struct batch_run *run = LIST_FIRST(&cache->queues->runs), *next; run; run = next) {
		next = LIST_NEXT(run, link);
		if (run->state == RUN_ENDED && !run->running && !run->waiters)
			batch_run_free(run);
	}
}

static void *cut_thread(void *argument)
{
	struct cache *cache = argument;
	struct queue *queue;
	struct op op;

	op_begin(&op, cache, NULL);
	while (!cache->stopping) {
		op.error = 0;
		free_ended(cache);
		queues_expire(cache);
		LIST_FOREACH (queue, &cache->queues->all, link)
			serve(&op, queue);
		op_wait_on(&op, &cache->queues->cut_due, LIST_EMPTY(&cache->queues->all) ? FOREVER : TICK);
	}
	op_end(&op, 0);
	return NULL;
}

static int load_run(struct cache *cache, uint64_t id, const struct batch_row *row, char **ret_message)
{
	struct batch *batch;
	int r = batch_load(failover_batch_folder(cache), id, &batch);
	bool is_on_disk = r < 0 || !has_failed_over(cache);

	if (r < 0 && has_failed_over(cache))
		r = batch_load(cache->batch_folder, id, &batch);
	struct queue *queue = r < 0 ? NULL : queue_by_id(cache, row->queue ? row->queue - 1 : batch->uid);

	if (r >= 0 && (!queue || row->progress.done > batch->steps.count || !batch->seqs.count)) {
		batch_free(batch);
		r = -EBADMSG;
	}
	if (r < 0) {
		*ret_message = xprintf("cannot read %s/batches/%016llx, which holds queued changes: %s",
		                       cache->config->cache_dir, (unsigned long long)id,
		                       r == -EPROTONOSUPPORT ? "it is in a newer format" : strerror(-r));
		return r == -ENOENT ? -EBADMSG : r;
	}
	struct batch_run *run = batch_run_new(cache, queue, batch, row);

	run->is_on_disk = is_on_disk;
	run->state = RUN_ATTEMPTED;
	run->in_doubt = true;
	return 0;
}

int queue_load(struct cache *cache, char **ret_message)
{
	number_list files = {0};
	struct batch_row row;
	struct queue *queue;
	struct scan scan;

	queues_recount(cache);
	LIST_FOREACH (queue, &cache->queues->all, link) {
		/* Entries that are added before the lease is confirmed need it too. */
		queue->lease.state = queue->lease.cred ? LEASE_UNSURE : LEASE_NONE;
		queue->last_delaying = cache->born;
		queue->barrier_seq = queue->last_removal = queue->last_seq;
	}
	SCAN_FOREACH (scan, cache->index, KEY(BATCH), true) {
		scan_copy(&scan, &row, sizeof(row));
		int r = load_run(cache, scan.key.a, &row, ret_message);
		if (r < 0)
			return r;
	}
	disk_list(failover_batch_folder(cache), &files);
	VEC_FOREACH (id, files)
		if (!index_get(cache->index, KEY(BATCH, .a = *id), &row, sizeof(row)) &&
		    index_commit(cache->index) >= 0 && !index_broken(cache->index))
			disk_remove(failover_batch_folder(cache), *id);
	free(files.items);
	return 0;
}

void queue_check_batches(struct cache *cache, char **message)
{
	struct batch_row row;
	struct scan scan;

	queues_recount(cache);
	SCAN_FOREACH (scan, cache->index, KEY(BATCH), true) {
		scan_copy(&scan, &row, sizeof(row));
		if (!*message)
			load_run(cache, scan.key.a, &row, message);
	}
}

int queue_start(struct cache *cache)
{
	struct queue *queue;
	int r = 0;

	cache_lock(cache);
	LIST_FOREACH (queue, &cache->queues->all, link)
		r = r < 0 ? r : lease_resume(cache, queue);
	cache_unlock(cache);
	if (r >= 0)
		r = -pthread_create(&cache->queues->cut_thread, NULL, cut_thread, cache);
	cache->queues->has_cut_thread = r >= 0;
	return r;
}

void queue_stop(struct cache *cache)
{
	struct batch_run *run;

	cache_lock(cache);
	pthread_cond_signal(&cache->queues->cut_due);
	cache_unlock(cache);
	if (cache->queues->has_cut_thread)
		pthread_join(cache->queues->cut_thread, NULL);
	LIST_FOREACH (run, &cache->queues->runs, link) {
		if (run->joinable)
			pthread_join(run->thread, NULL);
		run->joinable = false;
	}
	while (!LIST_EMPTY(&cache->queues->runs))
		batch_run_free(LIST_FIRST(&cache->queues->runs));
	survey_free(cache->queues->survey);
}
