/*
 * Locks (promise 8). This node's are settled in a table. Towards other nodes, one descriptor on the share holds their
 * union, and goes on holding a released lock until what `back` absorbed under it is published.
 */
#pragma once

#include "cache/inode/handle.h"
#include "cache/inode/ranges.h"

struct lockset {
	LIST_ENTRY(lockset) link; /* while it lags */
	uint64_t ino;
	lock_table here, there; /* `there` is what `fd` holds */
	const struct cred *cred;
	int fd;
	bool lags;
	bool is_writer; /* `cred` has the file open for writing */
};

/* Returns the file's locks for this call alone, until lockset_give_back(). Without `create`, NULL if there are none. */
struct lockset *lockset_take(struct op *op, uint64_t ino, bool create);
void lockset_give_back(struct op *op, struct lockset *set);
/* The descriptor on the share is to be opened as this handle's user. */
void lockset_take_user(struct lockset *set, const struct handle *handle);
/* Returns 1 if the share has granted it, and -EAGAIN if another lock is in the way. */
int lockset_acquire(struct op *op, struct lockset *set, struct handle *handle, const struct lock *lock);
/* Takes a range out of a table. Where its user has queued changes since, the share goes on holding it. */
void lockset_release(struct cache *cache, const struct lockset *set, lock_table *table, const struct lock *lock);
/* Drops the released locks that have waited long enough, tells the share, and gives the set back. */
void lockset_finish(struct op *op, struct lockset *set);
/* Replaces `lock` with one that is in its way, or sets its type to F_UNLCK. */
int lockset_test(struct op *op, struct lockset *set, struct lock *lock);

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
/* Whether locks_catch_up() may have something to do. */
bool locks_are_lagging(const struct cache *cache);
void locks_free(struct cache *cache);
