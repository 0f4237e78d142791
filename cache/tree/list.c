/* Reads folders. A reader walks a copy of the names, so it sees each once whatever changes meanwhile. */
#include "cache/ahead/ahead.h"
#include "cache/file/roster.h"
#include "cache/tree/internal.h"

#include <string.h>

struct listing {
	uint64_t folder;
	VEC(char) text;
	VEC(struct listed) names; /* each with its offset in `text` */
};

static void listing_free(struct listing *listing)
{
	if (!listing)
		return;
	free(listing->text.items);
	free(listing->names.items);
	free(listing);
}

void listings_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->listings)
		listing_free((struct listing *)slot->value);
	map_clear(&cache->listings);
}

static int drop_listing(struct cache *cache, uint64_t number)
{
	listing_free((struct listing *)map_get(&cache->listings, number));
	map_remove(&cache->listings, number);
	return 0;
}

bool folder_is_being_read(struct cache *cache, uint64_t folder)
{
	const struct op *op;

	LIST_FOREACH (op, &cache->ops, link)
		if (op->listing == folder)
			return true;
	MAP_FOREACH (slot, cache->listings)
		if (((struct listing *)slot->value)->folder == folder)
			return true;
	return false;
}

static size_t first_after(const struct listing *listing, uint64_t position)
{
	size_t low = 0, high = listing->names.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (listing->names.items[middle].position <= position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct listing *copy_names(struct cache *cache, uint64_t folder)
{
	struct listing *listing = xcalloc(1, sizeof(*listing));
	struct scan scan;
	struct name name;

	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = folder), false) {
		size_t size = strlen(scan.name) + 1;

		scan_copy(&scan, &name, sizeof(name));
		/* The state folder can be reached by its name, but stays out of the way of `rm` and `rsync`. */
		if (!name.shown || (folder == ROOT_INO && strcmp(scan.name, cache->config->state_dir) == 0))
			continue;
		VEC_PUSH(listing->names, (struct listed){name_position(scan.name), listing->text.count});
		VEC_RESERVE(listing->text, size);
		memcpy(listing->text.items + listing->text.count, scan.name, size);
		listing->text.count += size;
	}
	listing->folder = folder;
	listed_sort(listing->names.items, listing->names.count);
	return listing;
}

static bool emit_dots(const struct listing_request *request, const struct inode *folder, uint64_t position)
{
	struct found found = {
	        .status = {.st_ino = position && folder->parent ? folder->parent : folder->ino, .st_mode = S_IFDIR}};

	return request->emit(request->context, position ? ".." : ".", &found, false, position + 1);
}

static bool emit_name(struct op *op, const struct listing_request *request, const struct inode *folder,
                      const char *text, uint64_t position)
{
	struct name name = name_get(op->cache, folder->ino, text);
	const struct inode *inode = inode_get(op->cache, name.shown);
	struct found found;

	if (!inode)
		return true;
	describe(op, inode, &found);
	found.name_valid = watch_limit(op, folder->ino, text, MAX(name_time_left(op, folder, &name), 0));
	bool counted = request->with_inodes && found.status_valid && found.name_valid;

	if (!request->emit(request->context, text, &found, counted, position))
		return false;
	if (counted)
		live_get(op->cache, inode->ino)->lookups++;
	return true;
}

static int list(struct op *op, const struct listing_request *request)
{
	struct cache *cache = op->cache;
	struct listing *listing = (struct listing *)map_get(&cache->listings, request->listing);

	if (!listing || !request->position) {
		int r = watch_check(op, verdict_in(cache, request->folder));

		if (r >= 0)
			r = fetch_listing(op, request->folder);
		if (r < 0)
			return r;
		drop_listing(cache, request->listing);
		listing = copy_names(cache, request->folder);
		ahead_listed(op, inode_get(cache, request->folder));
		map_set(&cache->listings, request->listing, (uintptr_t)listing);
	}
	const struct inode *folder = inode_get(cache, request->folder);

	bool fits = folder;

	for (uint64_t at = request->position; fits && at < DOT_ENTRIES; at++)
		fits = emit_dots(request, folder, at);
	for (size_t at = first_after(listing, request->position); fits && at < listing->names.count; at++)
		fits = emit_name(op, request, folder, listing->text.items + listing->names.items[at].value,
		                 listing->names.items[at].position);
	return folder ? 0 : -ESTALE;
}

uint64_t tree_open_listing(struct cache *cache)
{
	return ++cache->roster->memory->serial;
}

int tree_list(struct cache *cache, const struct caller *caller, const struct listing_request *request)
{
	return RUN(cache, caller, list(op, request));
}

void tree_close_listing(struct cache *cache, uint64_t listing)
{
	RUN(cache, NULL, drop_listing(cache, listing));
}
