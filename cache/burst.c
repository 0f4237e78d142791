#include "cache/burst.h"

#include <unistd.h>

#define BURST_NAMES 32
#define LONGEST_PAUSE (100 * MILLISECOND)
#define GROUP_LIMIT 4096

/* A run of changes by one process group. */
struct run {
	uint64_t id;
	uint32_t names;
	int64_t last;
};

static uint64_t key_of(const struct op *op)
{
	/* A caller from another pid namespace has no pid here, and is never in a burst. */
	pid_t group = op->caller.pid > 0 ? getpgid(op->caller.pid) : -1;

	return group < 0 ? 0 : (uint64_t)op->caller.cred->uid << 32 | (uint32_t)(group + 1);
}

static bool goes_on(const struct op *op, const struct run *run)
{
	int64_t longest = run->names >= BURST_NAMES ? MAX(op->cache->config->delay, LONGEST_PAUSE) : LONGEST_PAUSE;

	return op->start - run->last <= longest;
}

static void drop_ended(const struct op *op)
{
	struct map kept = {0};

	MAP_FOREACH (slot, op->cache->bursts) {
		if (goes_on(op, (struct run *)slot->value))
			map_set(&kept, slot->key, slot->value);
		else
			free((void *)slot->value);
	}
	map_clear(&op->cache->bursts);
	op->cache->bursts = kept;
}

void burst_count(struct op *op)
{
	uint64_t key = op->counted ? 0 : key_of(op);
	if (!key)
		return;
	struct run *run = (struct run *)map_get(&op->cache->bursts, key);

	if (!run) {
		if (op->cache->bursts.count % GROUP_LIMIT == GROUP_LIMIT - 1)
			drop_ended(op);
		run = xcalloc(1, sizeof(*run));
		map_set(&op->cache->bursts, key, (uintptr_t)run);
	}
	if (!run->names || !goes_on(op, run))
		*run = (struct run){.id = op->start};
	run->last = MAX(run->last, op->start);
	op->in_burst = run->names >= BURST_NAMES;
	run->names += !op->in_burst;
	op->burst = run->id;
	op->counted = true;
}

uint64_t burst_of(struct op *op)
{
	const struct run *run = (struct run *)map_get(&op->cache->bursts, key_of(op));

	return run && run->names >= BURST_NAMES && goes_on(op, run) ? run->id : 0;
}

void burst_credit(struct op *op)
{
	struct run *run = (struct run *)map_get(&op->cache->bursts, key_of(op));
	int64_t now = cache_now(op->cache);

	if (run && goes_on(op, run))
		run->last = MIN(now, run->last + now - op->start) + (op->will_reopen ? now - op->start : 0);
}

void bursts_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->bursts)
		free((void *)slot->value);
	map_clear(&cache->bursts);
}
