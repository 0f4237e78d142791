/* Reads folders. Its readers share one copy of a folder's names, in an order that no change upsets. */
#include "cache/vfs/tree/list.h"
#include "cache/inode/anchor.h"
#include "cache/inode/frozen.h"
#include "cache/inode/handle.h"
#include "cache/prefetch/prefetch.h"
#include "cache/remote/rights.h"
#include "cache/vfs/tree/internal.h"

#include <string.h>
#include <unistd.h>

#define ROWS_AT_ONCE 2048

struct names {
	VEC(char) text;
	VEC(struct listed) order; /* each with its offset in `text` */
	int64_t copied;           /* when that began; 0 if there is no copy */
};

struct listing {
	uint64_t folder;
	unsigned readers;
	struct names names;
};

struct listings {
	struct map by_folder, by_reader;
	uint64_t bytes;
};

struct listings *listings_new(void)
{
	return xcalloc(1, sizeof(struct listings));
}

static uint64_t size_of(const struct names *names)
{
	return names->text.count + names->order.count * sizeof(*names->order.items);
}

static void names_clear(struct names *names)
{
	free(names->text.items);
	free(names->order.items);
	*names = (struct names){0};
}

static void drop_names(struct cache *cache, struct listing *listing)
{
	cache->listings->bytes -= size_of(&listing->names);
	names_clear(&listing->names);
}

void listings_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->listings->by_folder) {
		drop_names(cache, (struct listing *)slot->value);
		free((void *)slot->value);
	}
	map_clear(&cache->listings->by_folder);
	map_clear(&cache->listings->by_reader);
	free(cache->listings);
}

static struct listing *join_listing(struct cache *cache, uint64_t reader, uint64_t folder)
{
	struct listing *listing = (struct listing *)map_get(&cache->listings->by_folder, folder);

	if (!listing) {
		listing = xcalloc(1, sizeof(*listing));
		listing->folder = folder;
		map_set(&cache->listings->by_folder, folder, (uintptr_t)listing);
	}
	listing->readers += !map_get(&cache->listings->by_reader, reader);
	map_set(&cache->listings->by_reader, reader, (uintptr_t)listing);
	return listing;
}

static int leave_listing(struct cache *cache, uint64_t reader)
{
	struct listing *listing = (struct listing *)map_get(&cache->listings->by_reader, reader);

	map_remove(&cache->listings->by_reader, reader);
	if (listing && !--listing->readers) {
		map_remove(&cache->listings->by_folder, listing->folder);
		drop_names(cache, listing);
		free(listing);
	}
	return 0;
}

bool folder_is_being_read(struct cache *cache, uint64_t folder)
{
	return ilock_is_held(cache, folder, ILOCK_ROWS) || map_get(&cache->listings->by_folder, folder);
}

static size_t first_after(const struct listing *listing, uint64_t position)
{
	size_t low = 0, high = listing->names.order.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (listing->names.order.items[middle].position <= position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* For a large folder it lets the lock go. */
static struct names copy_names(struct op *op, uint64_t folder)
{
	struct cache *cache = op->cache;
	struct names names = {.copied = cache_now(cache)};
	unsigned count = 0;
	struct scan scan;
	struct name_row name;

	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = folder), false) {
		size_t size = strlen(scan.name) + 1;

		scan_copy(&scan, &name, sizeof(name));
		if (++count % ROWS_AT_ONCE == 0)
			op_yield(op);
		/* The state folder can be reached by its name, but stays out of the way of `rm` and `rsync`. */
		if (!name.local_ino || (folder == ROOT_INO && strcmp(scan.name, cache->config->state_dir) == 0))
			continue;
		VEC_PUSH(names.order, (struct listed){name_position(scan.name), names.text.count});
		VEC_RESERVE(names.text, size);
		memcpy(names.text.items + names.text.count, scan.name, size);
		names.text.count += size;
	}
	if (count >= ROWS_AT_ONCE)
		op_step_out(op);
	listed_sort(names.order.items, names.order.count);
	if (count >= ROWS_AT_ONCE)
		op_return(op);
	return names;
}

