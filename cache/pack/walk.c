/* Lists a tree, a level at a time and each level's folders in parallel. */
#include <dirent.h>
#include <string.h>
#include <xxhash.h>

#include "cache/pack/pack.h"
#include "cache/util/parallel.h"

struct sighting {
	struct statx status;
	char *name;
};

struct visit {
	struct packing *packing;
	uint32_t entry;
	int fd;
	VEC(struct sighting) found;
};

struct level {
	const struct pack *pack;
	VEC(struct visit) visits;
};

uint64_t path_key(const char *path)
{
	return XXH3_64bits(path, strlen(path)) | 1;
}

static int sight(void *context, const struct dirent64 *entry)
{
	struct visit *visit = context;
	struct sighting sighting;

	if (is_reserved_name(entry->d_name))
		return 0;
	int r = SHARE(STAT, visit->packing->cred, .fd = visit->fd, .name = entry->d_name, .buffer = &sighting.status);

	if (r >= 0) {
		sighting.name = xstrdup(entry->d_name);
		VEC_PUSH(visit->found, sighting);
	}
	return r == -ENOENT ? 0 : r;
}

static int by_name(const void *left, const void *right)
{
	return strcmp(((const struct sighting *)left)->name, ((const struct sighting *)right)->name);
}

static int list_folder(void *context, size_t index)
{
	struct level *level = context;
	struct visit *visit = &level->visits.items[index];
	struct packing *packing = visit->packing;
	auto_free char *path = pack_path(level->pack, visit->entry);
	auto_close int folder = share_open_folder(packing->root, packing->cred, path);
	auto_close int fd = visit->fd =
	        folder < 0 ? folder
	                   : SHARE(OPEN, packing->cred, .fd = folder, .name = ".", .flags = O_RDONLY | O_DIRECTORY);

	if (fd >= 0)
		share_forget_listing(fd, packing->cred);
	int r = fd < 0 ? fd : share_list(fd, packing->cred, sight, visit);

	if (visit->found.count)
		qsort(visit->found.items, visit->found.count, sizeof(*visit->found.items), by_name);
	if (r < 0 && (packing->is_strict || !visit->entry))
		return packing_blame(packing, level->pack, visit->entry, r);
	return packing_progress(packing, level->pack->entries.count, 0);
}

static void add_entry(struct pack *pack, struct map *links, uint32_t folder, const char *name,
                      const struct statx *status)
{
	uint64_t file[] = {status->stx_dev_major, status->stx_dev_minor, status->stx_ino},
	         key = XXH3_64bits(file, sizeof(file)) | 1;

	VEC_PUSH(pack->entries,
	         (struct pack_entry){.folder = folder,
	                             .name = pack_text_add(&pack->text, name),
	                             .mode = status->stx_mode,
	                             .uid = status->stx_uid,
	                             .gid = status->stx_gid,
	                             .nlink = status->stx_nlink,
	                             .first_link = (uint32_t)map_get(links, key) - 1,
	                             .device = (uint64_t)status->stx_rdev_major << 32 | status->stx_rdev_minor,
	                             .version = version_of(status)});
	if (!S_ISDIR(status->stx_mode) && status->stx_nlink > 1 && !map_get(links, key))
		map_set(links, key, pack->entries.count);
}

static bool is_wanted(const struct pack *pack, uint32_t entry, const struct map *only)
{
	if (!S_ISDIR(pack->entries.items[entry].mode))
		return false;
	auto_free char *path = only && entry ? pack_path(pack, entry) : NULL;

	return !path || map_get(only, path_key(path));
}

int pack_walk(struct packing *packing, const struct map *only, struct pack *pack)
{
	auto_map struct map links = {0};
	struct statx status;
	int r = SHARE(STAT, packing->cred, .fd = packing->root, .buffer = &status);

	if (r >= 0)
		add_entry(pack, &links, 0, "", &status);
	for (uint32_t next = 0; r >= 0 && next < pack->entries.count;) {
		struct level level = {.pack = pack};

		for (; next < pack->entries.count; next++)
			if (is_wanted(pack, next, only))
				VEC_PUSH(level.visits, (struct visit){.packing = packing, .entry = next});
		r = parallel_for(packing->threads, level.visits.count, list_folder, &level);
		VEC_FOREACH (visit, level.visits) {
			VEC_FOREACH (sighting, visit->found) {
				add_entry(pack, &links, visit->entry, sighting->name, &sighting->status);
				free(sighting->name);
			}
			free(visit->found.items);
		}
		free(level.visits.items);
	}
	return r;
}
