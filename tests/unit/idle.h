/* A write-back cache of 16 MiB over the scratch folder's `share`. It does only what a test asks for. */
#pragma once

#include "cache/inode/state.h"

extern struct cache *idle_cache;
extern int idle_share;

void idle_setup(void);
/* The same, with these path rules in place of mode = back. */
void idle_setup_with(const char *rules);
void idle_teardown(void);
