#include "cache/inode/anchor.h"

#include <sys/resource.h>
#include <unistd.h>

#include "cache/inode/holders.h"
#include "cache/inode/policy.h"
#include "cache/inode/share_path.h"
#include "cache/inode/work.h"

#define ANCHOR_LIMIT 2048
/* Of the daemon's descriptors, anchors take one in so many at most. */
#define DESCRIPTOR_SHARE 8

struct anchors {
	TAILQ_HEAD(, anchor) by_use;
	struct map by_ino, by_fingerprint;
	bool is_trimming;
};

struct anchors *anchors_new(void)
{
	struct anchors *anchors = xcalloc(1, sizeof(*anchors));

	TAILQ_INIT(&anchors->by_use);
	return anchors;
}

static size_t limit(void)
{
	struct rlimit files = {0};

	getrlimit(RLIMIT_NOFILE, &files);
	return MIN(files.rlim_cur / DESCRIPTOR_SHARE, ANCHOR_LIMIT);
}

void anchor_release(struct anchor *anchor)
{
	if (!anchor || --anchor->users)
		return;
	close(anchor->fd);
	free(anchor);
}

void anchor_drop(struct cache *cache, uint64_t ino)
{
	struct anchors *anchors = cache->anchors;
	struct anchor *anchor = (struct anchor *)map_get(&anchors->by_ino, ino);

	if (!anchor)
		return;
	map_remove(&anchors->by_ino, ino);
	if (anchor->fingerprint && map_get(&anchors->by_fingerprint, anchor->fingerprint) == ino)
		map_remove(&anchors->by_fingerprint, anchor->fingerprint);
	TAILQ_REMOVE(&anchors->by_use, anchor, link);
	anchor_release(anchor);
}

static struct anchor *anchor_of(struct cache *cache, uint64_t ino)
{
	struct anchor *anchor = ino ? (struct anchor *)map_get(&cache->anchors->by_ino, ino) : NULL;
	const struct inode *folder = anchor ? inode_get(cache, ino) : NULL;

	/* Publishing may have merged the folder into another, or made it again. */
	if (folder && folder->seen.id == anchor->id && !anchor->is_stale)
		return anchor;
	if (anchor)
		anchor_drop(cache, ino);
	return NULL;
}

struct anchor *anchor_use(struct cache *cache, uint64_t ino)
{
	struct anchor *anchor = anchor_of(cache, ino);

	if (anchor) {
		anchor->users++;
		TAILQ_REMOVE(&cache->anchors->by_use, anchor, link);
		TAILQ_INSERT_TAIL(&cache->anchors->by_use, anchor, link);
	}
	return anchor;
}

struct inode *anchor_find(struct cache *cache, const struct statx *status)
{
	uint64_t ino = fingerprint_of(status) ? map_get(&cache->anchors->by_fingerprint, fingerprint_of(status)) : 0;
	const struct anchor *anchor = anchor_of(cache, ino);

	return anchor && anchor->id == status->stx_ino ? inode_get(cache, ino) : NULL;
}

bool anchor_is_possible(struct cache *cache, const struct inode *folder)
{
	return folder && is_folder(folder) && folder->ino != ROOT_INO && folder->share_links && folder->seen.id &&
	       !anchor_of(cache, folder->ino);
}

bool anchor_is_due(struct cache *cache, const struct inode *folder)
{
	if (!anchor_is_possible(cache, folder))
		return false;
	return !is_tool_mode(policy_in(cache, folder->parent).mode);
}

/* Drops the half that was used least lately, but for folders that something is seen to hold. */
static void trim(struct op *op)
{
	struct anchors *anchors = op->cache->anchors;
	auto_map struct map holds = {0};
	size_t goal = limit() / 2;

	anchors->is_trimming = true;
	holders_find(op, &holds);
	anchors->is_trimming = false;
	for (struct anchor *anchor = TAILQ_FIRST(&anchors->by_use), *next; anchor && anchors->by_ino.count > goal;
	     anchor = next) {
		next = TAILQ_NEXT(anchor, link);
		if (!(map_get(&holds, anchor->ino) & HOLD_USED) || holds.count > goal)
			anchor_drop(op->cache, anchor->ino);
	}
}

int anchor_take(struct op *op, uint64_t ino, const struct cred *cred)
{
	struct anchors *anchors = op->cache->anchors;
	struct statx status = {0};
	auto_close int fd = -1;
	SHARE_PATH(where);
	int r;

	if (anchors->by_ino.count >= limit() && !anchors->is_trimming)
		trim(op);
	if (anchors->by_ino.count >= 2 * limit() || !anchor_is_possible(op->cache, inode_get(op->cache, ino)))
		return 0;
	while ((r = share_path_of(op, ino, 0, &where)) == -ERESTART && !op->error)
		continue;
	if (r < 0)
		return r;
	op_go_to_share(op);
	r = share_path_open(op, cred, &where);
	if (r >= 0)
		r = fd = share_open_folder(where.fd, cred, where.name);
	if (r >= 0)
		r = SHARE(IDENTIFY, cred, .fd = fd, .flags = AT_STATX_DONT_SYNC, .buffer = &status);
	op_return(op);
	const struct inode *folder = inode_get(op->cache, ino);

	if (r < 0 || !anchor_is_possible(op->cache, folder) || folder->seen.id != status.stx_ino)
		return MIN(r, 0);
	struct anchor *anchor = xcalloc(1, sizeof(*anchor));

	*anchor = (struct anchor){.ino = ino,
	                          .id = status.stx_ino,
	                          .fingerprint = fingerprint_of(&status),
	                          .fd = take_fd(&fd),
	                          .users = 1};
	TAILQ_INSERT_TAIL(&anchors->by_use, anchor, link);
	map_set(&anchors->by_ino, ino, (uintptr_t)anchor);
	if (anchor->fingerprint)
		map_set(&anchors->by_fingerprint, anchor->fingerprint, ino);
	return 1;
}

void anchor_now(struct op *op, uint64_t ino)
{
	anchor_take(op, ino, op->caller.cred);
}

static void anchor_work(struct op *op, const struct work *work)
{
	if (!op->cache->stopping && live_find(op->cache, work->a))
		anchor_now(op, work->a);
}

void anchor_soon(struct op *op, const struct inode *folder)
{
	struct live *live = anchor_is_possible(op->cache, folder) ? live_find(op->cache, folder->ino) : NULL;

	if (!live || (live->anchor_asked && op->start - live->anchor_asked < SECOND))
		return;
	live->anchor_asked = op->start;
	work_add(op->cache, (struct work){.run = anchor_work, .cred = op->caller.cred, .a = folder->ino});
}

void anchor_beneath(struct op *op, uint64_t ino)
{
	auto_map struct map holds = {0};

	holders_find(op, &holds);
	MAP_FOREACH (slot, holds)
		if (slot->value & HOLD_USED && inode_is_beneath(op->cache, slot->key, ino))
			anchor_now(op, slot->key);
}

void anchors_free(struct cache *cache)
{
	number_list inos = {0};

	MAP_FOREACH (slot, cache->anchors->by_ino)
		VEC_PUSH(inos, slot->key);
	VEC_FOREACH (ino, inos)
		anchor_drop(cache, *ino);
	free(inos.items);
	map_clear(&cache->anchors->by_ino);
	map_clear(&cache->anchors->by_fingerprint);
	free(cache->anchors);
}
