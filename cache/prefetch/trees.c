/* Finds the tree that a file is in and that tree's packs, and notes what its owner uses and changes. */
#include <string.h>
#include <xxhash.h>

#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/inode/status.h"
#include "cache/prefetch/internal.h"
#include "cache/queue/queue.h"
#include "cache/util/units.h"

#define TRACE_LIMIT 100000
/* A start strays from its pack this often before the pack of all files is worth its index. */
#define STRAY_LIMIT 16
#define TREE_LIMIT 256
#define SOURCE_DISTANCE 8
#define NO_GROUP 65534

struct pack_dir pack_dir_of(const struct cache *cache, const struct cred *cred)
{
	return (struct pack_dir){cache->share, cache->config->state_dir, cred, cache->config->pack_size};
}

/* A teammate's call must find the owner's packs. What is in them reaches nobody who may not read the plain file. */
static struct cred *reader_for(uint32_t uid)
{
	const struct cred *own = cred_own();

	return uid == own->uid ? cred_new(uid, own->gid, own->groups, own->group_count)
	                       : cred_new(uid, NO_GROUP, NULL, 0);
}

static struct catalog *catalog_get(struct cache *cache, uint32_t uid)
{
	struct catalog *catalog = (struct catalog *)map_get(&cache->prefetcher->catalogs, (uint64_t)uid + 1);

	if (!catalog) {
		catalog = xcalloc(1, sizeof(*catalog));
		map_set(&cache->prefetcher->catalogs, (uint64_t)uid + 1, (uintptr_t)catalog);
	}
	return catalog;
}

static void list_packs(struct op *op, const struct work *work)
{
	struct catalog *catalog = work->subject;
	auto_free struct cred *reader = reader_for(work->a);
	struct pack_dir pack_dir = pack_dir_of(op->cache, reader);
	struct map trees = {0};

	op_go_to_share(op);
	pack_dir_list(&pack_dir, &trees);
	op_return(op);
	map_clear(&catalog->trees);
	catalog->trees = trees;
	struct inode *inode = op->cache->stopping ? NULL : inode_get(op->cache, work->b);

	/* The file that asked is the first of its start. */
	if (inode && trees.count)
		prefetch_open(op, inode, false);
}

static bool is_old(const struct op *op, int64_t stamp)
{
	const struct config *config = op->cache->config;

	return !stamp || op->start - stamp > MAX(MAX(config->ttl, config->package_ttl), 10 * SECOND);
}

static uint64_t key_of(const char *path, uint32_t uid)
{
	return (path_key(path) + ((uint64_t)uid << 1)) | 1;
}

struct tree *tree_get(struct cache *cache, const char *path, uint32_t uid)
{
	struct tree *tree = (struct tree *)map_get(&cache->prefetcher->trees, key_of(path, uid));

	if (!tree) {
		tree = xcalloc(1, sizeof(*tree));
		tree->path = xstrdup(path);
		tree->uid = uid;
		map_set(&cache->prefetcher->trees, key_of(path, uid), (uintptr_t)tree);
	}
	tree->used = cache_now(cache);
	return tree;
}

void tree_note_packed(struct cache *cache, struct tree *tree, struct map *packed)
{
	struct catalog *catalog = catalog_get(cache, tree->uid);

	map_clear(&catalog->trees);
	catalog->trees = *packed;
	memset(tree->checked, 0, sizeof(tree->checked));
}

void end_trace(struct tree *tree)
{
	tree->trace.count = tree->surprises = 0;
	map_clear(&tree->traced);
}

void tree_free(struct tree *tree)
{
	for (int kind = 0; kind < PACK_KINDS; kind++)
		prefetch_plan_release(tree->packs[kind]);
	map_clear(&tree->traced);
	map_clear(&tree->changed_folders);
	free(tree->trace.items);
	free(tree->path);
	free(tree);
}

/* The nearest folder above that has a pack, or else the top of the package tree. `*ret_is_packed` may be NULL. */
static struct tree *find_tree(struct cache *cache, uint64_t folder, uint32_t uid, bool *ret_is_packed)
{
	const struct catalog *catalog = catalog_get(cache, uid);
	size_t top;
	auto_free char *path = cache->config->pack_size ? folder_path(cache, folder, &top) : NULL;
	unsigned depth = 0, top_depth = 0;

