/*
 * The holder of a lock finds what the last holder made (I8). That may be in a folder that this node has made too, and
 * whose queued copy covers the share's.
 */
#include "cache/errand.h"
#include "cache/fetch/internal.h"
#include "cache/policy.h"
#include "cache/queue/queue.h"

/* Marks a queued folder if the share has one of its name. */
static int ask_for_rival(struct op *op, uint64_t ino, const char *unused)
{
	PLACE(place);
	struct inode *folder = inode_get(op->cache, ino);
	int64_t when = cache_now(op->cache);
	struct statx status = {0};

	if (!folder || !(folder->flags & INODE_NEW) || folder->confirmed >= op->start)
		return 0;
	int r = place_in(op, folder->parent, folder->name, &place);

	if (r == -ERESTART)
		return r;
	if (r >= 0) {
		op_go_to_share(op);
		r = place_reopen(op, op->caller.cred, &place);
		if (r >= 0)
			r = SHARE(STAT, op->caller.cred, .fd = place.fd, .name = place.name, .buffer = &status);
		op_return(op);
	}
	folder = inode_get(op->cache, ino);
	if (folder && folder->flags & INODE_NEW) {
		folder->confirmed = MAX(folder->confirmed, when);
		folder->flags |= r >= 0 && S_ISDIR(status.stx_mode) ? INODE_RIVAL : 0;
	}
	return -ERESTART;
}

int merge_with_rival(struct op *op, struct inode *folder)
{
	int64_t locked = last_lock(op);
	struct inode *top = folder, *above;

	if (folder->confirmed >= locked && !(folder->flags & INODE_RIVAL))
		return 0;
	if (!op->caller.pid || verdict_of(op->cache, folder).mode != MODE_CACHE)
		return 0;
	while ((above = inode_get(op->cache, top->parent)) && above->flags & INODE_NEW)
		top = above;
	if (!(top->flags & INODE_RIVAL))
		return top->confirmed < locked && errand_is_wise(op, top) ? errand_send(op, ask_for_rival, top->ino, "")
		                                                          : 0;
	top->flags &= ~INODE_RIVAL;
	/* If the share refuses it, the miss stands. */
	queue_publish(op, &(struct scope){.inos = {top->ino}});
	return -ERESTART;
}
