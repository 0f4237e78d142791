/* Drops a queue that cannot be published, on command or because it never can be. The mount then shows the share. */
#include <inttypes.h>
#include <string.h>

#include "cache/db/disk.h"
#include "cache/inode/content.h"
#include "cache/inode/share_path.h"
#include "cache/queue/export.h"
#include "cache/remote/watch.h"

#define POLL (100 * MILLISECOND)
#define RETRY_PAUSE (10 * SECOND)

static struct batch_run *last_run(struct cache *cache, const struct queue *queue, bool running)
{
	struct batch_run *run, *last = NULL;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue && (running ? run->running : run->state != RUN_ENDED) &&
		    (!last || run->row.order > last->row.order))
			last = run;
	return last;
}

static void cancel_runs(struct cache *cache, const struct queue *queue, bool cancelled)
{
	struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue)
			run->is_cancelled = cancelled;
}

static int stop_runs(struct op *op, const struct queue *queue)
{
	int r = 0;

	cancel_runs(op->cache, queue, true);
	while (r >= 0 && last_run(op->cache, queue, true)) {
		op_wait(op, POLL);
		r = op->caller.interrupted && op->caller.interrupted(op->caller.request) ? -EINTR : 0;
	}
	cancel_runs(op->cache, queue, false);
	return r;
}

static int withdraw(struct op *op, struct batch_run *run, FILE *report)
{
	run->op = op;
	run->waiters++;
	int r = shipment_hold(run);

	if (r == HOLDING_OURS)
		shipment_clear(run);
	if (r == HOLDING_THEIRS || r < 0 || shipment_remove(run) < 0)
		fprintf(report, "a copy of some of the queue stays in the state folder, where `soakfs recover` would "
		                "publish it\n");
	shipment_close(run);
	r = batch_run_forget(run);
	run->waiters--;
	run->op = NULL;
	return r;
}

static void set_shown(struct cache *cache, uint64_t folder, const char *text, uint64_t ino)
{
	struct name_row name = name_get(cache, folder, text);

	name.local_ino = ino;
	name_put(cache, folder, text, &name);
	cache_invalidate_name(cache, folder, text);
}

/* From the top down, or a folder could come to be beneath itself on the way. */
static void move_back(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);
	char name[NAME_MAX + 1], shown_as[NAME_MAX + 1];
	uint64_t folder;

	if (!inode || !is_folder(inode) || !share_link_of(cache, ino, 0, &folder, name))
		return;
	move_back(cache, folder);
	if (name_get(cache, folder, name).local_ino == ino)
		return;
	memcpy(shown_as, inode->name, sizeof(shown_as));
	if (name_get(cache, inode->parent, shown_as).local_ino == ino)
		set_shown(cache, inode->parent, shown_as, 0);
	set_shown(cache, folder, name, ino);
}

/* Makes an inode whose last entry has gone what the share has of it, or nothing. */
static void revert(struct cache *cache, uint64_t ino)
{
	struct inode *inode = inode_get(cache, ino);

	/* A file that a tree has linked from a cache stays in the tree. */
	if (inode && inode->pending && !is_folder(inode))
		inode->nlink = MAX(MIN(inode->nlink, inode->names), 1);
	if (!inode || inode->pending)
		return;
	inode->nlink = !inode->share_links ? 0 : is_folder(inode) ? 2 : inode->share_links;
	inode->checked = inode->acls_checked = 0;
	if (inode->share_links && inode->flags & INODE_DIRTY) {
		content_drop(cache, inode);
		inode->flags &= ~(INODE_DIRTY | INODE_OVERDUE | INODE_WRITING | INODE_CHOWNED);
		inode->size = inode->seen.size;
		inode->mtime = inode->seen.mtime;
		if (live_find(cache, ino))
			live_find(cache, ino)->stale_pages = true;
	}
	cache_invalidate(cache, ino);
}

static int drop_entries(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	for (int retires = 0; retires <= 1 && !op->error; retires++) {
		SCAN_FOREACH (scan, cache->index, KEY(QUEUE, .a = queue->id), false) {
			entry_decode(&scan, &entry, &text);
			if (retires) {
				entry_retire(cache, queue, entry.seq);
				revert(cache, entry.ino);
				revert(cache, entry.victim);
			} else if (entry.kind == ENTRY_MOVE) {
				move_back(cache, entry.ino);
			}
			if (op_commit(op) < 0)
				break;
		}
	}
	queue->error = queue->backoff = queue->retry_at = 0;
	queue->abandoned = cache_now(cache);
	return op->error;
}

static int drop(struct op *op, struct queue *queue, uint64_t last_saved, FILE *report)
{
	uint64_t count = queue->entries;
	int r = 0;

	for (struct batch_run *run;
	     r >= 0 && queue->last_seq <= last_saved && (run = last_run(op->cache, queue, false));)
		r = withdraw(op, run, report);
	if (r >= 0 && queue->last_seq > last_saved) {
		fprintf(report,
		        "uid %" PRIu32
		        " has made more changes meanwhile, so the queue is kept; stop them and try again\n",
		        queue->uid);
		return -EAGAIN;
	}
	if (r >= 0 && (r = drop_entries(op, queue)) >= 0)
		fprintf(report, "dropped %" PRIu64 " changes of uid %" PRIu32 "\n", count, queue->uid);
	return r;
}

static void end_discarding(struct cache *cache, struct queue *queue)
{
	queue->is_discarding = false;
	queue->pins--;
	cache->queues->runs_ended++;
	cache_wake(cache);
	pthread_cond_signal(&cache->queues->cut_due);
}

