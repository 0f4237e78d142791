/* Durations, counted in fixed buckets. Any thread may add to one. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_BOUNDS 11

/* The longest duration in each bucket but the last. */
extern const int64_t histogram_bounds[HISTOGRAM_BOUNDS];

struct histogram {
	_Atomic uint64_t counts[HISTOGRAM_BOUNDS + 1];
	_Atomic uint64_t sum;
};

void histogram_add(struct histogram *histogram, int64_t duration);
