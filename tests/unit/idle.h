/* A write-back cache of 16 MiB over the scratch folder's `share`. It does only what a test asks for. */
#pragma once

#include "cache/inode/state.h"

extern struct cache *idle_cache;
extern int idle_share;

void idle_setup(void);
void idle_teardown(void);
