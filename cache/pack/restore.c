/* Makes a packed tree again on a local disk. Its folders stay private until they are complete. */
#include <limits.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cache/pack/pack.h"
#include "cache/util/parallel.h"

#define READ_SIZE (4 * MIB)
#define READERS 4

struct restorer {
	struct packing *packing;
	const struct pack *pack;
	int to;
	VEC(uint32_t) blocks; /* the first range of each read, and the end of the last */
	_Atomic uint64_t done;
	uint64_t total;
};

/* A folder and a file stay open while their entries follow each other. */
struct cursor {
	const struct restorer *restorer;
	uint32_t folder, file;
	int folder_fd, file_fd;
};

static void cursor_close(struct cursor *cursor)
{
	closep(&cursor->folder_fd);
	closep(&cursor->file_fd);
}

#define CURSOR(name, of) __attribute__((cleanup(cursor_close))) struct cursor name = {of, NONE, NONE, -1, -1}

static int folder_of(struct cursor *cursor, uint32_t entry)
{
	const struct pack *pack = cursor->restorer->pack;

	if (cursor->folder != pack->entries.items[entry].folder) {
		auto_free char *path = pack_path(pack, cursor->folder = pack->entries.items[entry].folder);

		closep(&cursor->folder_fd);
		cursor->folder_fd = share_open_folder(cursor->restorer->to, NULL, path);
	}
	return cursor->folder_fd;
}

static int open_file(struct cursor *cursor, uint32_t entry)
{
	int folder = folder_of(cursor, entry);

	if (folder >= 0 && cursor->file != entry) {
		closep(&cursor->file_fd);
		cursor->file = entry;
		cursor->file_fd = SHARE(OPEN, NULL, .fd = folder, .name = pack_name(cursor->restorer->pack, entry),
		                        .flags = O_WRONLY | O_CREAT, .mode = 0600);
	}
	return folder < 0 ? folder : cursor->file_fd;
}

static int write_range(struct cursor *cursor, const struct pack_range *range, const char *bytes)
{
	const struct pack *pack = cursor->restorer->pack;

	if (S_ISREG(pack->entries.items[range->entry].mode)) {
		int fd = open_file(cursor, range->entry);

		return fd < 0 ? fd : share_write(fd, NULL, bytes, range->size, range->start);
	}
	auto_free char *target = xprintf("%.*s", (int)range->size, bytes);
	int folder = folder_of(cursor, range->entry);

	return folder < 0 ? folder
	                  : SHARE(SYMLINK, NULL, .fd = folder, .name = pack_name(pack, range->entry), .name2 = target);
}

static int write_ranges(void *context, struct pack_range *ranges, size_t count, char *bytes)
{
	struct restorer *restorer = context;
	CURSOR(cursor, restorer);

	for (const struct pack_range *range = ranges; range < ranges + count; bytes += range++->size) {
		int r = restorer->pack->fd >= 0 && !pack_range_is_whole(range, bytes)
		                ? -EBADMSG
		                : write_range(&cursor, range, bytes);

		if (r < 0)
			return packing_blame(restorer->packing, restorer->pack, range->entry, r);
		restorer->done += range->size;
	}
	return 0;
}

static int restore_block(void *context, size_t index)
{
	struct restorer *restorer = context;
	uint32_t first = restorer->blocks.items[index], end = restorer->blocks.items[index + 1];
	auto_free char *bytes = NULL;
	int r = pack_read(restorer->pack, first, end, &bytes);

	if (r >= 0)
		r = write_ranges(restorer, restorer->pack->ranges.items + first, end - first, bytes);
	return r < 0 ? r : packing_progress(restorer->packing, restorer->done, restorer->total);
}

static int restore_content(struct restorer *restorer)
{
	const struct pack *pack = restorer->pack;
	uint64_t next = 0;

	for (uint32_t i = 0; i < pack->ranges.count; i++) {
		if (pack->ranges.items[i].offset >= next) {
			VEC_PUSH(restorer->blocks, i);
			next = pack->ranges.items[i].offset + READ_SIZE;
		}
	}
	VEC_PUSH(restorer->blocks, pack->ranges.count);
	restorer->total = pack_planned_size(pack);
	int r = parallel_for(READERS, restorer->blocks.count - 1, restore_block, restorer);

	free(restorer->blocks.items);
	return r;
}

