/*
 * How many calls a publisher keeps in flight. It times a stat among its own calls, as a user's would wait, and backs
 * off until that is not much slower than on an idle share. Below one call in flight, it pauses between calls.
 */
#pragma once

#include "cache/util/util.h"

struct pace {
	double window;
	bool adapts;
	int64_t idle_latency, idle_timed; /* the second is when */
	int64_t last_probe;
	unsigned calls; /* since then */
};

/* A batch of few steps is over before anything could be learned. */
void pace_init(struct pace *pace, size_t steps);
unsigned pace_depth(const struct pace *pace);
/* A call has ended. Returns how long to pause. */
int64_t pace_count(struct pace *pace, int64_t latency);

/* Whether to time a stat with nothing else in flight: other nodes' load changes what idle means. */
bool pace_wants_idle(const struct pace *pace, int64_t now);
void pace_take_idle(struct pace *pace, int64_t now, int64_t latency);
/* Whether to time one among the calls. */
bool pace_wants_probe(const struct pace *pace, int64_t now);
void pace_take_probe(struct pace *pace, int64_t now, int64_t latency);
