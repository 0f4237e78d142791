#include "cache/admin/budget.h"
#include "cache/admin/housekeeping.h"
#include "cache/admin/root.h"
#include "cache/inode/failover.h"
#include "cache/queue/space.h"

#include <sys/vfs.h>

#define USUAL_FLOOR (4 * GIB)
#define FLOOR_PARTS 20

static uint64_t less(uint64_t amount, uint64_t part)
{
	return amount - MIN(part, amount);
}

/* A cache may have what the others leave, and an equal part at any rate: those that have more then give it up. */
void budget_tick(struct op *op)
{
	struct cache *cache = op->cache;
	const struct config *config = cache->config;
	uint64_t used = store_used(cache->store) + cache->space.index;
	struct statfs disk;

	if (has_failed_over(cache) && cache->space.size)
		return;
	op_step_out(op);
	cache_usage_tell(cache->housekeeper->usage, used);
	struct neighbours others = cache_root_survey(config);
	int r = fstatfs(cache->folder, &disk);

	op_return(op);
	auto_free char *idle = others.oldest_idle;

	if (r < 0)
		return;
	uint64_t floor =
	        config->min_free ? config->min_free : MIN(disk.f_blocks * disk.f_bsize / FLOOR_PARTS, USUAL_FLOOR);
	uint64_t room = used + others.used + disk.f_bavail * disk.f_bsize;

	if (!cache->space.budget)
		cache->space.budget = config->cache_size ? config->cache_size : room / 2;
	uint64_t budget = MIN(cache->space.budget, less(room, floor));

	space_set_size(cache, MAX(less(budget, others.used), less(budget, others.stranded) / (others.mounted + 1)));
	if (idle && used + others.used > budget / 4 * 3) {
		op_step_out(op);
		cache_drop_idle(idle);
		op_return(op);
	}
}
