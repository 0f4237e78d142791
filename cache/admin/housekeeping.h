/* The thread that syncs the journal each second (promise 11), takes checkpoints and gives space back. */
#pragma once

#include "cache/inode/state.h"

int housekeeping_start(struct cache *cache);
/* The cache must be stopping. */
void housekeeping_stop(struct cache *cache);
