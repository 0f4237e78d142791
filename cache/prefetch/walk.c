/*
 * Keeps ahead of a program that walks a tree, such as du, rm or rsync. Each user has a list of the folders that such a
 * walk would come to, in depth-first order, and those just after the one being read are listed ahead.
 *
 * Each folder that is listed ahead costs a credit, and each that is then read earns two. So a walk soon has the whole
 * lead, and a program that only picks a few folders costs the share little.
 */
#include <sys/queue.h>

#include "cache/inode/frozen.h"
#include "cache/inode/policy.h"
#include "cache/prefetch/internal.h"
#include "cache/queue/queue.h"
#include "cache/remote/fetch.h"
#include "cache/remote/gate.h"
#include "cache/remote/rights.h"

#define LEAD 64
#define STOP_LIMIT 8192
#define SCAN_LIMIT 8192
/* Any listing earns one part of a credit, so that a walk is noticed among other work. */
#define CREDIT 8
#define FIRST_CREDIT (4 * CREDIT)
#define MOST_CREDIT (2 * LEAD * CREDIT)
#define FORGET_AFTER (2 * SECOND)

struct stop {
	TAILQ_ENTRY(stop) link;
	uint64_t ino;
	int64_t asked;
	bool is_expanded; /* its subfolders follow it */
};

struct walk {
	TAILQ_HEAD(stops, stop) stops;
	struct map by_ino;
	int64_t last_listed;
	unsigned listings, credit;
	bool wants_members; /* the program asks for the attributes of files too */
};

static void drop_stop(struct walk *walk, struct stop *stop)
{
	TAILQ_REMOVE(&walk->stops, stop, link);
	map_remove(&walk->by_ino, stop->ino);
	free(stop);
}

static struct walk *walk_of(const struct op *op)
{
	return (struct walk *)map_get(&op->cache->prefetcher->walks, (uint64_t)op->caller.cred->uid + 1);
}

static struct stop *stop_at(const struct walk *walk, uint64_t ino)
{
	return walk ? (struct stop *)map_get(&walk->by_ino, ino) : NULL;
}

static void add_stop(struct walk *walk, struct stop *after, uint64_t ino)
{
	struct stop *last = TAILQ_LAST(&walk->stops, stops);

	if (stop_at(walk, ino))
		return;
	if (walk->by_ino.count >= STOP_LIMIT && last != after)
		drop_stop(walk, last);
	struct stop *stop = xcalloc(1, sizeof(*stop));

	stop->ino = ino;
	if (after)
		TAILQ_INSERT_AFTER(&walk->stops, after, stop, link);
	else
		TAILQ_INSERT_HEAD(&walk->stops, stop, link);
	map_set(&walk->by_ino, ino, (uintptr_t)stop);
}

static void expand(struct cache *cache, struct walk *walk, struct stop *stop)
{
	const struct inode *folder = inode_get(cache, stop->ino);
	VEC(struct listed) subfolders = {0};
	unsigned looked = 0;
	struct scan scan;
	struct name_row name;

	if (stop->is_expanded || !folder || folder->nlink == 2)
		return;
	stop->is_expanded = true;
	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = stop->ino), false) {
		scan_copy(&scan, &name, sizeof(name));
		const struct inode *inode = inode_get(cache, name.local_ino);

		if (inode && is_folder(inode) && !(inode->flags & INODE_UNPUBLISHED))
			VEC_PUSH(subfolders, (struct listed){name_position(scan.name), inode->ino});
		if (++looked == SCAN_LIMIT)
			break;
	}
	listed_sort(subfolders.items, subfolders.count);
	while (subfolders.count)
		add_stop(walk, stop, subfolders.items[--subfolders.count].value);
	free(subfolders.items);
}

static void visit(struct op *op, const struct work *work);

static void ask_from(struct op *op, struct walk *walk, struct stop *stop, unsigned count)
{
	for (; stop && count-- && walk->credit >= CREDIT; stop = TAILQ_NEXT(stop, link)) {
		if (stop->asked && op->start - stop->asked < op->cache->config->ttl / 4 * 3)
			continue;
		const struct inode *folder = inode_get(op->cache, stop->ino);

		stop->asked = op->start;
		walk->credit -= CREDIT;
		work_add(op->cache, (struct work){.run = visit, .cred = op->caller.cred, .a = stop->ino});
		/* What it held when it was last listed is a good guess. */
		if (folder && folder->listed)
			expand(op->cache, walk, stop);
	}
}

static void visit(struct op *op, const struct work *work)
{
	struct cache *cache = op->cache;
	struct walk *walk = walk_of(op);

	if (cache->stopping || !stop_at(walk, work->a))
		return;
	bool wants_members = walk->wants_members;
	struct policy policy = policy_in(cache, work->a);

	/* Without its ACL, each name in the folder would cost the walk a request. */
	if (wants_members || is_tool_mode(policy.mode))
		gate_learn(op, work->a);
	fetch_for_walk(op, work->a, wants_members);

	/* A walk that removes would wait in each folder to hear that it may. */
	if (policy.tree && !op->error && queue_find(cache, work->cred->uid, QUEUE_TREE, policy.tree))
		rights_check_change(op, work->a, policy.tree);
	walk = walk_of(op);
	if (stop_at(walk, work->a))
		expand(cache, walk, stop_at(walk, work->a));
}

void walk_advance(struct op *op, const struct inode *folder)
{
	struct walk *walk = walk_of(op);

	if (!op->cache->config->ttl || frozen_covers(op, folder->listed) || folder->flags & INODE_UNPUBLISHED)
		return;
	if (!walk) {
		walk = xcalloc(1, sizeof(*walk));
		TAILQ_INIT(&walk->stops);
		walk->credit = FIRST_CREDIT;
		map_set(&op->cache->prefetcher->walks, (uint64_t)op->caller.cred->uid + 1, (uintptr_t)walk);
	}
	walk->last_listed = op->start;
	walk->listings += !!stop_at(walk, folder->ino);
	add_stop(walk, NULL, folder->ino);
	struct stop *stop = stop_at(walk, folder->ino);

	walk->credit = MIN(walk->credit + (stop->asked ? 2 * CREDIT : 1), (unsigned)MOST_CREDIT);
	expand(op->cache, walk, stop);
	if (walk->listings >= 2)
		ask_from(op, walk, TAILQ_NEXT(stop, link), LEAD);
	drop_stop(walk, stop);
}

void prefetch_members_wanted(struct op *op)
{
	if (walk_of(op))
		walk_of(op)->wants_members = true;
}

void walks_expire(struct cache *cache, bool all)
{
	struct map *walks = &cache->prefetcher->walks;
	number_list users = {0};

	MAP_FOREACH (slot, *walks)
		if (all || cache_now(cache) - ((struct walk *)slot->value)->last_listed > FORGET_AFTER)
			VEC_PUSH(users, slot->key);
	VEC_FOREACH (user, users) {
		struct walk *walk = (struct walk *)map_get(walks, *user);

		MAP_FOREACH (slot, walk->by_ino)
			free((void *)slot->value);
		map_clear(&walk->by_ino);
		free(walk);
		map_remove(walks, *user);
	}
	free(users.items);
	if (!walks->count)
		map_clear(walks);
}
