/*
 * Follows a start through its pack, a little ahead of it. Not further: a listing goes stale, and the start may take
 * another way.
 */
#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/prefetch/internal.h"
#include "cache/queue/space.h"
#include "cache/remote/fetch.h"

#define BLOCK_SIZE MIB
#define FOLDERS_AHEAD 48
#define BLOCKS_AHEAD 12

#define VISIT_INTERVAL (5 * SECOND)

static void add_visit(struct prefetch_plan *plan, bool *visited, uint32_t folder, uint32_t range)
{
	uint32_t missing[PATH_MAX / 2];
	size_t count = 0;

	for (; !visited[folder] && count < ARRAY_SIZE(missing); folder = plan->pack->entries.items[folder].folder) {
		visited[folder] = true;
		missing[count++] = folder;
	}
	while (count)
		VEC_PUSH(plan->visits, (struct visit){.entry = missing[--count], .range = range});
}

struct prefetch_plan *prefetch_plan_new(struct tree *tree, struct pack *pack, enum pack_kind kind)
{
	struct prefetch_plan *plan = xcalloc(1, sizeof(*plan));
	auto_free bool *visited = xcalloc(pack->entries.count, sizeof(*visited));
	uint32_t last_folder = NONE;

	*plan = (struct prefetch_plan){.pack = pack, .tree = tree, .users = 1};
	pack->entries.items[0].folder = 0;
	for (uint32_t i = 0; i < pack->ranges.count; i++) {
		const struct pack_range *range = &pack->ranges.items[i];
		uint32_t folder = pack->entries.items[range->entry].folder;
		struct block *last = i ? &plan->blocks.items[plan->blocks.count - 1] : NULL;

		if (!last || range->offset + range->size - pack->ranges.items[last->first].offset > BLOCK_SIZE ||
		    (kind >= PACK_ALL ? folder != last_folder
		                      : plan->visits.count - last->first_visit >= FOLDERS_AHEAD / 2))
			VEC_PUSH(plan->blocks, (struct block){.first = i, .first_visit = plan->visits.count});
		plan->blocks.items[plan->blocks.count - 1].end = i + 1;
		add_visit(plan, visited, last_folder = folder, i);
	}
	return plan;
}

void prefetch_plan_release(struct prefetch_plan *plan)
{
	if (!plan || --plan->users)
		return;
	pack_free(plan->pack);
	free(plan->blocks.items);
	free(plan->visits.items);
	free(plan);
}

static bool is_usable(const struct pack *pack, uint32_t entry, const struct inode *inode)
{
	return inode && S_ISREG(inode->mode) && !(inode->flags & (INODE_DIRTY | INODE_UNPUBLISHED)) && inode->nlink &&
	       inode->checked && inode->uid == pack->status.stx_uid && inode->size == inode->seen.size &&
	       pack_confirms(&pack->entries.items[entry], &inode->seen, inode->nlink);
}

uint32_t prefetch_plan_find(const struct prefetch_plan *plan, const struct inode *inode, uint64_t position)
{
	uint32_t entry = plan ? pack_find(plan->pack, inode->seen.id) : NONE;

	if (entry == NONE || !version_matches(&plan->pack->entries.items[entry].version, &inode->seen))
		return NONE;
	return position == UINT64_MAX ? plan->pack->first_range[entry] : pack_range_at(plan->pack, entry, position);
}

struct block *prefetch_plan_block(const struct prefetch_plan *plan, uint32_t range)
{
	size_t low = 0, high = plan->blocks.count - 1;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (plan->blocks.items[middle].end <= range)
			low = middle + 1;
		else
			high = middle;
	}
	return &plan->blocks.items[low];
}

/* Finds an entry's inode, or 0. Each folder on the way is listed first, unless that is recent. */
static uint64_t resolve(struct op *op, const struct prefetch_plan *plan, uint32_t entry, unsigned depth)
{
	if (!entry || depth > PATH_MAX / 2)
		return entry ? 0 : plan->tree->root;
	uint64_t folder = resolve(op, plan, plan->pack->entries.items[entry].folder, depth + 1);

	while (folder && !op->error && !op->cache->stopping && fetch_members(op, folder) == -ERESTART)
		continue;
	return folder ? name_get(op->cache, folder, pack_name(plan->pack, entry)).local_ino : 0;
}

static void end_chore(struct op *op, struct prefetch_plan *plan)
{
	plan->tree->pending_work--;
	if (plan->users > 1) {
		plan->users--;
		return;
	}
	op_step_out(op);
	prefetch_plan_release(plan);
	op_return(op);
}

static void visit_folder(struct op *op, const struct work *work)
{
	uint64_t ino = resolve(op, work->subject, work->a, 0);

	while (ino && !op->error && !op->cache->stopping && fetch_members(op, ino) == -ERESTART)
		continue;
	const struct inode *folder = inode_get(op->cache, ino);

	/* Programs search a package's folders, but go straight to the files in a tool's cache. */
	if (folder && is_folder(folder) && policy_of(op->cache, folder).mode == MODE_PACKAGE && !op->cache->stopping)
		while (!op->error && fetch_listing(op, ino) == -ERESTART)
			continue;
	end_chore(op, work->subject);
}

static bool is_lacking(struct op *op, const struct pack *pack, const struct pack_range *range, uint64_t ino)
{
	const struct inode *inode = inode_get(op->cache, ino);

	return is_usable(pack, range->entry, inode) && content_can_be_kept(op->cache, inode) &&
	       content_first_gap(op->cache, inode, range->start, range->start + range->size) <
	               range->start + range->size;
}