/* Copies that other readers still need make way, and are made again. */
static void renew_names(struct op *op, struct listing *listing)
{
	struct cache *cache = op->cache;
	struct names names = copy_names(op, listing->folder);

	if (names.copied < listing->names.copied) {
		names_clear(&names);
		return;
	}
	drop_names(cache, listing);
	MAP_FOREACH (slot, cache->listings->by_folder)
		if (cache->listings->bytes + size_of(&names) > cache->config->memory / 8)
			drop_names(cache, (struct listing *)slot->value);
	listing->names = names;
	cache->listings->bytes += size_of(&names);
}

static bool emit_dots(struct op *op, const struct listing_request *request, const struct inode *folder,
                      uint64_t position)
{
	const struct inode *above = position ? inode_get(op->cache, folder->parent) : NULL;
	struct entry_reply found = {.status = {.st_ino = inode_number(above ? above : folder), .st_mode = S_IFDIR}};

	return request->emit(request->context, position ? ".." : ".", &found, false, position + 1);
}

static bool emit_name(struct op *op, const struct listing_request *request, const struct inode *folder,
                      const char *text, uint64_t position)
{
	struct name_row name = name_get(op->cache, folder->ino, text);
	struct inode *inode = inode_get(op->cache, name.local_ino);
	struct entry_reply found;

	if (!inode)
		return true;
	if (request->with_inodes)
		follow_link(op->cache, inode, folder->ino, text);
	describe(op, inode, &found);
	/* A folder gets its anchor when it is looked up. */
	bool may_count = request->with_inodes && found.status_valid && !anchor_is_due(op->cache, inode) &&
	                 !lives_are_too_many(op->cache);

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
	struct listing *listing = (struct listing *)map_get(&cache->listings->by_reader, request->listing);

	frozen_enter(op, request->folder);
	if (!listing || !listing->names.copied || !request->position) {
		int r = watch_check(op, policy_in(cache, request->folder));

		if (r >= 0 && is_admin_at_top(op, request->folder))
			r = rights_check(op, request->folder, R_OK);
		if (r >= 0 && policy_in(cache, request->folder).packages == request->folder)
			r = process_describe(op);
		if (r >= 0)
			r = fetch_listing(op, request->folder);
		if (r < 0)
			return r;
		prefetch_listed(op, inode_get(cache, request->folder));
		listing = join_listing(cache, request->listing, request->folder);
		renew_names(op, listing);
	}
	const struct inode *folder = inode_get(cache, request->folder);

	bool fits = folder;

	for (uint64_t at = request->position; fits && at < DOT_ENTRIES; at++)
		fits = emit_dots(op, request, folder, at);
	for (size_t at = first_after(listing, request->position); fits && at < listing->names.order.count; at++)
		fits = emit_name(op, request, folder, listing->names.text.items + listing->names.order.items[at].value,
		                 listing->names.order.items[at].position);
	return op->error ? op->error : folder ? 0 : -ESTALE;
}

static int open_listing(struct op *op, uint64_t folder)
{
	if (is_admin_at_top(op, folder))
		return 0;
	frozen_enter(op, folder);
	int r = watch_check_open(op, policy_in(op->cache, folder));

	if (r >= 0)
		r = fetch_inode(op, folder);
	return r < 0 ? r : rights_check_data(op, folder, R_OK);
}

int64_t tree_open_listing(struct cache *cache, const struct caller *caller, uint64_t folder)
{
	int r = RUN(cache, caller, open_listing(op, folder));

	return r < 0 ? r : (int64_t)handles_next_serial(cache);
}

int tree_list(struct cache *cache, const struct caller *caller, const struct listing_request *request)
{
	return RUN(cache, caller, list(op, request));
}

void tree_close_listing(struct cache *cache, uint64_t listing)
{
	RUN(cache, NULL, leave_listing(cache, listing));
}