	if (!path || (!top && !catalog->trees.count))
		return NULL;
	auto_free char *top_path = xprintf("%.*s", (int)top, path);

	for (char *slash; *path && !map_get(&catalog->trees, path_key(path)); depth++) {
		top_depth += strlen(path) > top;
		slash = strrchr(path, '/');
		*(slash ? slash : path) = '\0';
	}
	if (ret_is_packed)
		*ret_is_packed = *path;
	if ((!*path && !top) || (cache->prefetcher->trees.count >= TREE_LIMIT &&
	                         !map_get(&cache->prefetcher->trees, key_of(*path ? path : top_path, uid))))
		return NULL;
	struct tree *tree = tree_get(cache, *path ? path : top_path, uid);

	if (!tree->root || !live_find(cache, tree->root) || !inode_get(cache, tree->root) ||
	    !inode_get(cache, tree->root)->names) {
		tree->root = folder;
		for (depth = *path ? depth : top_depth; depth-- && inode_get(cache, tree->root);)
			tree->root = inode_get(cache, tree->root)->parent;
	}
	return tree;
}

static void load_pack(struct op *op, const struct work *work)
{
	struct tree *tree = work->subject;
	enum pack_kind kind = work->a;
	struct prefetch_plan *old = tree->packs[kind];
	auto_free struct cred *reader = reader_for(tree->uid);
	struct pack_dir pack_dir = pack_dir_of(op->cache, reader);
	struct pack *pack = NULL;

	if (old)
		old->users++;
	op_go_to_share(op);
	int r = op->cache->stopping ? -EALREADY
	                            : pack_dir_load(&pack_dir, tree->path, kind, old ? old->pack : NULL, &pack);
	/* An index must not take the memory that the rest needs, whoever has made it. */
	bool fits = pack && pack->ranges.count &&
	            (pack->entries.count + pack->ranges.count) * 256 <= op->cache->config->memory / 2;
	struct prefetch_plan *fresh = fits ? prefetch_plan_new(tree, pack, kind) : NULL;

	if (!fits)
		pack_free(pack);
	op_return(op);
	if (r != -EALREADY) {
		prefetch_plan_release(tree->packs[kind]);
		tree->packs[kind] = fresh;
	}
	prefetch_plan_release(old);
	if (kind == PACK_START && tree->packs[kind] && !op->cache->stopping && work->b)
		prefetch_plan_advance(op, tree->packs[kind], 0);
	tree->is_loading[kind] = false;
	tree->pending_work--;
	cache_wake(op->cache);
}

static void check_kind(struct op *op, struct tree *tree, enum pack_kind kind)
{
	if (tree->is_loading[kind] || !is_old(op, tree->checked[kind]))
		return;
	/* A tree that this node has just packed is being used no further. */
	bool begins = !tree->last_news || is_old(op, tree->last_news);

	tree->checked[kind] = op->start;
	tree->is_loading[kind] = true;
	tree->pending_work++;
	work_add(op->cache,
	         (struct work){.run = load_pack, .cred = op->caller.cred, .subject = tree, .a = kind, .b = begins});
}

static void check_pack(struct op *op, struct tree *tree, enum pack_kind kind)
{
	unsigned kinds = map_get(&catalog_get(op->cache, tree->uid)->trees, path_key(tree->path));

	check_kind(op, tree, kind);
	if (kinds & 1 << SUPPLEMENT_OF(kind) || tree->packs[SUPPLEMENT_OF(kind)])
		check_kind(op, tree, SUPPLEMENT_OF(kind));
}

/* Where a start's pack has a byte of a file. `plan` NULL: nowhere. */
struct place {
	struct prefetch_plan *plan;
	uint32_t range;
};

static struct place find_in_start(const struct tree *tree, const struct inode *inode, uint64_t position)
{
	for (int kind = PACK_START; tree && kind <= PACK_START_SUPPLEMENT; kind++) {
		uint32_t range = prefetch_plan_find(tree->packs[kind], inode, position);

		if (range != NONE)
			return (struct place){tree->packs[kind], range};
	}
	return (struct place){0};
}