int cache_discard(struct cache *cache, const struct caller *caller, uint32_t uid, int to, FILE *report)
{
	number_list ids = {0};
	struct queue *queue;
	struct op op;
	int r = 0;

	op_begin(&op, cache, caller);
	uint64_t last_saved = cache->next_number;

	LIST_FOREACH (queue, &cache->queues->all, link) {
		if (queue_is_of(queue, uid) && queue->entries && !queue->is_discarding) {
			queue->is_discarding = true;
			queue->pins++;
			VEC_PUSH(ids, queue->id);
		}
	}
	VEC_FOREACH (id, ids)
		r = r < 0 ? r : stop_runs(&op, queue_by_id(cache, *id));
	if (r >= 0)
		r = export_queues(&op, &ids, to, report);
	/* Damaged content is one reason to discard, and the report names what was lost. */
	r = r == -EBADMSG ? 0 : r;
	VEC_FOREACH (id, ids) {
		queue = queue_by_id(cache, *id);
		r = r < 0 ? r : drop(&op, queue, last_saved, report);
		end_discarding(cache, queue);
	}
	free(ids.items);
	return op_end(&op, r < 0 ? r : op_sync(&op));
}

/* Takes in the batches that another node has published, which are the first. */
static void catch_up(struct op *op, struct queue *queue)
{
	for (struct batch_run *run; (run = last_run(op->cache, queue, false));) {
		struct batch_run *other;

		LIST_FOREACH (other, &op->cache->queues->runs, link)
			if (other->queue == queue && other->state != RUN_ENDED && other->row.order < run->row.order)
				run = other;
		run->op = op;
		run->waiters++;
		bool is_published =
		        (run->row.finished || !run->batch->steps.count || shipment_hold(run) == HOLDING_PUBLISHED) &&
		        shipment_remove(run) >= 0 && batch_run_finish(run) >= 0;

		shipment_close(run);
		run->waiters--;
		run->op = NULL;
		if (!is_published)
			return;
	}
}

static int set_aside(struct op *op, struct queue *queue, FILE *report)
{
	struct cache *cache = op->cache;
	auto_free char *name = xprintf("%llu", (unsigned long long)cache_next_number(cache));
	auto_close int above = disk_folder(cache->folder, "aside");
	auto_close int to = above < 0 ? above : disk_folder(above, name);
	int r = to < 0 ? to : export_queues(op, &(number_list){&(uint64_t){queue->id}, 1, 1}, to, report);

	if (r < 0 && r != -EBADMSG)
		return r;
	auto_free char *cause =
	        xprintf("%s, so %llu unpublished changes were set aside in %s/aside/%s; run the install again",
	                queue->doom == -ENOLCK    ? "another node has removed the tree or ended this node's lease"
	                : queue->doom == -EBADMSG ? "a file was damaged on the cache disk"
	                                          : "another node has removed a folder in it",
	                (unsigned long long)queue->entries, cache->config->cache_dir, name);

	notice_add(cache, queue->uid, queue->folder, NULL, cause);
	queue->lease.failed_writer = queue->lease.writer.is_installer ? queue->lease.writer.pid : 0;
	return 0;
}

static int abandon(struct op *op, struct queue *queue, FILE *report)
{
	struct cache *cache = op->cache;
	int r = stop_runs(op, queue);

	if (!queue->lease.state)
		queue->lease.valid_until = INT64_MAX;
	if (r >= 0 && queue->kind == QUEUE_TREE)
		catch_up(op, queue);
	if (r >= 0 && !queue_has_reached(cache, queue, queue->last_leased))
		r = set_aside(op, queue, report);
	else if (r >= 0 && queue->entries)
		log_line("dropping %llu changes to caches of uid %u, which their tools can make again: %s/%s: %s",
		         (unsigned long long)queue->entries, queue->uid, cache->path,
		         queue->culprit ? queue->culprit : "", strerror(-queue->doom));
	for (struct batch_run *run; r >= 0 && (run = last_run(cache, queue, false));)
		r = withdraw(op, run, report);
	if (r >= 0 && queue->entries)
		r = drop_entries(op, queue);
	return r;
}

int queue_abandon(struct op *op, struct queue *queue)
{
	auto_free char *text = NULL;
	size_t size;

	if (queue->is_discarding)
		return -EBUSY;
	FILE *report = open_text(&text, &size);

	queue->is_discarding = true;
	queue->pins++;
	int r = abandon(op, queue, report);

	fclose(report);
	if (r < 0)
		log_line("cannot set a queue of uid %u aside in %s: %s", queue->uid, op->cache->config->cache_dir,
		         strerror(-r));
	queue->retry_at = r < 0 ? cache_now(op->cache) + RETRY_PAUSE : 0;
	if (r >= 0)
		queue->doom = queue->error = queue->backoff = 0;
	if (queue->kind == QUEUE_TREE)
		watch_note_lease(op->cache, queue->folder, true);
	end_discarding(op->cache, queue);
	return r;
}

static void *abandon_cache(void *argument)
{
	struct queue *queue = argument;
	struct cache *cache = queue->cache;
	struct op op;

	op_begin(&op, cache, NULL);
	/* The next failure to publish it comes here again. */
	if (cache->stopping || queue_abandon(&op, queue) < 0)
		queue->doom = 0;
	cache_thread_ends(cache);
	op_end(&op, 0);
	return NULL;
}

/* The thread that keeps a tree's lease abandons that tree's queue. */
void queue_doom(struct cache *cache, struct queue *queue, int error)
{
	if (queue->doom || cache->stopping ||
	    (queue->kind != QUEUE_TREE && cache_start_thread(cache, abandon_cache, queue) < 0))
		return;
	queue->doom = error;
	queue->retry_at = 0;
	pthread_cond_signal(&queue->lease.due);
}
