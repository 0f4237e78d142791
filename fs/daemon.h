/* One daemon's life: cover the share, serve, publish what is left, and leave. */
#pragma once

#include "cache/config.h"

/*
 * Serves the canonical `path` until it is unmounted or a signal ends it, and says what goes wrong. `ready` runs
 * once the mount answers. Call it before any thread is started.
 */
int daemon_run(const struct config *config, const char *path, void (*ready)(void *context), void *context);
