/* Runs calls that mostly wait, several at a time. */
#pragma once

#include "cache/util/util.h"

/* Calls `work` for each index below `count`, on this thread and others. The first error stops the rest. */
int parallel_for(unsigned threads, size_t count, int (*work)(void *context, size_t index), void *context);
