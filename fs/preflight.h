/* Keeps a mount from putting data on the wrong disk, when the share or the cache's disk has failed to mount. */
#pragma once

#include "cache/config/config.h"

/* Says why, and fails, unless both are where they belong. Call preflight_end() once all is published. */
int preflight_check(const char *path, const struct config *config);
void preflight_end(const struct config *config);