/* With the lock let go. Gives each range one extent, or one of no size. */
static void read_ranges(struct store *store, const struct pack *pack, uint32_t first, uint32_t end,
                        const uint64_t *inos, extent_list *extents)
{
	auto_free char *bytes = NULL;
	int r = pack_read(pack, first, end, &bytes);

	for (uint32_t i = first; i < end; i++) {
		const struct pack_range *range = &pack->ranges.items[i];
		const char *own = bytes + (range->offset - pack->ranges.items[first].offset);

		if (r < 0 || !inos[i - first] || !pack_range_is_whole(range, own) ||
		    store_append(store, TIER_MAIN, own, range->size, range->start, extents) < 0)
			VEC_PUSH(*extents, (struct extent){0});
	}
}

static void take_ranges(struct op *op, const struct pack *pack, uint32_t first, uint32_t end, const uint64_t *inos)
{
	struct cache *cache = op->cache;
	extent_list extents = {0};

	cache->space.incoming += BLOCK_SIZE;
	op_go_to_share(op);
	read_ranges(cache->store, pack, first, end, inos, &extents);
	op_return(op);
	cache->space.incoming -= BLOCK_SIZE;
	for (uint32_t i = 0; i < extents.count; i++) {
		struct inode *inode = inode_get(cache, inos[i]);

		if (extents.items[i].size && is_usable(pack, pack->ranges.items[first + i].entry, inode) &&
		    content_can_be_kept(cache, inode)) {
			content_fill(cache, inode, &extents.items[i], 1);
			cache->counters.pack_bytes += extents.items[i].size;
		}
	}
	op_commit(op);
	store_unpin(cache->store, extents.items, extents.count);
	free(extents.items);
}

static void fetch_block(struct op *op, const struct work *work)
{
	struct prefetch_plan *plan = work->subject;
	const struct pack *pack = plan->pack;
	struct block *block = &plan->blocks.items[work->a];
	auto_free uint64_t *inos = xcalloc(block->end - block->first, sizeof(*inos));
	uint32_t first = NONE, end = 0;

	for (uint32_t i = block->first; i < block->end && !op->cache->stopping; i++) {
		uint64_t ino = resolve(op, plan, pack->ranges.items[i].entry, 0);

		if (is_lacking(op, pack, &pack->ranges.items[i], ino)) {
			inos[i - block->first] = ino;
			first = MIN(first, i);
			end = i + 1;
		}
	}
	if (end && space_has_room(op->cache, BLOCK_SIZE))
		take_ranges(op, pack, first, end, inos + (first - block->first));
	block->is_claimed = false;
	block->fetched = cache_now(op->cache);
	cache_wake(op->cache);
	end_chore(op, plan);
}

static void start_chore(struct op *op, struct prefetch_plan *plan, work_function *run, uint64_t number)
{
	plan->users++;
	plan->tree->pending_work++;
	work_add(op->cache, (struct work){.run = run, .cred = op->caller.cred, .subject = plan, .a = number});
}

void prefetch_plan_fetch(struct op *op, struct prefetch_plan *plan, struct block *block)
{
	if (!block->is_claimed)
		start_chore(op, plan, fetch_block, block - plan->blocks.items);
	block->is_claimed = true;
}

static bool is_recent(const struct op *op, int64_t stamp, int64_t interval)
{
	return stamp && op->start - stamp < interval;
}

void prefetch_plan_open_ahead(struct op *op, const struct prefetch_plan *plan, uint32_t range)
{
	const struct pack *pack = plan->pack;
	unsigned reach = streak_reach(op);

	for (uint32_t i = range + 1; i < MIN(range + 1 + reach, pack->ranges.count); i++) {
		uint32_t entry = pack->ranges.items[i].entry;
		uint64_t ino;

		index_get(op->cache->index, KEY(KNOWN, .a = pack->entries.items[entry].version.id), &ino, sizeof(ino));
		const struct inode *inode = pack->first_range[entry] == i ? inode_get(op->cache, ino) : NULL;

		if (inode)
			streak_ask_ahead(op, inode, !is_usable(pack, entry, inode));
	}
}

bool prefetch_plan_advance(struct op *op, struct prefetch_plan *plan, uint32_t range)
{
	struct block *block = prefetch_plan_block(plan, range), *end = plan->blocks.items + plan->blocks.count;
	int64_t interval = MAX(op->cache->config->package_ttl / 2, VISIT_INTERVAL);
	bool foreseen = block->is_claimed || is_recent(op, block->fetched, interval);
	size_t at = block->first_visit, horizon = at;

	while (horizon < plan->visits.count && plan->visits.items[horizon].range <= range)
		horizon++;
	at = foreseen ? horizon : at;
	horizon = MIN(horizon + FOLDERS_AHEAD, plan->visits.count);
	/* In the order of need, each block after the folders that its files are in. */
	for (unsigned count = 0; block < end && block->first_visit <= horizon && count < BLOCKS_AHEAD;
	     block++, count++) {
		size_t last = block + 1 < end ? block[1].first_visit : plan->visits.count;

		for (; at < MIN(last, horizon); at++) {
			struct visit *visit = &plan->visits.items[at];

			if (!is_recent(op, visit->scheduled, VISIT_INTERVAL)) {
				visit->scheduled = op->start;
				start_chore(op, plan, visit_folder, visit->entry);
			}
		}
		if (last <= horizon && !is_recent(op, block->fetched, interval))
			prefetch_plan_fetch(op, plan, block);
	}
	return foreseen;
}
