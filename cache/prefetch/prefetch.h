/*
 * Fetching ahead of need, on threads of its own: from packs where a tree has them, and otherwise folder by folder. It
 * also learns what starts use, and builds the packs.
 */
#pragma once

#include "cache/inode/work.h"

struct prefetcher *prefetcher_new(void);
/* After the work queue. */
void prefetcher_free(struct cache *cache);

/* These are hints, and do not let the lock go. */
/* A file is being opened to read. Returns whether it is in a packed tree, and so has its content kept. */
bool prefetch_open(struct op *op, struct inode *inode, bool is_start);
/* A file in a tree has been opened to read. */
void prefetch_opened(struct op *op, uint64_t ino, struct policy policy);
void prefetch_read(struct op *op, const struct inode *inode, uint64_t start, uint64_t size);
/* An open has had to go to the share for a small file. */
void prefetch_missed(struct op *op, const struct inode *inode);

void prefetch_listed(struct op *op, const struct inode *folder);
/* The caller has waited for the attributes of several files in one folder. */
void prefetch_members_wanted(struct op *op);
/* The caller has given a file a name, or taken one away, in a tree that a tool owns. */
void prefetch_changed(struct op *op, uint64_t folder, const char *name, uint64_t ino, struct policy policy);

/* Whether the caller is going through a tree's files without a pause, and quickly; see opens.c. */
bool prefetch_is_in_fast_streak(const struct op *op);
/* Whether the share has just answered this open, which was foreseen; see opens.c. -ERESTART: it had to wait for that.
 */
int prefetch_has_opened(struct op *op, const struct inode *inode);
/* Returns -ERESTART once a pack has been asked for the byte at `position`, and 0 if no pack has it. */
int prefetch_supply(struct op *op, const struct inode *inode, uint64_t position);

/* Builds the packs that are due, and forgets idle trees. Returns when to call it again, or FOREVER. */
int64_t prefetch_tick(struct op *op);
struct status;
/* Lists the packed trees that have been used on this node lately. */
void packs_describe(struct cache *cache, uint32_t uid, struct status *status);
/* The share has refused the user for want of room. Returns whether that has freed any. It lets the lock go. */
bool prefetch_make_room(struct op *op, const struct cred *cred);
