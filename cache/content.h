/* A file's bytes, as extent rows that point into the store. What no extent covers is a hole. */
#pragma once

#include "cache/state.h"

/* Adds the extents that overlap a range, cut to it. */
void content_find(struct cache *cache, uint64_t ino, uint64_t start, uint64_t end, extent_list *extents);
/* Makes a range a hole. */
void content_punch(struct cache *cache, uint64_t ino, uint64_t start, uint64_t end);
/* Adds extents that store_append() has just made, over holes. */
void content_add(struct cache *cache, uint64_t ino, const extent_list *extents);
/* Stores bytes over a hole without letting the lock go. */
int content_add_bytes(struct cache *cache, uint64_t ino, const void *data, size_t size, uint64_t start);
void content_drop(struct cache *cache, struct inode *inode);
/* Reads a range that lies within the file. It lets the lock go. */
int content_read(struct op *op, uint64_t ino, void *buffer, size_t size, uint64_t start);

/* Records a local change to a file. */
void content_changed(struct inode *inode);
/* A write or a truncation by anyone but root takes a file's set-id bits away. */
void drop_privileges(struct inode *inode);
