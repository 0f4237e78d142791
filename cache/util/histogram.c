#include "cache/util/histogram.h"
#include "cache/util/util.h"

#include <stdatomic.h>

const int64_t histogram_bounds[HISTOGRAM_BOUNDS] = {
        25 * MICROSECOND, 100 * MICROSECOND, 250 * MICROSECOND, MILLISECOND, 2500 * MICROSECOND, 10 * MILLISECOND,
        25 * MILLISECOND, 100 * MILLISECOND, 250 * MILLISECOND, SECOND,      10 * SECOND};

void histogram_add(struct histogram *histogram, int64_t duration)
{
	size_t bucket = 0;

	while (bucket < HISTOGRAM_BOUNDS && duration > histogram_bounds[bucket])
		bucket++;
	atomic_fetch_add_explicit(&histogram->counts[bucket], 1, memory_order_relaxed);
	atomic_fetch_add_explicit(&histogram->sum, duration, memory_order_relaxed);
}
