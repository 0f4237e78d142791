/* Keeps the store within the cache's size (promise 12). Content that exists nowhere else is moved, never dropped. */
#pragma once

#include "cache/inode/state.h"

bool space_has_room(struct cache *cache, uint64_t size);
/* Whether so much more in `local` files would stay within the user's part. */
bool space_local_fits(struct cache *cache, uint32_t uid, uint64_t size);
/*
 * Returns 0 if a write of `size` to the file fits. Otherwise it makes room, or publishes the file so that the write
 * goes through, and returns -ERESTART; or -ENOSPC for a file that cannot be published.
 */
int space_await(struct op *op, uint64_t ino, uint64_t size);
/* Deletes the rows that nothing refers to. */
int space_reap(struct op *op);
bool space_is_worth_reclaiming(struct cache *cache);
/* Frees the segments that hold nothing and, while the cache is nearly full, the oldest of the others. */
int space_reclaim(struct op *op);

void space_set_size(struct cache *cache, uint64_t size);
/* After the disk was full: sets the budget by what it has available. */
void space_fit(struct cache *cache, uint64_t available);
