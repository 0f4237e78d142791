/* Reads folders. A reader walks a copy of the names, so it sees each once whatever changes meanwhile. */
#include "cache/vfs/tree/list.h"
#include "cache/inode/anchor.h"
#include "cache/inode/roster.h"
#include "cache/prefetch/ahead.h"
#include "cache/remote/rights.h"
#include "cache/vfs/tree/internal.h"

#include <string.h>
#include <unistd.h>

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

static bool emit_dots(struct op *op, const struct listing_request *request, const struct inode *folder,
                      uint64_t position)
{
	const struct inode *above = position ? inode_get(op->cache, folder->parent) : NULL;
	struct found found = {.status = {.st_ino = inode_number(above ? above : folder), .st_mode = S_IFDIR}};

	return request->emit(request->context, position ? ".." : ".", &found, false, position + 1);
}

static bool emit_name(struct op *op, const struct listing_request *request, const struct inode *folder,
                      const char *text, uint64_t position)
{
	struct name name = name_get(op->cache, folder->ino, text);
	struct inode *inode = inode_get(op->cache, name.shown);
	struct found found;

	if (!inode)
		return true;
	describe(op, inode, &found);
	/* A folder gets its anchor when it is looked up. */
	bool may_count = request->with_inodes && found.status_valid && !anchor_is_due(op->cache, inode);

	found.name_valid =
	        may_count ? name_validity(op, folder->ino, text, inode, name_time_left(op, folder, &name)) : 0;
	bool counted = found.name_valid;

	if (!request->emit(request->context, text, &found, counted, position))
		return false;
	if (counted)
		count_lookup(op, inode);
	return true;
}

/* Commands open the top folder to reach the daemon, and root must be able to even where the share squashes it. */
static bool is_admin_at_top(const struct op *op, uint64_t folder)
{
	return folder == ROOT_INO && op->caller.cred && !op->caller.cred->uid;
}

static int list(struct op *op, const struct listing_request *request)
{
	struct cache *cache = op->cache;
	struct listing *listing = (struct listing *)map_get(&cache->listings, request->listing);

	if (!listing || !request->position) {
		int r = watch_check(op, verdict_in(cache, request->folder));

		if (r >= 0 && is_admin_at_top(op, request->folder))
			r = rights_check(op, request->folder, R_OK);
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
		fits = emit_dots(op, request, folder, at);
	for (size_t at = first_after(listing, request->position); fits && at < listing->names.count; at++)
		fits = emit_name(op, request, folder, listing->text.items + listing->names.items[at].value,
		                 listing->names.items[at].position);
	return folder ? 0 : -ESTALE;
}

static int open_listing(struct op *op, uint64_t folder)
{
	if (is_admin_at_top(op, folder))
		return 0;
	int r = fetch_inode(op, folder);

	return r < 0 ? r : rights_check_data(op, folder, R_OK);
}

int64_t tree_open_listing(struct cache *cache, const struct caller *caller, uint64_t folder)
{
	int r = RUN(cache, caller, open_listing(op, folder));

	return r < 0 ? r : (int64_t)++cache->roster->memory->serial;
}

int tree_list(struct cache *cache, const struct caller *caller, const struct listing_request *request)
{
	return RUN(cache, caller, list(op, request));
}

void tree_close_listing(struct cache *cache, uint64_t listing)
{
	RUN(cache, NULL, drop_listing(cache, listing));
}
