/* One daemon's life: cover the share or take the mount over, serve, then publish what is left or hand on. */
#pragma once

#include <signal.h>

#include "cache/config/config.h"
#include "fs/handover.h"

sigset_t ending_signals(void);

/* Serves the canonical `path`, says what goes wrong, and returns an exit code. `channel` leads to the supervisor. */
int daemon_run(const struct config *config, const char *path, struct handover *handover, int channel);
