/* Keeps a mount from starting on a kernel that cannot carry it, or from putting data on the wrong disk. */
#pragma once

#include "cache/config/config.h"

/* Says why, and fails, unless the share and the cache are where they belong. It settles the config's `cache_dir`. */
int preflight_check(const char *path, struct config *config);
/* Once all is published. */
void preflight_end(const char *path, const struct config *config);
