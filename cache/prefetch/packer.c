/* Packs a tree once its owner has stopped changing and using it. */
#include <string.h>

#include "cache/inode/content.h"
#include "cache/inode/status.h"
#include "cache/pack/grow.h"
#include "cache/prefetch/internal.h"
#include "cache/queue/queue.h"
#include "cache/remote/refresh.h"

#define IDLE (3 * SECOND)
#define FEWEST_CHANGES 64
#define FEWEST_SURPRISES 16
#define BACKGROUND_THREADS 4
#define ASKED_THREADS 16
#define PAUSE_AFTER_FAILURE (600 * SECOND)
#define FORGET_AFTER (180 * SECOND)

#define FINISH_LIMIT (60 * SECOND)

struct builder {
	struct cache *cache;
	struct caller caller;
};

/* Publishing leaves the ctime unknown. It is then confirmed if the share has not moved it since. */
static bool has_ctime(const struct op *op, const struct inode *inode, const struct pack_entry *entry)
{
	struct timespec now = wall_now(), ctime = entry->version.ctime;

	if (inode->seen.ctime.tv_sec)
		return same_time(inode->seen.ctime, ctime);
	return inode->changed >= op->cache->born && ctime.tv_sec > 0 && ctime.tv_sec <= now.tv_sec + 10 &&
	       (now.tv_sec - ctime.tv_sec) * SECOND + now.tv_nsec - ctime.tv_nsec >=
	               op->start - inode->changed - MILLISECOND * 20;
}

static int read_cached(struct op *op, const struct pack_entry *entry, const struct pack_range *range, void *buffer)
{
	uint64_t ino, end = range->start + range->size;

	index_get(op->cache->index, KEY(KNOWN, .a = entry->version.id), &ino, sizeof(ino));
	const struct inode *inode = inode_get(op->cache, ino);

	if (!inode || inode->flags & INODE_DIRTY || inode->seen.id != entry->version.id ||
	    !version_matches(&inode->seen, &entry->version) || !has_ctime(op, inode, entry) ||
	    content_first_gap(op->cache, inode, range->start, end) < end)
		return -ENOENT;
	return content_read(op, ino, buffer, range->size, range->start);
}

static bool on_cached(void *context, const struct pack_entry *entry, const struct pack_range *range, void *buffer)
{
	return RUN(((struct builder *)context)->cache, NULL, read_cached(op, entry, range, buffer)) >= 0;
}

static int on_progress(void *context, uint64_t done, uint64_t total)
{
	const struct builder *builder = context;
	const struct caller *caller = &builder->caller;

	return builder->cache->stopping || (caller->interrupted && caller->interrupted(caller->request)) ? -ECANCELED
	                                                                                                 : 0;
}

/* The path of an inode within the tree, with `name` added unless it is NULL; or NULL. */
static char *path_within(struct op *op, const struct tree *tree, uint64_t ino, const char *name)
{
	auto_free char *path = inode_path(op->cache, ino, name);
	size_t length = strlen(tree->path);

	op_commit(op);
	return path_is_under(path, tree->path) && path[length] ? xstrdup(path + length + 1) : NULL;
}

static void take_trace(struct op *op, const struct tree *tree, struct growth *growth)
{
	VEC_FOREACH (use, tree->trace) {
		const struct inode *inode = use->size ? inode_get(op->cache, use->ino) : NULL;
		uint64_t id = inode ? inode->seen.id : 0;
		auto_free char *path = id ? path_within(op, tree, use->ino, NULL) : NULL;

		if (path) {
			VEC_PUSH(growth->wishes, (struct wish){id, use->start, use->size});
			growth_add_folders(growth, path);
		}
	}
}

static void take_changes(struct op *op, struct tree *tree, struct growth *growth)
{
	MAP_FOREACH (slot, tree->changed_folders) {
		auto_free char *path = path_within(op, tree, slot->key, "any");

		if (path)
			growth_add_folders(growth, path);
	}
	growth->changes = tree->changes;
	tree->changes = 0;
	map_clear(&tree->changed_folders);
}

static bool all_is_due(const struct tree *tree)
{
	return tree->changes >= FEWEST_CHANGES;
}

static bool start_is_due(const struct tree *tree)
{
	return tree->surprises >= MAX(FEWEST_SURPRISES, tree->trace.count / 10);
}

