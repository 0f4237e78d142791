/*
 * Asks ahead for the opens of a thread that goes through a tree's files without a pause, as an import does: a *streak*.
 * Each file is still opened on the share, but some milliseconds early and beside the others.
 *
 * Such an answer counts only if it was asked for during the same streak and after the last lock, and only for the
 * streak's first open of the file. So a program that waits, polls or takes a lock gets the share's answer of the
 * moment.
 */
#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/prefetch/chunks.h"
#include "cache/prefetch/internal.h"

/* So many files, each opened within LONGEST_PAUSE of the last, make a streak. */
#define STREAK_LENGTH 32
#define LONGEST_PAUSE (100 * MILLISECOND)
#define ANSWER_LIFETIME (100 * MILLISECOND)
#define MOST_AHEAD 12
/* The pace is a mean over about so many opens. */
#define PACE_WEIGHT 16
#define FILE_LIMIT 16384
#define STREAK_LIMIT 256
#define FOLDER_LIMIT 1024

struct streak {
	int64_t began, last;
	int64_t pace; /* from one open to the next */
	struct map opened;
	bool asks_share; /* its last file was no bytecode, nor otherwise a cache's */
	uint64_t folder;
	unsigned opens_here, opens_before; /* in that folder, and in the one before */
	VEC(struct listed) files;          /* in that folder, in the order in which it is listed */
};

static struct streak *streak_of(const struct op *op)
{
	return op->caller.pid ? (struct streak *)map_get(&op->cache->prefetcher->streaks, op->caller.pid) : NULL;
}

static bool is_in_streak(const struct op *op)
{
	const struct streak *streak = streak_of(op);

	return streak && streak->opened.count >= STREAK_LENGTH && op->asked - streak->last <= LONGEST_PAUSE &&
	       op->cache->config->ttl >= ANSWER_LIFETIME;
}

unsigned streak_reach(const struct op *op)
{
	return is_in_streak(op) ? MIN(ANSWER_LIFETIME / 2 / (streak_of(op)->pace + 1), MOST_AHEAD) : 0;
}

bool prefetch_is_in_fast_streak(const struct op *op)
{
	return streak_reach(op) == MOST_AHEAD;
}

void prefetch_opened(struct op *op, uint64_t ino, struct policy policy)
{
	struct map *streaks = &op->cache->prefetcher->streaks;
	struct streak *streak = streak_of(op);

	if (!op->caller.pid || (!streak && streaks->count >= STREAK_LIMIT))
		return;
	if (!streak) {
		streak = xcalloc(1, sizeof(*streak));
		map_set(streaks, op->caller.pid, (uintptr_t)streak);
	}
	if (streak->last)
		streak->pace += (MIN(op->asked - streak->last, LONGEST_PAUSE) - streak->pace) / PACE_WEIGHT;
	if (!streak->last || op->asked - streak->last > LONGEST_PAUSE || streak->opened.count >= FILE_LIMIT) {
		map_clear(&streak->opened);
		streak->began = op->asked;
	}
	streak->last = cache_now(op->cache);
	streak->asks_share = policy.mode == MODE_PACKAGE;
	map_set(&streak->opened, ino, true);
}

static bool is_still_wanted(const struct op *op, const struct work *work)
{
	return !op->cache->stopping && map_get(&op->cache->prefetcher->asked_ahead, work->a) == work->b;
}

static void open_ahead(struct op *op, const struct work *work)
{
	if (is_still_wanted(op, work) && confirm_file(op, work->a, work->c) && is_still_wanted(op, work))
		map_set(&op->cache->prefetcher->answered_ahead, work->a, cache_now(op->cache));
}

static bool was_asked_in_time(const struct op *op, uint64_t ino)
{
	return (int64_t)map_get(&op->cache->prefetcher->asked_ahead, ino) >=
	       MAX(streak_of(op)->began, op->cache->last_locked);
}

static bool has_expired(const struct op *op, int64_t answered)
{
	return op->asked - answered > ANSWER_LIFETIME;
}

