/* Starting a mount, for the commands that have more to do afterwards. */
#pragma once

#include "tools/command.h"

/*
 * Starts a supervisor over the canonical `path`, and returns its pid once the mount serves, or says what is wrong and
 * returns -1. A mount that is not lasting logs to standard error, and publishes and ends if this process does.
 */
pid_t mount_start(const struct arguments *arguments, struct config *config, const char *path, bool is_lasting);