static void pack_tree(struct op *op, const struct work *work)
{
	struct cache *cache = op->cache;
	struct tree *tree = work->subject;
	struct builder builder = {.cache = cache};
	struct packing packing = {.cred = work->cred,
	                          .threads = BACKGROUND_THREADS,
	                          .cached = on_cached,
	                          .progress = on_progress,
	                          .context = &builder};
	struct pack_dir pack_dir = pack_dir_of(cache, work->cred);
	struct growth start = {0}, all = {0};
	struct map packed = {0};

	if (all_is_due(tree))
		take_changes(op, tree, &all);
	if (start_is_due(tree))
		take_trace(op, tree, &start);
	end_trace(tree);
	op_go_to_share(op);
	int r = start.wishes.count ? pack_grow_start(&pack_dir, tree->path, &packing, &start) : 0;

	if (r >= 0 && all.changes)
		r = pack_grow_all(&pack_dir, tree->path, &packing, &all);
	if (r == -ENOENT || r == -ENOSPC || r == -EDQUOT)
		pack_dir_clear(&pack_dir, tree->path);
	pack_dir_list(&pack_dir, &packed);
	op_return(op);
	tree_note_packed(cache, tree, &packed);
	if (r < 0 && r != -ENOENT)
		tree->no_pack_before = cache_now(cache) + PAUSE_AFTER_FAILURE;
	free(packing.culprit);
	growth_clear(&start);
	growth_clear(&all);
	tree->pending_work--;
	cache->prefetcher->is_packing = false;
	cache_wake(cache);
}

/* Returns whether the tree has something to pack, now or later. */
static bool consider(struct op *op, struct tree *tree, int64_t idle)
{
	struct cache *cache = op->cache;
	int64_t now = cache_now(cache);

	if (now < tree->no_pack_before || (!all_is_due(tree) && !start_is_due(tree))) {
		if (now - tree->last_news >= FORGET_AFTER / 10)
			end_trace(tree);
		return false;
	}
	if (!cache->prefetcher->is_packing && now - tree->last_news >= idle && !queue_has_user(cache, tree->uid)) {
		cache->prefetcher->is_packing = true;
		tree->pending_work++;
		work_add(cache, (struct work){.run = pack_tree, .cred = tree->owner, .subject = tree});
	}
	return true;
}

int64_t prefetch_tick(struct op *op)
{
	struct prefetcher *prefetcher = op->cache->prefetcher;
	number_list idle = {0};

	walks_expire(op->cache, false);
	streaks_expire(op->cache, false);
	bool has_work = prefetcher->walks.count || prefetcher->streaks.count;

	MAP_FOREACH (slot, prefetcher->trees) {
		struct tree *tree = (struct tree *)slot->value;

		if (consider(op, tree, IDLE) || tree->pending_work)
			has_work = true;
		else if (cache_now(op->cache) - tree->used > FORGET_AFTER)
			VEC_PUSH(idle, slot->key);
	}
	VEC_FOREACH (key, idle) {
		tree_free((struct tree *)map_get(&prefetcher->trees, *key));
		map_remove(&prefetcher->trees, *key);
	}
	free(idle.items);
	return has_work ? SECOND : prefetcher->trees.count ? FORGET_AFTER / 10 : FOREVER;
}

void cache_finish_packs(struct cache *cache)
{
	struct op op;

	op_begin(&op, cache, NULL);
	for (int64_t left; (left = op.start + FINISH_LIMIT - cache_now(cache)) > 0; op_wait(&op, left)) {
		MAP_FOREACH (slot, cache->prefetcher->trees)
			consider(&op, (struct tree *)slot->value, 0);
		if (!cache->prefetcher->is_packing)
			break;
	}
	op_end(&op, 0);
}

bool prefetch_make_room(struct op *op, const struct cred *cred)
{
	struct cache *cache = op->cache;
	struct pack_dir pack_dir = pack_dir_of(cache, cred);

	MAP_FOREACH (slot, cache->prefetcher->trees) {
		struct tree *tree = (struct tree *)slot->value;

		/* A pack that is still open would go on taking its room. */
		for (int kind = 0; kind < PACK_KINDS && tree->uid == cred->uid; kind++) {
			prefetch_plan_release(tree->packs[kind]);
			tree->packs[kind] = NULL;
			tree->no_pack_before = cache_now(cache) + PAUSE_AFTER_FAILURE;
		}
	}
	op_go_to_share(op);
	int count = pack_dir_clear(&pack_dir, NULL);

	op_return(op);
	return count;
}

int cache_pack(struct cache *cache, const struct caller *caller, uint64_t folder)
{
	struct builder builder = {cache, *caller};
	struct packing packing = {
	        .threads = ASKED_THREADS, .cached = on_cached, .progress = on_progress, .context = &builder};
	struct op op;

	op_begin(&op, cache, caller);
	const struct inode *inode = inode_get(cache, folder);

	if (!inode || inode->flags & INODE_UNPUBLISHED || folder == ROOT_INO)
		return op_end(&op, -EINVAL);
	auto_free char *path = inode_path(cache, folder, NULL);
	struct cred claimed = {.uid = inode->uid, .gid = inode->gid};

	op_go_to_share(&op);
	auto_free struct cred *owner = caller->cred->uid ? NULL : cred_confirm(&claimed);
	struct pack_dir pack_dir = pack_dir_of(cache, owner ? owner : caller->cred);
	int r = pack_dir.cred->uid == claimed.uid ? pack_all(&pack_dir, path, &packing) : -EACCES;

	struct map packed = {0};

	if (r >= 0)
		pack_dir_list(&pack_dir, &packed);
	op_return(&op);
	if (r >= 0)
		tree_note_packed(cache, tree_get(cache, path, claimed.uid), &packed);
	free(packing.culprit);
	return op_end(&op, r);
}
