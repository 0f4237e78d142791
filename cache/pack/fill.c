/* Plans a pack's ranges, and gathers their bytes: from the cache, an earlier pack or the plain files. */
#include <string.h>
#include <xxhash.h>

#include "cache/pack/pack.h"
#include "cache/util/parallel.h"

#define WINDOW_SIZE (16 * MIB)
#define RUN_SIZE (2 * MIB)
/* A file that changed this recently could change again without moving its ctime. */
#define SETTLING_TIME (2 * SECOND)

/* Neighbouring ranges of one file. */
struct run {
	uint32_t first, end;
	char *bytes;
	bool is_lost;
};

struct window {
	struct packing *packing;
	const struct pack *pack;
	VEC(struct run) runs;
};

void pack_plan(struct pack *pack, uint32_t entry, uint64_t start, uint64_t end)
{
	for (end = MIN(end, pack->entries.items[entry].version.size); start < end; start += PIECE_MAX)
		VEC_PUSH(pack->ranges,
		         (struct pack_range){.entry = entry, .start = start, .size = MIN(end - start, PIECE_MAX)});
}

void pack_plan_files(struct pack *pack, uint64_t largest, uid_t owner)
{
	for (uint32_t i = 0; i < pack->entries.count; i++) {
		const struct pack_entry *entry = &pack->entries.items[i];
		bool has_bytes = S_ISREG(entry->mode) || (S_ISLNK(entry->mode) && pack->is_archive);

		if (has_bytes && entry->first_link == NONE && entry->version.size <= largest &&
		    (owner == (uid_t)-1 || entry->uid == owner))
			pack_plan(pack, i, 0, UINT64_MAX);
	}
}

uint64_t pack_planned_size(const struct pack *pack)
{
	uint64_t size = 0;

	VEC_FOREACH (range, pack->ranges)
		size += range->size;
	return size;
}

static bool copy_previous(const struct pack *previous, const struct pack_entry *entry, const struct pack_range *range,
                          char *bytes)
{
	uint32_t number = pack_find(previous, entry->version.id), at = pack_range_at(previous, number, range->start);

	if (at == NONE || entry->uid != previous->status.stx_uid ||
	    !pack_confirms(&previous->entries.items[number], &entry->version, entry->nlink))
		return false;
	const struct pack_range *old = &previous->ranges.items[at];

	return old->start == range->start && old->size == range->size &&
	       share_read(previous->fd, previous->cred, bytes, old->size, old->offset) >= 0 &&
	       pack_range_is_whole(old, bytes);
}

static int read_plain(struct packing *packing, const struct pack *pack, const struct run *run)
{
	const struct pack_range *first = &pack->ranges.items[run->first], *last = &pack->ranges.items[run->end - 1];
	const struct pack_entry *entry = &pack->entries.items[first->entry];
	const struct cred *cred = packing->cred;
	const char *name = pack_name(pack, first->entry);
	auto_free char *path = pack_path(pack, entry->folder);
	auto_close int folder = share_open_folder(packing->root, cred, path);
	struct statx status;

	if (folder >= 0 && S_ISLNK(entry->mode)) {
		int64_t size =
		        SHARE(READLINK, cred, .fd = folder, .name = name, .buffer = run->bytes, .size = first->size);

		return size < 0 ? size : size == first->size ? 0 : -EAGAIN;
	}
	auto_close int fd = folder < 0 ? folder : SHARE(OPEN, cred, .fd = folder, .name = name, .flags = O_RDONLY);
	int r = fd < 0 ? fd : share_read(fd, cred, run->bytes, last->start + last->size - first->start, first->start);

	if (r >= 0)
		r = SHARE(STAT, cred, .fd = fd, .buffer = &status);
	if (r < 0)
		return r == -EBADMSG ? -EAGAIN : r;
	struct version found = version_of(&status);

	return pack_confirms(entry, &found, status.stx_nlink) ? 0 : -EAGAIN;
}

static int fill_run(void *context, size_t index)
{
	struct window *window = context;
	struct packing *packing = window->packing;
	struct run *run = &window->runs.items[index];
	const struct pack_range *range = &window->pack->ranges.items[run->first];
	const struct pack_entry *entry = &window->pack->entries.items[range->entry];
	uint32_t number = range->entry, at = run->first;

	for (char *bytes = run->bytes; at < run->end && S_ISREG(entry->mode); bytes += range++->size, at++)
		if (!(packing->cached && packing->cached(packing->context, entry, range, bytes)) &&
		    !copy_previous(packing->previous, entry, range, bytes))
			break;
	int r = at == run->end ? 0 : read_plain(packing, window->pack, run);

	run->is_lost = r < 0;
	return packing->is_strict ? packing_blame(packing, window->pack, number, r) : 0;
}

