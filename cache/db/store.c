#include "cache/db/store.h"

#include "cache/util/lock.h"
#include "cache/util/map.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* Past this many open segments, one is closed as soon as nobody uses it. */
#define OPEN_LIMIT 256
#define LONG_WRITE (256 * KIB)

static const struct label label = {"soakfs store", 1};

struct segment {
	uint32_t number;
	int fd;
	uint64_t size;
	unsigned pins, users;    /* users: calls in progress on `fd` */
	atomic_uint long_writes; /* of those */
	bool unsynced;
};

struct store {
	int folder;
	pthread_mutex_t sync_lock; /* a sync must not return while another still works on its segments */
	pthread_mutex_t lock;      /* guards the rest; taken after sync_lock and after the cache's lock */
	struct map segments;
	/* A file takes one write at a time, so the second of a tier is for while the first is busy. */
	struct segment *filling[TIER_COUNT][2];
	uint32_t last_number;
	unsigned open_count;
	uint64_t used, segment_size;
	bool folder_unsynced;
};

uint64_t extents_size(const struct extent *extents, size_t count)
{
	uint64_t size = 0;

	for (size_t i = 0; i < count; i++)
		size += extents[i].size;
	return size;
}

static struct segment *find(struct store *store, uint32_t number)
{
	return (struct segment *)map_get(&store->segments, number);
}

static struct segment *add(struct store *store, uint32_t number, int fd, uint64_t size)
{
	struct segment *segment = xcalloc(1, sizeof(*segment));

	*segment = (struct segment){.number = number, .fd = fd, .size = size};
	map_set(&store->segments, number, (uintptr_t)segment);
	store->last_number = MAX(store->last_number, number);
	store->open_count += fd >= 0;
	store->used += size;
	return segment;
}

static void close_segment(struct store *store, struct segment *segment)
{
	if (segment->fd >= 0) {
		close(take_fd(&segment->fd));
		store->open_count--;
	}
}

static int use(struct store *store, struct segment *segment)
{
	if (segment->fd < 0) {
		int fd = disk_open(store->folder, segment->number, &label);
		if (fd < 0)
			return fd;
		segment->fd = fd;
		store->open_count++;
	}
	segment->users++;
	return segment->fd;
}

static void end_use(struct store *store, struct segment *segment, bool needs_sync)
{
	lock_take(&store->lock, LOCK_STORE);
	segment->unsynced |= needs_sync;
	if (!--segment->users && !segment->unsynced && store->open_count > OPEN_LIMIT)
		close_segment(store, segment);
	lock_release(&store->lock, LOCK_STORE);
}

static int load(struct store *store, uint32_t number)
{
	auto_close int fd = disk_open(store->folder, number, &label);

	/* A power cut can leave a new segment without its label. It then holds nothing that was synced. */
	if (fd < 0 && fd != -EBADMSG)
		return fd;
	int64_t size = fd < 0 ? 0 : disk_size(fd);
	if (size < 0)
		return size;
	/* A daemon that was killed may have left it in the page cache only. */
	int r = fd < 0 || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? 0 : disk_sync(fd);

	add(store, number, -1, size);
	return r;
}

int store_open(int cache_folder, struct store **ret_store)
{
	number_list numbers = {0};
	int folder = disk_folder(cache_folder, "store");
	if (folder < 0)
		return folder;
	struct store *store = xcalloc(1, sizeof(*store));

	*store = (struct store){.folder = folder,
	                        .sync_lock = PTHREAD_MUTEX_INITIALIZER,
	                        .lock = PTHREAD_MUTEX_INITIALIZER,
	                        .segment_size = MIB,
	                        .folder_unsynced = true};
	int r = disk_list(folder, &numbers);

	VEC_FOREACH (number, numbers)
		if (r >= 0 && *number && *number <= UINT32_MAX)
			r = load(store, *number);
	free(numbers.items);
	if (r < 0) {
		store_close(store);
		return r;
	}
	*ret_store = store;
	return 0;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	MAP_FOREACH (slot, store->segments) {
		close_segment(store, (struct segment *)slot->value);
		free((void *)slot->value);
	}
	map_clear(&store->segments);
	close(store->folder);
	free(store);
}

void store_set_segment_size(struct store *store, uint64_t size)
{
	lock_take(&store->lock, LOCK_STORE);
	store->segment_size = size;
	lock_release(&store->lock, LOCK_STORE);
}

uint64_t store_used(struct store *store)
{
	lock_take(&store->lock, LOCK_STORE);
	uint64_t used = store->used;

	lock_release(&store->lock, LOCK_STORE);
	return used;
}

static int reserve(struct store *store, enum tier tier, size_t size, struct segment **ret_segment, uint64_t *ret_offset)
{
	struct segment **pair = store->filling[tier];
	struct segment **filling = &pair[pair[0] && pair[0]->long_writes];

	if (!*filling || (*filling)->size >= store->segment_size) {
		int fd = disk_create(store->folder, store->last_number + 1, &label);
		if (fd < 0)
			return fd;
		*filling = add(store, store->last_number + 1, fd, sizeof(label));
		store->folder_unsynced = true;
	}
	int fd = use(store, *filling);
	if (fd < 0)
		return fd;
	*ret_segment = *filling;
	*ret_offset = (*filling)->size;
	(*filling)->size += size;
	(*filling)->long_writes += size >= LONG_WRITE;
	store->used += size;
	return fd;
}

