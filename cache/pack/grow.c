#include "cache/pack/grow.h"

#include <string.h>

/* A supplement is written whole too. So once it would have this part of its pack's ranges, the two become one. */
#define SUPPLEMENT_PART 4

void growth_add_folders(struct growth *growth, const char *path)
{
	auto_free char *copy = xstrdup(path);

	for (char *slash; (slash = strrchr(copy, '/'));) {
		*slash = '\0';
		map_set(&growth->folders, path_key(copy), true);
	}
}

void growth_clear(struct growth *growth)
{
	map_clear(&growth->folders);
	free(growth->wishes.items);
	*growth = (struct growth){0};
}

/* What an earlier pack has keeps its place, behind what is new. */
static void add_earlier(struct growth *growth, const struct pack *earlier)
{
	for (size_t i = 0; earlier && i < earlier->ranges.count; i++) {
		const struct pack_range *range = &earlier->ranges.items[i];
		auto_free char *path = pack_path(earlier, range->entry);

		VEC_PUSH(growth->wishes,
		         (struct wish){earlier->entries.items[range->entry].version.id, range->start, range->size});
		growth_add_folders(growth, path);
	}
}

static bool fits_supplement(const struct pack *base, const struct pack *supplement, size_t more)
{
	return base && (supplement ? supplement->ranges.count : 0) + more < base->ranges.count / SUPPLEMENT_PART;
}

/* Returns how many files the first `fresh` wishes are of. */
static size_t plan_wishes(struct pack *pack, const struct growth *growth, size_t fresh, uid_t owner)
{
	auto_map struct map planned = {0};
	auto_map struct map files = {0};

	pack_index(pack);
	VEC_FOREACH (wish, growth->wishes) {
		uint32_t entry = pack_find(pack, wish->id);

		if (entry == NONE || pack->entries.items[entry].uid != owner)
			continue;
		if (wish < growth->wishes.items + fresh)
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

/* Drops the planned ranges that `base` has, of files that have not changed since. */
static void drop_packed(struct pack *pack, const struct pack *base)
{
	size_t kept = 0;

	VEC_FOREACH (range, pack->ranges) {
		const struct pack_entry *entry = &pack->entries.items[range->entry];
		uint32_t old = pack_find(base, entry->version.id);

		if (pack_range_at(base, old, range->start) == NONE ||
		    pack_range_at(base, old, range->start + range->size - 1) == NONE ||
		    !pack_confirms(&base->entries.items[old], &entry->version, entry->nlink))
			pack->ranges.items[kept++] = *range;
	}
	pack->ranges.count = kept;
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

		if (i && !numbers[i])
			continue;
		entry.name = pack_text_add(&text, pack_name(pack, i));
		entry.folder = numbers[entry.folder];
		entry.first_link = NONE;
		pack->entries.items[numbers[i] = count++] = entry;
	}
	VEC_FOREACH (range, pack->ranges)
		range->entry = numbers[range->entry];
	pack->entries.count = count;
	free(pack->text.items);
	pack->text = text;
}

static int store(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, struct packing *packing,
                 struct pack *pack, const struct pack *previous)
{
	packing->previous = previous;
	int r = pack_dir_store(pack_dir, tree, kind, packing, pack);

	packing->previous = NULL;
	return r;
}

static int store_pruned(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, struct packing *packing,
                        struct pack *pack, const struct pack *previous)
{
	if (!pack->ranges.count)
		return 0;
	prune(pack);
	return store(pack_dir, tree, kind, packing, pack, previous);
}

static size_t count_unpacked(const struct growth *growth, const struct pack *base)
{
	size_t count = 0;

	VEC_FOREACH (wish, growth->wishes)
		count += pack_range_at(base, pack_find(base, wish->id), wish->start) == NONE;
	return count;
}

int pack_grow_start(const struct pack_dir *pack_dir, const char *tree, struct packing *packing, struct growth *growth)
{
	auto_close int root = packing->root = share_open_folder(pack_dir->root, pack_dir->cred, tree);
	auto_pack struct pack *pack = pack_new();
	auto_pack struct pack *base = NULL;
	auto_pack struct pack *supplement = NULL;
	size_t fresh = growth->wishes.count;

	if (root < 0)
		return root;
	pack_dir_load(pack_dir, tree, PACK_START, NULL, &base);
	pack_dir_load(pack_dir, tree, PACK_START_SUPPLEMENT, NULL, &supplement);
	bool is_supplement = fits_supplement(base, supplement, count_unpacked(growth, base));

	add_earlier(growth, is_supplement ? NULL : base);
	add_earlier(growth, supplement);
	int r = pack_walk(packing, &growth->folders, pack);

	/* What reads nearly every file in its folders is a copy or a search, and the other pack is in its order. */
	if (r < 0 || plan_wishes(pack, growth, fresh, pack_dir->cred->uid) * 10 >= pack->by_id.count * 9)
		return r;
	if (is_supplement)
		drop_packed(pack, base);
	return store_pruned(pack_dir, tree, is_supplement ? PACK_START_SUPPLEMENT : PACK_START, packing, pack,
	                    is_supplement ? supplement : base);
}

static int pack_all_after(const struct pack_dir *pack_dir, const char *tree, struct packing *packing,
                          const struct pack *previous)
{
	auto_close int root = packing->root = share_open_folder(pack_dir->root, pack_dir->cred, tree);
	auto_pack struct pack *pack = pack_new();

	packing->cred = pack_dir->cred;
	int r = root < 0 ? root : pack_walk(packing, NULL, pack);

	if (r < 0)
		return r;
	/* This one is read from end to end. */
	if (previous)
		SHARE(ADVISE, pack_dir->cred, .fd = previous->fd, .flags = POSIX_FADV_SEQUENTIAL);
	pack_plan_files(pack, SMALL_FILE, pack_dir->cred->uid);
	return store(pack_dir, tree, PACK_ALL, packing, pack, previous);
}

int pack_all(const struct pack_dir *pack_dir, const char *tree, struct packing *packing)
{
	auto_pack struct pack *previous = NULL;

	pack_dir_load(pack_dir, tree, PACK_ALL, NULL, &previous);
	return pack_all_after(pack_dir, tree, packing, previous);
}

int pack_grow_all(const struct pack_dir *pack_dir, const char *tree, struct packing *packing, struct growth *growth)
{
	auto_pack struct pack *pack = pack_new();
	auto_pack struct pack *base = NULL;
	auto_pack struct pack *supplement = NULL;

	/* A tree that has no pack may have had one under another path. */
	if (pack_dir_load(pack_dir, tree, PACK_ALL, NULL, &base) < 0)
		pack_dir_sweep(pack_dir);
	else
		pack_dir_load(pack_dir, tree, PACK_ALL_SUPPLEMENT, NULL, &supplement);
	if (!fits_supplement(base, supplement, growth->changes))
		return pack_all_after(pack_dir, tree, packing, base);
	auto_close int root = packing->root = share_open_folder(pack_dir->root, pack_dir->cred, tree);

	add_earlier(growth, supplement);
	int r = root < 0 ? root : pack_walk(packing, &growth->folders, pack);

	if (r < 0)
		return r;
	pack_plan_files(pack, SMALL_FILE, pack_dir->cred->uid);
	drop_packed(pack, base);
	return store_pruned(pack_dir, tree, PACK_ALL_SUPPLEMENT, packing, pack, supplement);
}
