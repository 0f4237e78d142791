/*
 * An anchor is a handle on the share for a folder that the kernel knows. Calls beneath it start there, so a working
 * folder or a bind mount goes on after another node has renamed what is above it, or where that is closed to the
 * caller (promise 1). The number of anchors is bounded, and whatever has none is reached from one further up.
 */
#pragma once

#include "cache/inode/state.h"

struct anchor {
	TAILQ_ENTRY(anchor) link;
	uint64_t ino, id, fingerprint;
	int fd;
	atomic_uint users;
	atomic_bool is_stale; /* the folder has been removed */
};

/* The folder's anchor, or NULL. Give it back with anchor_release(), which needs no lock. */
struct anchor *anchor_use(struct cache *cache, uint64_t ino);
void anchor_release(struct anchor *anchor);
/* The anchored folder that `status` is of, or NULL. */
struct inode *anchor_find(struct cache *cache, const struct statx *status);

/* Whether the folder should get an anchor when it is looked up. Inside a tree, that of the top is enough. */
bool anchor_is_due(struct cache *cache, const struct inode *folder);
/* Gives the folder an anchor on another thread, unless it has one. */
void anchor_soon(struct op *op, const struct inode *folder);
/* The same on this thread. It lets the lock go. */
void anchor_now(struct op *op, uint64_t ino);
/* The same as `cred`. Returns whether it has got one, or the share's error. */
int anchor_take(struct op *op, uint64_t ino, const struct cred *cred);
bool anchor_is_possible(struct cache *cache, const struct inode *folder);

/* Before a folder is closed even to its owner: anchors those beneath it that are in use. It lets the lock go. */
void anchor_beneath(struct op *op, uint64_t ino);

void anchor_drop(struct cache *cache, uint64_t ino);
struct anchors *anchors_new(void);
void anchors_free(struct cache *cache);
