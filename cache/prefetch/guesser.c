/* Where a tree has no pack, guesses that what lies beside a file or beneath a folder is needed next. */
#include <string.h>

#include "cache/config/builtin.h"
#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/prefetch/chunks.h"
#include "cache/prefetch/internal.h"
#include "cache/remote/fetch.h"

#define SIBLINGS_AT_ONCE 24
#define SUBFOLDER_LIMIT 32
#define LONGEST_PAUSE SECOND
#define SCAN_LIMIT 1024
#define BACKLOG_LIMIT 512

static bool is_swamped(const struct cache *cache)
{
	return work_backlog(cache) > BACKLOG_LIMIT;
}

static void fetch_sibling(struct op *op, const struct work *work)
{
	const struct inode *inode = inode_get(op->cache, work->a);

	if (inode && !has_content(inode) && !op->cache->stopping && !is_being_fetched(op, work->a, 0))
		fetch_file(op, work->a, work->cred);
}

static const char *suffix_of(const char *name)
{
	return strrchr(name, '.') ? strrchr(name, '.') : "";
}

void siblings_fetch(struct op *op, const struct inode *inode)
{
	struct cache *cache = op->cache;
	struct live *live = live_find(cache, inode->parent);
	unsigned count = 0, looked = 0;
	struct scan scan;
	struct name_row name;

	if (!live || is_swamped(cache))
		return;
	/* One file alone proves nothing, and those that were asked for are still on their way. */
	if (!live->missed_files && op->start - cache->prefetcher->last_missed < LONGEST_PAUSE)
		live->missed_files = 1; /* the last miss, in another folder, counts here too */
	cache->prefetcher->last_missed = op->start;
	if (live->missed_files++ % (SIBLINGS_AT_ONCE / 4) != 1)
		return;
	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = inode->parent), false) {
		scan_copy(&scan, &name, sizeof(name));
		const struct inode *sibling = strcmp(suffix_of(scan.name), suffix_of(inode->name)) == 0
		                                      ? inode_get(cache, name.local_ino)
		                                      : NULL;

		if (sibling && sibling != inode && S_ISREG(sibling->mode) && sibling->size &&
		    sibling->size <= SMALL_FILE && !has_content(sibling)) {
			work_add(cache,
			         (struct work){.run = fetch_sibling, .cred = op->caller.cred, .a = sibling->ino});
			count++;
		}
		if (count == SIBLINGS_AT_ONCE || ++looked == SCAN_LIMIT)
			break;
	}
}

static void find_subfolders(struct cache *cache, uint64_t folder, number_list *inos, bool caches_only)
{
	unsigned looked = 0;
	struct scan scan;
	struct name_row name;

	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = folder), false) {
		scan_copy(&scan, &name, sizeof(name));
		const struct inode *inode = inode_get(cache, name.local_ino);

		if (inode && is_folder(inode) && (!caches_only || policy_of(cache, inode).mode == MODE_CACHE))
			VEC_PUSH(*inos, inode->ino);
		if (++looked == SCAN_LIMIT)
			break;
	}
}

/* What a tool has cached about a folder's files is read with them. */
static void list_folder(struct op *op, const struct work *work)
{
	number_list inos = {0};

	VEC_PUSH(inos, work->a);
	for (size_t i = 0; i < inos.count && i <= SUBFOLDER_LIMIT; i++) {
		while (!op->error && !op->cache->stopping && fetch_members(op, inos.items[i]) == -ERESTART)
			continue;
		const struct inode *folder = i ? NULL : inode_get(op->cache, work->a);

		if (folder && policy_of(op->cache, folder).mode == MODE_PACKAGE)
			find_subfolders(op->cache, work->a, &inos, true);
	}
	free(inos.items);
}

void subfolders_list(struct op *op, uint64_t folder)
{
	struct cache *cache = op->cache;
	struct live *live = live_find(cache, folder);
	number_list inos = {0};

	if (!live || is_swamped(cache) ||
	    (live->listed_ahead && op->start - live->listed_ahead < cache->config->package_ttl))
		return;
	live->listed_ahead = op->start;
	find_subfolders(cache, folder, &inos, false);
	if (inos.count > SUBFOLDER_LIMIT) {
		inos.count = 0;
		find_subfolders(cache, folder, &inos, true);
	}
	VEC_FOREACH (ino, inos)
		if (!members_are_known(op, inode_get(cache, *ino)))
			work_add(cache, (struct work){.run = list_folder, .cred = op->caller.cred, .a = *ino});
	free(inos.items);
}

static void list_record(struct op *op, const struct work *work)
{
	if (!op->cache->stopping)
		fetch_for_walk(op, work->a, true);
}

void records_list(struct op *op, uint64_t folder)
{
	struct cache *cache = op->cache;
	struct live *live = live_find(cache, folder);
	number_list inos = {0};

	if (!live || is_swamped(cache) ||
	    (live->records_listed && op->start - live->records_listed < cache->config->ttl / 2))
		return;
	live->records_listed = op->start;
	find_subfolders(cache, folder, &inos, false);
	VEC_FOREACH (ino, inos)
		if (builtin_is_record_folder(inode_get(cache, *ino)->name))
			work_add(cache, (struct work){.run = list_record, .cred = op->caller.cred, .a = *ino});
	free(inos.items);
}
