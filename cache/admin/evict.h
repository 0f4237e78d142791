/* Keeps the index within its part of the cache's size, and what the kernel refers to within `memory` (promise 12). */
#pragma once

#include "cache/inode/state.h"

/* It lets the lock go. */
int evict_metadata(struct op *op);