void streak_ask_ahead(struct op *op, const struct inode *inode, bool with_content)
{
	struct prefetcher *prefetcher = op->cache->prefetcher;
	int64_t answered = map_get(&prefetcher->answered_ahead, inode->ino), now = cache_now(op->cache);

	if (!S_ISREG(inode->mode) || inode->flags & (INODE_DIRTY | INODE_RACY) ||
	    map_get(&streak_of(op)->opened, inode->ino) ||
	    (was_asked_in_time(op, inode->ino) && !(answered && has_expired(op, answered))) ||
	    policy_of(op->cache, inode).mode != MODE_PACKAGE)
		return;
	if (prefetcher->asked_ahead.count >= FILE_LIMIT) {
		map_clear(&prefetcher->asked_ahead);
		map_clear(&prefetcher->answered_ahead);
	}
	map_set(&prefetcher->asked_ahead, inode->ino, now);
	map_remove(&prefetcher->answered_ahead, inode->ino);
	work_add(op->cache,
	         (struct work){
	                 .run = open_ahead, .cred = op->caller.cred, .a = inode->ino, .b = now, .c = with_content});
}

static void find_files(struct cache *cache, struct streak *streak)
{
	struct scan scan;
	struct name_row name;

	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = streak->folder), false) {
		scan_copy(&scan, &name, sizeof(name));
		if (name.local_ino)
			VEC_PUSH(streak->files, (struct listed){name_position(scan.name), name.local_ino});
		if (streak->files.count == FOLDER_LIMIT)
			break;
	}
	listed_sort(streak->files.items, streak->files.count);
}

void streak_follow_folder(struct op *op, const struct inode *inode)
{
	struct streak *streak = streak_of(op);
	size_t at = 0;

	if (!is_in_streak(op) || !streak->asks_share || policy_of(op->cache, inode).mode != MODE_PACKAGE)
		return;
	if (streak->folder != inode->parent) {
		streak->folder = inode->parent;
		streak->opens_before = streak->opens_here;
		streak->opens_here = streak->files.count = 0;
	}
	/* An installer that checks a tree opens one file in each package's record. */
	if (++streak->opens_here < 2 && streak->opens_before < 2)
		return;
	if (!streak->files.count)
		find_files(op->cache, streak);
	while (at < streak->files.count && streak->files.items[at].value != inode->ino)
		at++;
	unsigned reach = streak_reach(op);

	for (size_t next = at + 1; next < MIN(at + 1 + reach, streak->files.count); next++) {
		const struct inode *sibling = inode_get(op->cache, streak->files.items[next].value);

		if (sibling && has_content(sibling))
			streak_ask_ahead(op, sibling, true);
	}
}

int prefetch_has_opened(struct op *op, const struct inode *inode)
{
	int64_t answered = map_get(&op->cache->prefetcher->answered_ahead, inode->ino);

	if (!is_in_streak(op) || map_get(&streak_of(op)->opened, inode->ino) || !was_asked_in_time(op, inode->ino))
		return 0;
	if (!answered && is_being_fetched(op, inode->ino, 0))
		return ilock_await(op, inode->ino, ILOCK_FETCH);
	/* The caller has overtaken the work queue. */
	if (!answered) {
		map_remove(&op->cache->prefetcher->asked_ahead, inode->ino);
		return 0;
	}
	return !has_expired(op, answered) &&
	       inode->changed < (int64_t)map_get(&op->cache->prefetcher->asked_ahead, inode->ino);
}

void streaks_expire(struct cache *cache, bool all)
{
	struct prefetcher *prefetcher = cache->prefetcher;
	number_list threads = {0};

	MAP_FOREACH (slot, prefetcher->streaks)
		if (all || cache_now(cache) - ((struct streak *)slot->value)->last > SECOND)
			VEC_PUSH(threads, slot->key);
	VEC_FOREACH (thread, threads) {
		struct streak *streak = (struct streak *)map_get(&prefetcher->streaks, *thread);

		map_clear(&streak->opened);
		free(streak->files.items);
		free(streak);
		map_remove(&prefetcher->streaks, *thread);
	}
	free(threads.items);
	if (!prefetcher->streaks.count) {
		map_clear(&prefetcher->streaks);
		map_clear(&prefetcher->asked_ahead);
		map_clear(&prefetcher->answered_ahead);
	}
}
