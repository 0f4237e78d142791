/* A queued file whose content is damaged on the cache disk holds up only itself (promise 9). */
#include <inttypes.h>
#include <unistd.h>

#include "cache/inode/content.h"
#include "cache/queue/internal.h"

static bool is_damaged(struct batch_run *run, const struct node *node, char *bytes)
{
	const struct extent *extents = run->batch->extents.items + node->first_extent;

	for (uint32_t i = 0; i < node->extent_count; i++)
		if (store_read(run->cache->store, &extents[i], bytes) == -EBADMSG)
			return true;
	return false;
}

/* What cannot be read stays a hole. */
static int save_rest(struct batch_run *run, const struct node *node, char *bytes, const char *name)
{
	const struct extent *extents = run->batch->extents.items + node->first_extent;
	auto_close int folder = disk_folder(run->cache->folder, "aside");
	auto_close int fd = folder < 0 ? folder : checked(openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
	int r = fd < 0 ? fd : checked(ftruncate(fd, node->size));

	for (uint32_t i = 0; i < node->extent_count && r >= 0; i++)
		if (store_read(run->cache->store, &extents[i], bytes) >= 0)
			r = disk_write(fd, bytes, extents[i].size, extents[i].start);
	return r < 0 ? r : disk_sync(fd);
}

static void leave_out(struct batch_run *run, struct inode *inode, const char *name)
{
	struct cache *cache = run->cache;
	auto_free char *cause = xprintf(
	        "its content was damaged on the cache disk, so it is not published. What could be read is %s/aside/%s",
	        cache->config->cache_dir, name);

	notice_add(cache, run->batch->uid, inode->ino, NULL, cause);
	if (inode->flags & INODE_UNPUBLISHED) {
		inode->flags |= INODE_DAMAGED;
		return;
	}
	/* The share's version stands. */
	content_drop(cache, inode);
	inode->flags &= ~(INODE_DIRTY | INODE_OVERDUE | INODE_WRITING);
	inode->size = inode->seen.size;
	inode->mtime = inode->seen.mtime;
	inode->checked = 0;
	inode_charge(cache, inode);
}

bool batch_run_leave_out_damaged(struct batch_run *run)
{
	auto_free char *bytes = xrealloc(NULL, PIECE_MAX);

	/* A batch that has begun to show cannot be cut again. */
	if (run->state == RUN_ATTEMPTED || run->row.progress.prepared || run->row.progress.done)
		return false;
	VEC_FOREACH (node, run->batch->nodes) {
		auto_free char *name = xprintf("%" PRIu64 ".damaged", node->ino);

		op_step_out(run->op);
		bool is_saved = is_damaged(run, node, bytes) && save_rest(run, node, bytes, name) >= 0;

		op_return(run->op);
		struct inode *inode = is_saved ? inode_get(run->cache, node->ino) : NULL;

		if (inode && inode->flags & INODE_DIRTY && inode->change == node->change &&
		    !(inode->flags & INODE_DAMAGED))
			leave_out(run, inode, name);
		run->is_damaged |= is_saved;
	}
	return run->is_damaged;
}

static bool check_queue(struct op *op, const struct queue *queue, FILE *report)
{
	struct entry_text text;
	struct entry entry;
	struct scan scan;
	uint64_t count = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = queue->id), false) {
		entry_decode(&scan, &entry, &text);
		count += inode_get(op->cache, entry.ino) && cred_by_id(op->cache, entry.cred);
		op_commit(op);
	}
	if (count != queue->entries)
		fprintf(report,
		        "the queue of uid %" PRIu32 " is damaged: %" PRIu64 " of %" PRIu64 " changes can be read\n",
		        queue->uid, count, queue->entries);
	else if (count)
		fprintf(report, "uid %" PRIu32 " has %" PRIu64 " files queued\n", queue->uid, queue->files);
	return count == queue->entries;
}

bool queues_check(struct op *op, FILE *report)
{
	const struct queue *queue;
	bool good = true;

	LIST_FOREACH (queue, &op->cache->queues->all, link)
		good &= check_queue(op, queue, report);
	return good;
}