static bool is_tracing(const struct op *op, const struct tree *tree)
{
	return op->caller.cred->uid == tree->uid && op->start >= tree->no_pack_before &&
	       tree->trace.count < TRACE_LIMIT;
}

/* Returns whether the use is new to the trace. */
static bool trace(struct op *op, struct tree *tree, struct use use, bool is_foreseen)
{
	uint64_t key = XXH3_64bits(&use, offsetof(struct use, size)) | 1;

	if (!is_tracing(op, tree) || map_get(&tree->traced, key))
		return false;
	map_set(&tree->traced, key, true);
	VEC_PUSH(tree->trace, use);
	tree->owner = op->caller.cred;
	tree->surprises += !is_foreseen;
	tree->last_news = op->start;
	return true;
}

/* Returns whether the use was foreseen. */
static bool follow(struct op *op, const struct tree *tree, struct place place)
{
	return place.plan ? prefetch_plan_advance(op, place.plan, place.range) : tree->is_loading[PACK_START];
}

bool prefetch_open(struct op *op, struct inode *inode, bool is_start)
{
	struct cache *cache = op->cache;
	struct catalog *catalog = catalog_get(cache, inode->uid);
	bool is_packed = false;

	if (!cache->config->pack_size || inode->flags & INODE_LOCAL || !inode->nlink)
		return false;
	if (!(inode->flags & INODE_DIRTY) && is_old(op, catalog->listed)) {
		catalog->listed = op->start;
		work_add(cache, (struct work){list_packs, op->caller.cred, catalog, inode->uid, inode->ino, 0});
	}
	struct tree *tree = find_tree(cache, inode->parent, inode->uid, &is_packed);
	struct place place = find_in_start(tree, inode, UINT64_MAX);

	if (!place.plan)
		streak_follow_folder(op, inode);
	if (!tree)
		return false;
	if (is_packed)
		check_pack(op, tree, PACK_START);
	if (!is_start || !inode->size)
		return is_packed;
	if (place.plan)
		prefetch_plan_open_ahead(op, place.plan, place.range);
	bool is_foreseen = follow(op, tree, place);

	/* The kernel would serve a large file's pages without saying which. */
	if (inode->size <= SMALL_FILE)
		trace(op, tree, (struct use){inode->ino, 0, inode->size}, is_foreseen);
	else if (trace(op, tree, (struct use){inode->ino, UINT64_MAX, 0}, is_foreseen) && !is_foreseen)
		live_get(cache, inode->ino)->stale_pages = true;
	return is_packed;
}

void prefetch_read(struct op *op, const struct inode *inode, uint64_t start, uint64_t size)
{
	struct tree *tree = inode->size > SMALL_FILE ? find_tree(op->cache, inode->parent, inode->uid, NULL) : NULL;

	if (tree)
		trace(op, tree, (struct use){inode->ino, start, size},
		      follow(op, tree, find_in_start(tree, inode, start)));
}

int prefetch_supply(struct op *op, const struct inode *inode, uint64_t position)
{
	bool is_packed = false;
	struct tree *tree = find_tree(op->cache, inode->parent, inode->uid, &is_packed);

	if (!tree || !is_packed || op->asked_pack == position + 1)
		return 0;
	for (int kind = 0; kind < PACK_KINDS; kind++) {
		if (kind == PACK_ALL && inode->size <= SMALL_FILE &&
		    (!tree->packs[PACK_START] || ++tree->misses > STRAY_LIMIT) && !tree->is_loading[PACK_START])
			check_pack(op, tree, PACK_ALL);
		struct prefetch_plan *plan = tree->packs[kind];
		uint32_t range = prefetch_plan_find(plan, inode, position);

		if (range == NONE)
			continue;
		struct block *block = prefetch_plan_block(plan, range);

		op->asked_pack = position + 1;
		plan->users++;
		tree->pending_work++;
		op_stand_back(op);
		for (prefetch_plan_fetch(op, plan, block); block->is_claimed;)
			op_wait(op, FOREVER);
		tree->pending_work--;
		prefetch_plan_release(plan);
		return -ERESTART;
	}
	return 0;
}

