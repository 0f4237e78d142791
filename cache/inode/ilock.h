/*
 * Each inode's own locks. A call takes one to say what it is doing with the inode while it is away at the share, and
 * only calls that need the same inode wait for it. docs/dev/locks.md has examples.
 *
 * Taking a lock never waits, and several calls may have the same one. A call that needs to be alone awaits it first.
 * All of a call's locks end with the call.
 */
#pragma once

#include <sys/queue.h>

#include "cache/util/map.h"

/* A call that waits for one of these has no lock of the same or a later kind. Builds with assertions check that. */
enum ilock {
	/* Nobody waits for these. They are only looked at. */
	ILOCK_GATE,      /* the folder's rights are about to change, so the kernel is to keep none of its names */
	ILOCK_ROWS,      /* the folder has been listed for this call, so its rows are not evicted */
	ILOCK_LOCKING,   /* the file is being published in order to be locked */
	ILOCK_USE_LEASE, /* the call counts on this node's lease of the tree, which is therefore not released */
	ILOCK_AWAIT,     /* the call waits for another node's lease of the tree */

	ILOCK_RELEASE, /* the kernel has closed one of the file's handles, which is being taken down */
	ILOCK_COPY,    /* the file is open and about to lose its name, so it is being copied and must not change */
	ILOCK_LOCKSET, /* the file's flock and fcntl locks are being changed */
	ILOCK_LIST,    /* the folder is being listed, so there is no need to ask for the same */
	ILOCK_FETCH,   /* the same for a range of the file's content */
	ILOCK_MOVE,    /* its path on the share is changing, so no call may use that path */

	/* These are held for one visit to the share, and never during a wait. */
	ILOCK_PATH,   /* its path on the share is in use, so it may not be moved */
	ILOCK_RENAME, /* it, or a name in it, is being renamed: the share's answers may show half of that */
	ILOCK_CALL,   /* a handle's descriptor is in use. The range is the handle's id. */
	ILOCK_CLOSE, /* a descriptor is being closed. On NFS, a name that is removed before that becomes a .nfs file. */
	ILOCK_KINDS,
};

struct cache;
struct op;
struct ilock_table;

/* The locks that one call has. Zero-initialise it. */
struct ilock_owner {
	LIST_HEAD(, ilock_hold) holds[ILOCK_KINDS];
};

/* A range of bytes. A lock that is taken without one covers all. */
struct ilock_range {
	uint64_t first, last;
};

#define ILOCK_WHOLE ((struct ilock_range){0, UINT64_MAX})

struct ilock_table *ilock_table_new(void);
void ilock_table_free(struct ilock_table *table);

/* A call has one lock of a kind on an inode at most, so taking it again only sets the range. `ino` may be 0. */
void ilock_take(struct op *op, uint64_t ino, enum ilock kind);
void ilock_take_range(struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range);
void ilock_release(struct op *op, uint64_t ino, enum ilock kind);
void ilock_release_all(struct op *op, enum ilock kind);

/* Whether any call has it; this call; and another call, somewhere in the range. */
bool ilock_is_held(struct cache *cache, uint64_t ino, enum ilock kind);
bool ilock_is_mine(const struct op *op, uint64_t ino, enum ilock kind);
bool ilock_is_theirs(const struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range);
bool ilock_has_any(const struct op *op, enum ilock kind);
/* Whether one of the inodes that are keys of `inos` has both locks. */
bool ilock_find_pair(struct cache *cache, const struct map *inos, enum ilock one, enum ilock other);
/* The first byte of `range` that another call has locked, or the byte after `range`. */
uint64_t ilock_first_theirs(const struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range);
/* The calls that have it, numbered from 0; NULL past the last. */
const struct op *ilock_holder(struct cache *cache, uint64_t ino, enum ilock kind, unsigned which);

/* Returns 0 if no other call has the lock. Otherwise it waits until one of that kind is released, and returns
 * -ERESTART. */
int ilock_await(struct op *op, uint64_t ino, enum ilock kind);
int ilock_await_range(struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range);
/* The same for a wait that would be out of order: it calls op_stand_back() first. */
int ilock_await_afresh(struct op *op, uint64_t ino, enum ilock kind);
/* Waits until a lock of the kind is released, whether or not anyone has one now, but for `longest` at most. */
void ilock_await_release(struct op *op, uint64_t ino, enum ilock kind, int64_t longest);
/* For assertions: whether the call has no lock of this or a later kind. */
bool ilock_has_none_from(const struct op *op, enum ilock kind);