static int make_folder(struct cursor *cursor, uint32_t number)
{
	const struct pack *pack = cursor->restorer->pack;
	int folder = S_ISDIR(pack->entries.items[number].mode) ? folder_of(cursor, number) : INT_MAX;

	return folder < 0 || folder == INT_MAX
	               ? folder
	               : SHARE(MKDIR, NULL, .fd = folder, .name = pack_name(pack, number), .mode = 0700);
}

/* All that the ranges have not made: empty files, ends that are holes, other links, and special files. */
static int make_rest(struct cursor *cursor, uint32_t number)
{
	const struct pack *pack = cursor->restorer->pack;
	const struct pack_entry *entry = &pack->entries.items[number];
	const char *name = pack_name(pack, number);
	int fd = S_ISREG(entry->mode) && entry->first_link == NONE ? open_file(cursor, number)
	                                                           : folder_of(cursor, number);

	if (fd >= 0 && entry->first_link != NONE) {
		CURSOR(source, cursor->restorer);
		int from = folder_of(&source, entry->first_link);

		return from < 0 ? from
		                : SHARE(LINK, NULL, .fd = from, .name = pack_name(pack, entry->first_link), .fd2 = fd,
		                        .name2 = name);
	}
	if (fd < 0 || S_ISDIR(entry->mode) || S_ISLNK(entry->mode))
		return fd;
	if (S_ISREG(entry->mode))
		return SHARE(TRUNCATE, NULL, .fd = fd, .offset = entry->version.size);
	return SHARE(MKNOD, NULL, .fd = fd, .name = name, .mode = (entry->mode & S_IFMT) | 0600,
	             .offset = makedev(entry->device >> 32, (uint32_t)entry->device));
}

static int set_attributes(struct cursor *cursor, uint32_t number)
{
	const struct pack_entry *entry = &cursor->restorer->pack->entries.items[number];
	const char *name = number ? pack_name(cursor->restorer->pack, number) : ".";
	int folder = number ? folder_of(cursor, number) : cursor->restorer->to;
	/* As with cp, a file that cannot be given its owner keeps no set-id bit. */
	bool is_owned = SHARE(CHOWN, NULL, .fd = folder, .name = name, .uid = entry->uid, .gid = entry->gid) >= 0;
	int r = folder < 0 ? folder
	                   : SHARE(UTIMES, NULL, .fd = folder, .name = name,
	                           .buffer = (struct timespec[]){entry->version.mtime, entry->version.mtime});

	if (r < 0 || S_ISLNK(entry->mode))
		return r;
	return SHARE(CHMOD, NULL, .fd = folder, .name = name,
	             .mode = is_owned ? entry->mode : entry->mode & ~(S_ISUID | S_ISGID));
}

static int for_entries(struct restorer *restorer, int (*work)(struct cursor *, uint32_t), bool backwards)
{
	uint32_t count = restorer->pack->entries.count;
	CURSOR(cursor, restorer);

	for (uint32_t i = !backwards; i < count; i++) {
		uint32_t number = backwards ? count - 1 - i : i;
		int r = work(&cursor, number);

		if (r < 0)
			return packing_blame(restorer->packing, restorer->pack, number, r);
	}
	return 0;
}

int pack_restore(struct packing *packing, struct pack *pack, int to)
{
	struct restorer restorer = {.packing = packing, .pack = pack, .to = to};
	int r = for_entries(&restorer, make_folder, false);

	if (r >= 0)
		r = pack->fd >= 0 ? restore_content(&restorer) : pack_fill(packing, pack, write_ranges, &restorer);
	if (r >= 0)
		r = for_entries(&restorer, make_rest, false);
	/* Deepest first: a folder's mode may shut its owner out. */
	return r < 0 ? r : for_entries(&restorer, set_attributes, true);
}
