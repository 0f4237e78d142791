#pragma once

#include "cache/util/util.h"

/* Runs `work` in a child that may crash, and leaves no core. Returns its exit code, or -EFAULT if it has crashed. */
int run_in_child(int (*work)(const void *context), const void *context);
/* Whether a wait status is that of a process that has crashed, as opposed to one that was killed. */
bool has_crashed(int status);
