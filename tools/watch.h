/* `status --watch`. */
#pragma once

#include "tools/command.h"

/* Shows the status each second. It returns only if it fails. */
enum exit_code watch_status(const struct arguments *arguments);
