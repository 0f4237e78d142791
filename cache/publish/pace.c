#include "cache/publish/pace.h"

#define FEWEST_STEPS 64
#define FIRST_WINDOW 16.0
#define SMALLEST_WINDOW 0.2
#define LARGEST_WINDOW 127.0
/* Below this, a delay is the local scheduler's and not the share's. */
#define SHORTEST_LATENCY (700 * MICROSECOND)
#define IDLE_INTERVAL (10 * SECOND)
#define PROBE_CALLS 24
#define PROBE_INTERVAL (20 * MILLISECOND)

void pace_init(struct pace *pace, size_t steps)
{
	*pace = (struct pace){.window = FIRST_WINDOW, .adapts = steps >= FEWEST_STEPS};
}

unsigned pace_depth(const struct pace *pace)
{
	return MAX((unsigned)pace->window, 1);
}

int64_t pace_count(struct pace *pace, int64_t latency)
{
	pace->calls++;
	return pace->window < 1 ? (int64_t)((double)MIN(latency, 4 * pace->idle_latency) * (1 / pace->window - 1)) : 0;
}

bool pace_wants_idle(const struct pace *pace, int64_t now)
{
	return pace->adapts && (!pace->idle_timed || now - pace->idle_timed > IDLE_INTERVAL);
}

void pace_take_idle(struct pace *pace, int64_t now, int64_t latency)
{
	pace->idle_latency = MAX(latency, SHORTEST_LATENCY);
	pace->idle_timed = now;
}

bool pace_wants_probe(const struct pace *pace, int64_t now)
{
	return pace->adapts && pace->calls >= PROBE_CALLS && now - pace->last_probe >= PROBE_INTERVAL;
}

void pace_take_probe(struct pace *pace, int64_t now, int64_t latency)
{
	/* Where parallel calls buy little, as under a cap on IOPS, they may cost others little. */
	double tolerated = (double)pace->idle_latency * MIN(1.25 + pace->window / 4, 3.0);
	double change = (double)latency <= tolerated ? 1.2 : (double)latency <= 3 * tolerated ? 0.85 : 0.6;

	pace->window = MIN(MAX(pace->window * change, SMALLEST_WINDOW), LARGEST_WINDOW);
	pace->last_probe = now;
	pace->calls = 0;
}
