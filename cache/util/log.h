/* What say() writes, where, and how often. */
#pragma once

#include "cache/util/util.h"

/* Controls, line separators and the marks that reorder text are not: each could forge what stands beside it. */
bool is_printable(uint32_t point);

/* From now on, each kind of message is said only so often: one user's trouble must not flood the node's log. */
void log_limit_rate(void);
/* Says how many messages have been left out, and not yet counted in the log. */
void log_finish(void);
