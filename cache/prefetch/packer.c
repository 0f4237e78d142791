/* Packs a tree once its owner has stopped changing and using it. */
#include <string.h>

#include "cache/inode/content.h"
#include "cache/inode/status.h"
#include "cache/prefetch/internal.h"
#include "cache/queue/queue.h"
#include "cache/remote/refresh.h"

#define IDLE (3 * SECOND)
#define FEWEST_CHANGES 64
/* A pack is written whole, so that waits for changes in one of so many of its files. Those are read from the plain
 * files meanwhile. */
#define CHANGED_PART 8
#define FEWEST_SURPRISES 16
#define BACKGROUND_THREADS 4
#define ASKED_THREADS 16
#define PAUSE_AFTER_FAILURE (600 * SECOND)
#define FORGET_AFTER (180 * SECOND)

#define FINISH_LIMIT (60 * SECOND)

/* A range of a file, by what the share knows it by. */
struct wish {
	uint64_t id, start, size;
};

struct start {
	VEC(struct wish) wishes;
	struct map folders;
};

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

static void want_folders(struct map *folders, char *path)
{
	for (char *slash; (slash = strrchr(path, '/'));) {
		*slash = '\0';
		map_set(folders, path_key(path), true);
	}
}

static void take_trace(struct op *op, struct tree *tree, struct start *start)
{
	size_t length = strlen(tree->path);

	VEC_FOREACH (use, tree->trace) {
		const struct inode *inode = use->size ? inode_get(op->cache, use->ino) : NULL;
		auto_free char *path = inode && inode->seen.id ? inode_path(op->cache, use->ino, NULL) : NULL;

		if (path && path_is_under(path, tree->path) && path[length]) {
			VEC_PUSH(start->wishes, (struct wish){inode->seen.id, use->start, use->size});
			want_folders(&start->folders, path + length + 1);
		}
		op_commit(op);
	}
}

/* Other starts of the tree keep their place, behind this one. */
static void add_previous(const struct pack *previous, struct start *start)
{
	VEC_FOREACH (range, previous->ranges) {
		auto_free char *path = pack_path(previous, range->entry);

		VEC_PUSH(start->wishes,
		         (struct wish){previous->entries.items[range->entry].version.id, range->start, range->size});
		want_folders(&start->folders, path);
	}
}

/* Returns how many files the first `fresh` wishes are of. */
static size_t plan_start(struct pack *pack, const struct start *start, size_t fresh, uid_t owner)
{
	auto_map struct map planned = {0};
	auto_map struct map files = {0};

	pack_index(pack);
	VEC_FOREACH (wish, start->wishes) {
		uint32_t entry = pack_find(pack, wish->id);

		if (entry == NONE || pack->entries.items[entry].uid != owner)
			continue;
		if (wish < start->wishes.items + fresh)
			map_set(&files, wish->id, true);
		for (uint64_t at = wish->start;
		     at < MIN(wish->start + wish->size, pack->entries.items[entry].version.size); at += PIECE_MAX) {
			uint64_t key = ((uint64_t)entry << 40 ^ at >> 12) + 1;

			if (!map_get(&planned, key))
				pack_plan(pack, entry, at, MIN(at + PIECE_MAX, wish->start + wish->size));
			map_set(&planned, key, true);
		}
	}
	return files.count;
}

/* Drops the entries that no range needs, so that the index is small. */
static void prune(struct pack *pack)
{
	auto_free uint32_t *numbers = xcalloc(pack->entries.count, sizeof(*numbers));
	byte_list text = {0};
	uint32_t count = 0;

	VEC_FOREACH (range, pack->ranges)
		for (uint32_t entry = range->entry; entry && !numbers[entry]; entry = pack->entries.items[entry].folder)
			numbers[entry] = 1;
	for (uint32_t i = 0; i < pack->entries.count; i++) {
		struct pack_entry entry = pack->entries.items[i];
		size_t size = strlen(pack_name(pack, i)) + 1;

		if (i && !numbers[i])
			continue;
		VEC_RESERVE(text, size);
		memcpy(text.items + text.count, pack_name(pack, i), size);
		entry.name = text.count;
		entry.folder = numbers[entry.folder];
		entry.first_link = NONE;
		text.count += size;
		pack->entries.items[numbers[i] = count++] = entry;
	}
	VEC_FOREACH (range, pack->ranges)
		range->entry = numbers[range->entry];
	pack->entries.count = count;
	free(pack->text.items);
	pack->text = text;
}

/* With the lock let go. */
static int pack_start(const struct pack_dir *pack_dir, const char *tree, struct packing *packing, struct start *start)
{
	auto_close int root = packing->root = share_open_folder(pack_dir->root, pack_dir->cred, tree);
	auto_pack struct pack *pack = pack_new();
	auto_pack struct pack *previous = NULL;
	size_t fresh = start->wishes.count;

	if (pack_dir_load(pack_dir, tree, PACK_START, NULL, &previous) >= 0)
		add_previous(previous, start);
	packing->previous = previous;
	int r = root < 0 ? root : pack_walk(packing, &start->folders, pack);

	/* What reads nearly every file in its folders is a copy or a search, and the other pack is in its order. */
	if (r >= 0 && plan_start(pack, start, fresh, pack_dir->cred->uid) * 10 < pack->by_id.count * 9 &&
	    pack->ranges.count) {
		prune(pack);
		r = pack_dir_store(pack_dir, tree, PACK_START, packing, pack);
	}
	packing->previous = NULL;
	return r;
}

static bool all_is_due(const struct tree *tree)
{
	return tree->changes >= MAX(FEWEST_CHANGES, tree->packed_names / CHANGED_PART);
}

/* It lets the lock go. */
static void count_packed(struct op *op, struct tree *tree, const struct pack_dir *pack_dir)
{
	struct pack *pack = NULL;

	op_go_to_share(op);
	auto_close int root = share_open_folder(pack_dir->root, pack_dir->cred, tree->path);
	unsigned count =
	        root < 0 || pack_dir_load(pack_dir, tree->path, PACK_ALL, NULL, &pack) < 0 ? 0 : pack->entries.count;

	pack_free(pack);
	op_return(op);
	tree->packed_names = count;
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
	struct start start = {0};

	if (tree->changes >= FEWEST_CHANGES)
		count_packed(op, tree, &pack_dir);
	bool packs_all = all_is_due(tree);

	if (start_is_due(tree))
		take_trace(op, tree, &start);
	end_trace(tree);
	tree->changes *= !packs_all;
	tree->packed_names *= !packs_all;
	op_go_to_share(op);
	int r = start.wishes.count ? pack_start(&pack_dir, tree->path, &packing, &start) : 0;

	if (r >= 0 && packs_all)
		r = pack_dir_pack_all(&pack_dir, tree->path, &packing);
	if (r == -ENOENT || r == -ENOSPC || r == -EDQUOT)
		pack_dir_clear(&pack_dir, tree->path);
	op_return(op);
	if (r >= 0)
		tree_note_packed(cache, tree);
	else if (r != -ENOENT)
		tree->no_pack_before = cache_now(cache) + PAUSE_AFTER_FAILURE;
	free(packing.culprit);
	free(start.wishes.items);
	map_clear(&start.folders);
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
	int r = pack_dir.cred->uid == claimed.uid ? pack_dir_pack_all(&pack_dir, path, &packing) : -EACCES;

	op_return(&op);
	if (r >= 0)
		tree_note_packed(cache, tree_get(cache, path, claimed.uid));
	free(packing.culprit);
	return op_end(&op, r);
}
