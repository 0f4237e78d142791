/*
 * `rm -r` of a tree need not wait until its queued removals are published. The top folder leaves in one rename, to the
 * user's state directory, where it is *trash*. Its queue follows it there, and it is removed when the lease ends.
 */
#pragma once

#include "cache/batch/shipped.h"
#include "cache/queue/queue.h"

/* Returns whether the caller's removal of this folder could go that way, and if so gives the name for the trash. */
bool trash_is_worth_it(struct op *op, const struct inode *top, char ret_name[static SHIPPED_NAME_SIZE]);
/* The folder, which was `name` in `folder`, has been renamed so. */
void trash_note(struct op *op, uint64_t top, uint64_t folder, const char *name);
/* The queue's lease has left its top folder. If that is trash, this removes it. It lets the lock go. */
void trash_finish(struct op *op, struct queue *queue);