int store_append(struct store *store, enum tier tier, const void *data, size_t size, uint64_t start,
                 extent_list *extents)
{
	struct segment *segment = NULL;
	uint64_t offset = 0;

	lock_take(&store->lock, LOCK_STORE);
	int fd = reserve(store, tier, size, &segment, &offset);

	if (segment)
		segment->pins += howmany(size, PIECE_MAX);
	lock_release(&store->lock, LOCK_STORE);
	if (!segment)
		return fd;
	int r = disk_write(fd, data, size, offset);

	segment->long_writes -= size >= LONG_WRITE;
	for (size_t done = 0; done < size; done += PIECE_MAX) {
		uint32_t part = MIN(size - done, PIECE_MAX);
		struct extent extent = {.start = start + done,
		                        .size = part,
		                        .piece = {.segment = segment->number,
		                                  .offset = offset + done,
		                                  .size = part,
		                                  .checksum = XXH3_64bits((const char *)data + done, part)}};

		if (r < 0)
			store_unpin(store, &extent, 1);
		else
			VEC_PUSH(*extents, extent);
	}
	end_use(store, segment, true);
	return r;
}

int store_read(struct store *store, const struct extent *extent, void *buffer)
{
	const struct piece *piece = &extent->piece;

	if (piece->size > PIECE_MAX || (uint64_t)extent->skip + extent->size > piece->size)
		return -EBADMSG;
	lock_take(&store->lock, LOCK_STORE);
	struct segment *segment = find(store, piece->segment);
	int fd = segment ? use(store, segment) : -EBADMSG;

	lock_release(&store->lock, LOCK_STORE);
	if (fd < 0)
		return fd == -ENOENT ? -EBADMSG : fd;
	auto_free char *spare = extent->size == piece->size ? NULL : xrealloc(NULL, piece->size);
	char *whole = spare ? spare : buffer;
	int r = disk_read(fd, whole, piece->size, piece->offset);

	end_use(store, segment, false);
	if (r < 0)
		return r;
	if (XXH3_64bits(whole, piece->size) != piece->checksum)
		return -EBADMSG;
	if (spare)
		memcpy(buffer, spare + extent->skip, extent->size);
	return 0;
}

static void change_pins(struct store *store, const struct extent *extents, size_t count, int change)
{
	lock_take(&store->lock, LOCK_STORE);
	for (size_t i = 0; i < count; i++) {
		struct segment *segment = find(store, extents[i].piece.segment);

		if (segment)
			segment->pins += change;
	}
	lock_release(&store->lock, LOCK_STORE);
}

void store_pin(struct store *store, const struct extent *extents, size_t count)
{
	change_pins(store, extents, count, 1);
}

void store_unpin(struct store *store, const struct extent *extents, size_t count)
{
	change_pins(store, extents, count, -1);
}

int store_sync(struct store *store)
{
	VEC(struct segment *) unsynced = {0};

	lock_take(&store->sync_lock, LOCK_STORE_SYNC);
	lock_take(&store->lock, LOCK_STORE);
	bool folder_too = store->folder_unsynced;

	store->folder_unsynced = false;
	MAP_FOREACH (slot, store->segments) {
		struct segment *segment = (struct segment *)slot->value;

		if (segment->unsynced) {
			segment->unsynced = false;
			segment->users++;
			VEC_PUSH(unsynced, segment);
		}
	}
	lock_release(&store->lock, LOCK_STORE);
	int r = folder_too ? disk_sync(store->folder) : 0;

	VEC_FOREACH (segment, unsynced) {
		if (r >= 0)
			r = disk_sync((*segment)->fd);
		end_use(store, *segment, r < 0);
	}
	lock_take(&store->lock, LOCK_STORE);
	store->folder_unsynced |= r < 0;
	lock_release(&store->lock, LOCK_STORE);
	lock_release(&store->sync_lock, LOCK_STORE_SYNC);
	free(unsynced.items);
	return r;
}

int store_try(struct store *store)
{
	auto_close int fd = disk_create(store->folder, 0, &label);
	int r = fd < 0 ? fd : disk_sync(fd);

	disk_remove(store->folder, 0);
	return r;
}

static int by_number(const void *a, const void *b)
{
	const struct segment_use *left = a, *right = b;

	return (left->number > right->number) - (left->number < right->number);
}

void store_list(struct store *store, bool seal, segment_list *ret_segments)
{
	lock_take(&store->lock, LOCK_STORE);
	struct segment *spared = seal ? NULL : store->filling[TIER_MAIN][0];

	/* The others may never be needed again, and must not keep their space for good. */
	memset(store->filling, 0, sizeof(store->filling));
	store->filling[TIER_MAIN][0] = spared;
	MAP_FOREACH (slot, store->segments) {
		const struct segment *segment = (struct segment *)slot->value;

		if (!segment->pins && segment != spared)
			VEC_PUSH(*ret_segments, (struct segment_use){segment->number, segment->size});
	}
	lock_release(&store->lock, LOCK_STORE);
	if (ret_segments->count)
		qsort(ret_segments->items, ret_segments->count, sizeof(*ret_segments->items), by_number);
}

void store_remove(struct store *store, uint32_t number)
{
	lock_take(&store->lock, LOCK_STORE);
	struct segment *segment = find(store, number);
	bool idle = segment && !segment->pins && !segment->users;

	if (idle) {
		map_remove(&store->segments, number);
		store->used -= segment->size;
		close_segment(store, segment);
		free(segment);
	}
	lock_release(&store->lock, LOCK_STORE);
	if (idle)
		disk_remove(store->folder, number);
}
