#include "cache/inode/ilock.h"

#include <assert.h>

#include "cache/inode/state.h"

/* One inode's locks. It exists while a call has one or waits for one. */
struct ilocks {
	uint64_t ino;
	LIST_HEAD(, ilock_hold) holds[ILOCK_KINDS];
	LIST_HEAD(, sleeper) sleepers;
	unsigned users;
};

struct ilock_hold {
	LIST_ENTRY(ilock_hold) of_inode, of_op;
	struct ilocks *inode;
	struct op *op;
	struct ilock_range range;
};

struct sleeper {
	LIST_ENTRY(sleeper) link;
	enum ilock kind;
	pthread_cond_t released;
};

struct ilock_table {
	struct map by_ino;
};

struct ilock_table *ilock_table_new(void)
{
	return xcalloc(1, sizeof(struct ilock_table));
}

void ilock_table_free(struct ilock_table *table)
{
	assert(!table->by_ino.count);
	map_clear(&table->by_ino);
	free(table);
}

static struct ilocks *find(struct cache *cache, uint64_t ino)
{
	return ino ? (struct ilocks *)map_get(&cache->ilocks->by_ino, ino) : NULL;
}

static struct ilocks *use(struct cache *cache, uint64_t ino)
{
	struct ilocks *inode = find(cache, ino);

	if (!inode) {
		inode = xcalloc(1, sizeof(*inode));
		inode->ino = ino;
		map_set(&cache->ilocks->by_ino, ino, (uintptr_t)inode);
	}
	inode->users++;
	return inode;
}

static void end_use(struct cache *cache, struct ilocks *inode)
{
	if (--inode->users)
		return;
	map_remove(&cache->ilocks->by_ino, inode->ino);
	free(inode);
}

static struct ilock_hold *first_hold(struct cache *cache, uint64_t ino, enum ilock kind)
{
	const struct ilocks *inode = find(cache, ino);

	return inode ? LIST_FIRST(&inode->holds[kind]) : NULL;
}

static struct ilock_hold *own_hold(const struct op *op, uint64_t ino, enum ilock kind)
{
	struct ilock_hold *hold = ilock_has_any(op, kind) ? first_hold(op->cache, ino, kind) : NULL;

	while (hold && hold->op != op)
		hold = LIST_NEXT(hold, of_inode);
	return hold;
}

void ilock_take_range(struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range)
{
	if (!ino)
		return;
	struct ilock_hold *hold = own_hold(op, ino, kind);

	if (!hold) {
		hold = xrealloc(NULL, sizeof(*hold));
		hold->inode = use(op->cache, ino);
		hold->op = op;
		LIST_INSERT_HEAD(&hold->inode->holds[kind], hold, of_inode);
		LIST_INSERT_HEAD(&op->ilocks.holds[kind], hold, of_op);
	}
	hold->range = range;
}

void ilock_take(struct op *op, uint64_t ino, enum ilock kind)
{
	ilock_take_range(op, ino, kind, ILOCK_WHOLE);
}

static void release(struct ilock_hold *hold, enum ilock kind)
{
	struct sleeper *sleeper;

	LIST_FOREACH (sleeper, &hold->inode->sleepers, link)
		if (sleeper->kind == kind)
			pthread_cond_signal(&sleeper->released);
	LIST_REMOVE(hold, of_inode);
	LIST_REMOVE(hold, of_op);
	end_use(hold->op->cache, hold->inode);
	free(hold);
}

void ilock_release(struct op *op, uint64_t ino, enum ilock kind)
{
	struct ilock_hold *hold = own_hold(op, ino, kind);

	if (hold)
		release(hold, kind);
}

void ilock_release_all(struct op *op, enum ilock kind)
{
	for (struct ilock_hold *hold = LIST_FIRST(&op->ilocks.holds[kind]), *next; hold; hold = next) {
		next = LIST_NEXT(hold, of_op);
		release(hold, kind);
	}
}

bool ilock_is_held(struct cache *cache, uint64_t ino, enum ilock kind)
{
	return first_hold(cache, ino, kind);
}

bool ilock_is_mine(const struct op *op, uint64_t ino, enum ilock kind)
{
	return own_hold(op, ino, kind);
}

static bool is_in_way(const struct ilock_hold *hold, const struct op *op, struct ilock_range range)
{
	return hold->op != op && hold->range.first <= range.last && range.first <= hold->range.last;
}

bool ilock_is_theirs(const struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range)
{
	const struct ilock_hold *hold = first_hold(op->cache, ino, kind);

	while (hold && !is_in_way(hold, op, range))
		hold = LIST_NEXT(hold, of_inode);
	return hold;
}

uint64_t ilock_first_theirs(const struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range)
{
	uint64_t first = range.last + 1;

	for (const struct ilock_hold *hold = first_hold(op->cache, ino, kind); hold; hold = LIST_NEXT(hold, of_inode))
		if (is_in_way(hold, op, range))
			first = MIN(first, MAX(hold->range.first, range.first));
	return first;
}

bool ilock_has_any(const struct op *op, enum ilock kind)
{
	return !LIST_EMPTY(&op->ilocks.holds[kind]);
}

bool ilock_has_none_from(const struct op *op, enum ilock kind)
{
	while (kind < ILOCK_KINDS && !ilock_has_any(op, kind))
		kind++;
	return kind == ILOCK_KINDS;
}

bool ilock_find_pair(struct cache *cache, const struct map *inos, enum ilock one, enum ilock other)
{
	MAP_FOREACH (slot, cache->ilocks->by_ino)
		if (map_get(inos, slot->key) && ilock_is_held(cache, slot->key, one) &&
		    ilock_is_held(cache, slot->key, other))
			return true;
	return false;
}

const struct op *ilock_holder(struct cache *cache, uint64_t ino, enum ilock kind, unsigned which)
{
	const struct ilock_hold *hold = first_hold(cache, ino, kind);

	while (hold && which--)
		hold = LIST_NEXT(hold, of_inode);
	return hold ? hold->op : NULL;
}

void ilock_await_release(struct op *op, uint64_t ino, enum ilock kind, int64_t longest)
{
	struct ilocks *inode = use(op->cache, ino);
	struct sleeper sleeper = {.kind = kind, .released = PTHREAD_COND_INITIALIZER};

	ilock_release_all(op, ILOCK_PATH);
	assert(kind >= ILOCK_RELEASE && ilock_has_none_from(op, kind));
	LIST_INSERT_HEAD(&inode->sleepers, &sleeper, link);
	op_wait_on(op, &sleeper.released, longest);
	LIST_REMOVE(&sleeper, link);
	pthread_cond_destroy(&sleeper.released);
	end_use(op->cache, inode);
}

int ilock_await_range(struct op *op, uint64_t ino, enum ilock kind, struct ilock_range range)
{
	if (!ilock_is_theirs(op, ino, kind, range))
		return 0;
	ilock_await_release(op, ino, kind, FOREVER);
	return -ERESTART;
}

int ilock_await(struct op *op, uint64_t ino, enum ilock kind)
{
	return ilock_await_range(op, ino, kind, ILOCK_WHOLE);
}

int ilock_await_afresh(struct op *op, uint64_t ino, enum ilock kind)
{
	if (ilock_is_theirs(op, ino, kind, ILOCK_WHOLE))
		op_stand_back(op);
	return ilock_await(op, ino, kind);
}
