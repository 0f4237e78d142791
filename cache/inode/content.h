/* A file's bytes, as extent rows that point into the store. What no extent covers is a hole. */
#pragma once

#include "cache/inode/state.h"

static inline bool has_content(const struct inode *inode)
{
	return inode->flags & (INODE_DIRTY | INODE_CACHED);
}

/* Whether all or some of the share's file is here. */
static inline bool has_copy(const struct inode *inode)
{
	return inode->flags & (INODE_CACHED | INODE_PARTIAL);
}

/* Adds the extents that overlap a range, cut to it. */
void content_find(struct cache *cache, uint64_t ino, uint64_t start, uint64_t end, extent_list *extents);
/* Makes a range a hole. */
void content_clear(struct cache *cache, struct inode *inode, uint64_t start, uint64_t end);
void content_resize(struct cache *cache, struct inode *inode, uint64_t size);
/* Adds extents that store_append() or content_lend() has just given, over holes. */
void content_add(struct cache *cache, struct inode *inode, const extent_list *extents);
/* Adds what extents that store_append() has just made have of the share's file, where the rows lack it. */
void content_fill(struct cache *cache, struct inode *inode, const struct extent *extents, size_t count);
/* The first byte of a range that is not here, or `end`. */
uint64_t content_first_gap(struct cache *cache, const struct inode *inode, uint64_t start, uint64_t end);
/* Whether a copy of the share's file would stay right: nothing on this node is writing to it. */
bool content_can_be_kept(struct cache *cache, const struct inode *inode);
/* Drops a range that the share has too. */
void content_evict(struct cache *cache, struct inode *inode, uint64_t start, uint64_t end);
/* The start of the next hole, or of the next data; the file's size if there is none. */
uint64_t content_seek(struct cache *cache, const struct inode *inode, uint64_t start, bool for_hole);
/* Stores bytes without letting the lock go. */
int content_add_bytes(struct cache *cache, struct inode *inode, const void *data, size_t size, uint64_t start);
void content_drop(struct cache *cache, struct inode *inode);
/* Reads a range that lies within the file. It lets the lock go. */
int content_read(struct op *op, uint64_t ino, void *buffer, size_t size, uint64_t start);
/* The same, but it only checks the bytes, and gives their extents, pinned even on failure. Not while reclaiming. */
int content_lend(struct op *op, uint64_t ino, uint64_t start, uint64_t size, extent_list *ret_extents);

/* After -EBADMSG from a read. Returns -ERESTART if the share has the file too, and otherwise -EIO. */
int content_damaged(struct op *op, uint64_t ino);

/* Records a local change to a file's bytes. */
void content_changed(struct inode *inode, const struct cred *cred);
/* Takes the set-id bits away, as a change of owner does, or a write by anyone but root. */
void drop_privileges(struct inode *inode);
