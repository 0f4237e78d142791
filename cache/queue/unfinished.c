/* Files whose writers went with an earlier daemon, mount or boot. */
#include <string.h>

#include "cache/queue/internal.h"

#define SUFFIX ".soakfs-unfinished"

static bool is_half_written(struct cache *cache, const struct inode *inode)
{
	return (inode->flags & (INODE_UNPUBLISHED | INODE_CLOSED | INODE_SYNCED)) == INODE_UNPUBLISHED &&
	       inode->pending && !queue_in_flight(cache, inode->ino) &&
	       name_get(cache, inode->parent, inode->name).local_ino == inode->ino;
}

static void set_aside(struct op *op, const struct inode *inode)
{
	struct cache *cache = op->cache;
	auto_free char *old = xstrdup(inode->name);
	auto_free char *suffix = xprintf(SUFFIX "-%llu", (unsigned long long)inode->ino);
	auto_free char *name = xprintf("%.*s%s", (int)(NAME_MAX - strlen(suffix)), old, suffix);
	auto_free char *cause =
	        xprintf("the node went down while it was being written; what there is of it is %s", name);
	struct entry_text text;
	struct entry last;
	struct queue *queue = queue_of(cache, inode);

	if (!queue || !entry_get(cache, queue, inode->last_seq, &last, &text))
		return;
	queue_add(op, queue, cred_by_id(cache, last.cred),
	          &(struct entry){.kind = ENTRY_MOVE,
	                          .flags = last.flags,
	                          .ino = inode->ino,
	                          .folder = inode->parent,
	                          .name = name,
	                          .from_folder = inode->parent,
	                          .from_name = old});
	notice_add(cache, queue->uid, inode->parent, old, cause);
}

int queue_end_writes(struct op *op, bool has_rebooted)
{
	struct cache *cache = op->cache;
	struct scan scan;

	SCAN_FOREACH (scan, cache->index, KEY(WRITING), true) {
		struct inode *inode = has_writers(cache, scan.key.a) ? NULL : inode_get(cache, scan.key.a);

		if (inode && has_rebooted && is_half_written(cache, inode))
			set_aside(op, inode);
		if (inode)
			inode->flags = (inode->flags & ~INODE_WRITING) | INODE_CLOSED;
		if (op_commit(op) < 0)
			break;
	}
	return op->error;
}
