/*
 * Who may do what (promise 10). The kernel checks nothing, since a mode does not tell what an NFSv4 ACL, a server's
 * own groups or squashing allow. A call that is made on the share is judged there; these are for those that are not.
 *
 * An owner is judged by the mode. For anyone else the share is asked, and its yes is kept for `ttl`. What is queued is
 * published first, unless its mode gives everyone the same answer.
 *
 * Each returns 0, -EACCES, -ERESTART or another error. `wanted` is of R_OK, W_OK and X_OK.
 */
#pragma once

#include "cache/inode/state.h"

int rights_check(struct op *op, uint64_t ino, int wanted);
/* The same for content or names, which a folder above may keep from the caller by means that this node cannot see. */
int rights_check_data(struct op *op, uint64_t ino, int wanted);
/* For access(), which asks on behalf of the owner too where an export's options may say no. */
int rights_test(struct op *op, uint64_t ino, int wanted);
/*
 * Before a change in a folder is queued. The publisher will follow a path from `base`, a tree's top or the share's. If
 * that does not let the caller make the change, this sets `op->cannot_queue`. For a local change `base` is 0.
 */
int rights_check_change(struct op *op, uint64_t folder, uint64_t base);

/* Whether the caller owns it, or is root. */
bool rights_owns(const struct op *op, const struct inode *inode);
/* The share has allowed the caller this, in a call that began at `when`. */
void rights_note_granted(struct op *op, uint64_t ino, int wanted, int64_t when);
/* Its mode, owner or ACL has changed. */
void rights_void(struct cache *cache, uint64_t ino);

/* A folder is losing its owner's right to search it, so no path is known to work any more. */
void rights_void_paths(struct cache *cache);