static bool has_packs(struct op *op, uint64_t folder, uint32_t uid, bool of_all)
{
	const struct tree *tree = find_tree(op->cache, folder, uid, NULL);

	return tree &&
	       (tree->is_loading[PACK_START] || tree->packs[of_all ? PACK_ALL : PACK_START] ||
	        (of_all && tree->packs[PACK_START] && tree->misses <= STRAY_LIMIT) || tree->is_loading[PACK_ALL]);
}

void prefetch_missed(struct op *op, const struct inode *inode)
{
	if (!has_packs(op, inode->parent, inode->uid, true))
		siblings_fetch(op, inode);
}

void prefetch_listed(struct op *op, const struct inode *folder)
{
	walk_advance(op, folder);
	if (op->process.is_installer)
		records_list(op, folder->ino);
	if (folder->busy || folder->flags & INODE_UNPUBLISHED || policy_of(op->cache, folder).mode != MODE_PACKAGE ||
	    has_packs(op, folder->ino, folder->uid, false))
		return;
	subfolders_list(op, folder->ino);
}

/* A file that a tool makes of one that it has just read, such as x.pyc of x.py, is what the next start reads. */
static void replace_source(struct op *op, struct tree *tree, const char *name, uint64_t ino)
{
	size_t stem = strcspn(name, ".");

	for (size_t i = tree->trace.count; stem && i-- && i + SOURCE_DISTANCE >= tree->trace.count;) {
		const struct inode *source = inode_get(op->cache, tree->trace.items[i].ino);

		if (source && strncmp(source->name, name, stem + 1) == 0) {
			tree->trace.items[i] = (struct use){ino, 0, SMALL_FILE * 16};
			tree->surprises++;
			return;
		}
	}
}

void prefetch_changed(struct op *op, uint64_t folder, const char *name, uint64_t ino, struct policy policy)
{
	struct tree *tree = find_tree(op->cache, folder, op->caller.cred->uid, NULL);
	const struct inode *inode = inode_get(op->cache, ino);

	if (!tree)
		return;
	tree->owner = op->caller.cred;
	tree->changes++;
	if (inode && tree->changed_folders.count < TRACE_LIMIT)
		map_set(&tree->changed_folders, is_folder(inode) ? ino : folder, true);
	tree->last_news = op->start;
	if (policy.mode == MODE_CACHE && inode && S_ISREG(inode->mode)) {
		replace_source(op, tree, name, ino);
	} else if (policy.mode != MODE_CACHE && tree->trace.count) {
		/* What an installer reads is no start. */
		end_trace(tree);
	}
}

void packs_describe(struct cache *cache, uint32_t uid, struct status *status)
{
	MAP_FOREACH (slot, cache->prefetcher->trees) {
		const struct tree *tree = (const struct tree *)slot->value;
		uint64_t bytes = 0;
		char size[32];

		if ((uid != ALL_USERS && uid != tree->uid) ||
		    !map_get(&catalog_get(cache, tree->uid)->trees, path_key(tree->path)))
			continue;
		for (int kind = 0; kind < PACK_KINDS; kind++)
			bytes += tree->packs[kind] ? tree->packs[kind]->pack->status.stx_size : 0;
		auto_free char *cause = bytes ? xprintf("this node reads from %s of packs", format_size(bytes, size))
		                              : xstrdup("cold nodes read it from a pack");

		problem_add(cache, &status->packs, tree->uid, tree->path, cause);
	}
}

struct prefetcher *prefetcher_new(void)
{
	return xcalloc(1, sizeof(struct prefetcher));
}

void prefetcher_free(struct cache *cache)
{
	struct prefetcher *prefetcher = cache->prefetcher;

	MAP_FOREACH (slot, prefetcher->trees)
		tree_free((struct tree *)slot->value);
	MAP_FOREACH (slot, prefetcher->catalogs) {
		map_clear(&((struct catalog *)slot->value)->trees);
		free((void *)slot->value);
	}
	walks_expire(cache, true);
	streaks_expire(cache, true);
	map_clear(&prefetcher->trees);

	map_clear(&prefetcher->catalogs);
	free(prefetcher);
}
