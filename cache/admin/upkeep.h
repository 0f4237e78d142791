/* The thread that syncs the journal each second (promise 11), takes checkpoints and gives space back. */
#pragma once

#include "cache/inode/state.h"

int upkeep_start(struct cache *cache);
/* The cache must be stopping. */
void upkeep_stop(struct cache *cache);
