/* Where a tree has no pack, guesses that what lies beside a file or beneath a folder is needed next. */
#include <string.h>

#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/prefetch/chunks.h"
#include "cache/prefetch/internal.h"
#include "cache/queue/queue.h"
#include "cache/remote/fetch.h"

#define SIBLINGS_AT_ONCE 24
#define SUBFOLDER_LIMIT 32
#define CONFIRMED_AT_ONCE 96
#define WATCH_LIMIT 12
#define WATCH_PAUSE (200 * MILLISECOND)
#define LARGEST_WATCHED (32 * KIB)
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
	struct name name;

	if (!live || is_swamped(cache))
		return;
	/* One file alone proves nothing, and those that were asked for are still on their way. */
	if (!live->missed_files && op->start - cache->prefetcher->last_missed < WALK_PAUSE)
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
	struct name name;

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

static void confirm_folder(struct op *op, const struct work *work)
{
	if (!op->cache->stopping)
		fetch_confirmation(op, work->a);
}

void neighbours_confirm(struct op *op, uint64_t folder, bool with_siblings)
{
	struct cache *cache = op->cache;
	number_list inos = {0};
	size_t count = 0;

	VEC_PUSH(inos, folder);
	if (with_siblings)
		VEC_PUSH(inos, inode_get(cache, folder)->parent);
	for (size_t i = 0;
	     i < inos.count && i / 2 < CONFIRMED_AT_ONCE && count < CONFIRMED_AT_ONCE && !is_swamped(cache); i++) {
		const struct inode *inode = inode_get(cache, inos.items[i]);
		struct live *live = live_find(cache, inos.items[i]);

		if (!inode || !(inode->flags & INODE_COMPLETE) || inode->flags & INODE_UNPUBLISHED ||
		    (live && op->start - live->confirmed_ahead < cache->config->ttl / 2))
			continue;
		if (live)
			live->confirmed_ahead = op->start;
		if (i)
			work_add(cache, (struct work){.run = confirm_folder, .cred = op->caller.cred, .a = inode->ino});
		count++;
		find_subfolders(cache, inode->ino, &inos, false);
	}
	free(inos.items);
}

static void watch_folder(struct op *op, const struct work *work)
{
	struct cache *cache = op->cache;
	const struct inode *folder;

	while (!op->error && !cache->stopping && queue_is_growing(op, work->cred->uid) &&
	       (folder = inode_get(cache, work->a)) && folder->busy) {
		fetch_confirmation(op, work->a);
		op_stand_back(op);
		op_step_out(op);
		sleep_for(WATCH_PAUSE);
		op_return(op);
		op->start = cache_now(cache);
	}
	map_remove(&cache->prefetcher->watched, work->a);
}

/* An installer passes through the folders above its work all the time, and would wait for each once in every ttl. */
void prefetch_watch(struct op *op, const struct inode *folder)
{
	struct map *watched = &op->cache->prefetcher->watched;

	if (watched->count >= WATCH_LIMIT || map_get(watched, folder->ino) || !op->caller.pid ||
	    !queue_is_growing(op, op->caller.cred->uid) || folder->size > LARGEST_WATCHED ||
	    op->cache->config->ttl <= 2 * WATCH_PAUSE)
		return;
	map_set(watched, folder->ino, true);
	work_add(op->cache, (struct work){.run = watch_folder, .cred = op->caller.cred, .a = folder->ino});
}
