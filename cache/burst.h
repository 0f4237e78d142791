/* Tells when a process group is making or removing names in a burst. */
#pragma once

#include "cache/state.h"

/* Counts the op's change of a name, once, and sets its `burst` and `in_burst`. */
void burst_count(struct op *op);
/* The burst that the caller's group is in, or 0. It counts nothing. */
uint64_t burst_of(struct op *op);
/* The op is over: the time that it took was no pause of the caller's own. */
void burst_credit(struct op *op);
void bursts_free(struct cache *cache);