/* Returns the end of the ranges that fit. */
static uint32_t plan_window(struct window *window, uint32_t at, char *bytes)
{
	const struct pack *pack = window->pack;

	window->runs.count = 0;
	for (size_t used = 0; at < pack->ranges.count && used + PIECE_MAX <= WINDOW_SIZE;
	     used += pack->ranges.items[at++].size) {
		const struct pack_range *range = &pack->ranges.items[at];
		struct run *last = window->runs.count ? &window->runs.items[window->runs.count - 1] : NULL;

		if (last && range[-1].entry == range->entry && range[-1].start + range[-1].size == range->start &&
		    (size_t)(bytes + used - last->bytes) < RUN_SIZE)
			last->end++;
		else
			VEC_PUSH(window->runs, (struct run){.first = at, .end = at + 1, .bytes = bytes + used});
	}
	return at;
}

/* Closes the gaps that lost runs have left. */
static void drop_lost(struct window *window, struct pack *pack, char *end)
{
	VEC_FOREACH (run, window->runs) {
		size_t size = 0;

		for (uint32_t i = run->first; i < run->end; i++)
			size += pack->ranges.items[i].size *= !run->is_lost;
		if (end != run->bytes)
			memmove(end, run->bytes, size);
		end += size;
	}
}

int pack_fill(struct packing *packing, struct pack *pack, pack_sink *sink, void *context)
{
	struct window window = {.packing = packing, .pack = pack};
	auto_free char *bytes = xrealloc(NULL, WINDOW_SIZE);
	uint64_t total = pack_planned_size(pack), done = 0;
	int r = 0;

	for (uint32_t first = 0, end; r >= 0 && first < pack->ranges.count; first = end) {
		end = plan_window(&window, first, bytes);
		for (uint32_t i = first; i < end; i++)
			done += pack->ranges.items[i].size;
		r = parallel_for(packing->threads, window.runs.count, fill_run, &window);
		drop_lost(&window, pack, bytes);
		if (r >= 0)
			r = sink(context, pack->ranges.items + first, end - first, bytes);
		if (r >= 0)
			r = packing_progress(packing, done, total);
	}
	free(window.runs.items);
	return r;
}

struct writer {
	const struct pack *pack;
	const struct cred *cred;
	int fd;
	uint64_t offset;
};

static int write_ranges(void *context, struct pack_range *ranges, size_t count, char *bytes)
{
	struct writer *writer = context;
	const char *from = bytes;
	size_t size = 0;

	for (struct pack_range *range = ranges; range < ranges + count; range++) {
		const char *own = from;

		from += range->size;
		if (writer->pack->is_archive && range->size && !*own && memcmp(own, own + 1, range->size - 1) == 0)
			range->size = 0;
		range->offset = writer->offset + size;
		range->checksum = XXH3_64bits(own, range->size);
		if (bytes + size != own)
			memmove(bytes + size, own, range->size);
		size += range->size;
	}
	writer->offset += size;
	return share_write(writer->fd, writer->cred, bytes, size, writer->offset - size);
}

static void await_tick(const struct pack *pack)
{
	struct timespec now = wall_now();
	int64_t youngest = SETTLING_TIME;

	VEC_FOREACH (range, pack->ranges) {
		struct timespec then = pack->entries.items[range->entry].version.ctime;

		if (then.tv_sec > now.tv_sec - 10)
			youngest = MIN(youngest, then.tv_sec > now.tv_sec ? 0
			                                                  : (now.tv_sec - then.tv_sec) * SECOND +
			                                                            now.tv_nsec - then.tv_nsec);
	}
	sleep_for(SETTLING_TIME - MAX(youngest, 0));
}

int pack_write(struct packing *packing, struct pack *pack, int fd)
{
	struct writer writer = {.pack = pack, .cred = packing->cred, .fd = fd, .offset = PACK_HEAD_SIZE};
	size_t kept = 0;

	if (!pack->is_archive)
		await_tick(pack);
	int r = pack_fill(packing, pack, write_ranges, &writer);

	VEC_FOREACH (range, pack->ranges)
		if (range->size)
			pack->ranges.items[kept++] = *range;
	pack->ranges.count = kept;
	if (r >= 0)
		r = pack_finish(pack, fd, packing->cred, writer.offset);
	return r < 0 ? r : SHARE(SYNC, packing->cred, .fd = fd);
}
