/*
 * Locks (promise 8). This node's are settled in a table. Towards other nodes, one descriptor on the share holds their
 * union, and goes on holding a released lock until what `back` absorbed under it is published.
 */
#pragma once

#include "cache/vfs/file/handle.h"

/* These may let the lock go. */
/* Releases `owner`'s fcntl locks or, for 0, all that were taken through the handle. */
void locks_drop(struct op *op, const struct handle *handle, uint64_t owner);
/* Takes on the share the locks of files that have just been published, and releases those that have waited. */
void locks_catch_up(struct op *op);
/* Takes the locks of a new file that the publisher has prepared as `name` in `folder`. */
void locks_take_early(struct op *op, uint64_t ino, int folder, const char *name);
/* Closes the descriptor of a file that has lost its last name, or is not going to be revealed as it was prepared. */
void locks_let_go(struct op *op, uint64_t ino);

/* Takes up the locks of the mount's last daemon, after its handles, or forgets those of an earlier mount. */
void locks_load(struct op *op, bool inherits);
/* Locks have even keys. */
bool locks_adopt(struct cache *cache, uint64_t key, int fd);
void locks_published(struct cache *cache, uint64_t ino);
void locks_free(struct lockset *set);
