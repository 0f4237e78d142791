/* How much of the cache each user's `local` files take. */
#pragma once

#include "cache/inode/state.h"

/* A row is being written back. */
void local_bytes_note(struct cache *cache, const struct inode *before, const struct inode *now);
/* From a uid plus one to bytes. The caller clears it. */
struct map local_bytes_by_user(struct cache *cache);
