/* Keeps the caches of one root within `size` together, and `min_free` of their disk free (promise 12). */
#pragma once

#include "cache/inode/state.h"

/* How often a cache that has content looks, while nothing happens in it. */
#define BUDGET_IDLE_INTERVAL (5 * SECOND)

/* Sets this cache's size. It lets the lock go. */
void budget_tick(struct op *op);
