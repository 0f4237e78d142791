#include "cache/pack/pack_dir.h"

#include <dirent.h>
#include <inttypes.h>
#include <string.h>

#include "cache/share/state_dir.h"

#define NAME_SIZE 48
#define SUFFIX ".pack"
#define DRAFT "draft"
#define DRAFT_SECONDS 3600

static const char *const kind_names[] = {
        [PACK_START] = "start", [PACK_START_SUPPLEMENT] = "start+", [PACK_ALL] = "all", [PACK_ALL_SUPPLEMENT] = "all+"};

struct item {
	uint64_t tree, size;
	int64_t time;
	char name[NAME_SIZE];
};

struct items {
	int folder;
	VEC(struct item) found;
};

static const char *name_of(uint64_t key, const char *kind, char name[static NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%016" PRIx64 "-%s" SUFFIX, key, kind);
	return name;
}

static int collect(void *context, const struct dirent64 *entry)
{
	struct item item = {.tree = strtoull(entry->d_name, NULL, 16)};
	size_t length = strlen(entry->d_name);

	if (item.tree && length < NAME_SIZE && length > strlen(SUFFIX) &&
	    strcmp(entry->d_name + length - strlen(SUFFIX), SUFFIX) == 0) {
		memcpy(item.name, entry->d_name, length);
		VEC_PUSH(((struct items *)context)->found, item);
	}
	return 0;
}

static void items_clear(struct items *items)
{
	closep(&items->folder);
	free(items->found.items);
}

#define ITEMS(name) __attribute__((cleanup(items_clear))) struct items name = {.folder = -1}

static int open_folder(const struct pack_dir *pack_dir, bool create)
{
	uid_t owner = 0;
	int fd = state_dir_open(pack_dir->root, pack_dir->state_dir, pack_dir->cred, create, &owner);

	/* Root's folder is another's where root is squashed, and root's files are then not the pack's owner's. */
	if (fd >= 0 && owner != pack_dir->cred->uid) {
		closep(&fd);
		return -EPERM;
	}
	return fd;
}

static int find_items(const struct pack_dir *pack_dir, bool create, struct items *items)
{
	items->folder = open_folder(pack_dir, create);
	return items->folder < 0 ? items->folder : share_list(items->folder, pack_dir->cred, collect, items);
}

int pack_dir_list(const struct pack_dir *pack_dir, struct map *trees)
{
	ITEMS(items);
	int r = find_items(pack_dir, false, &items);

	char name[NAME_SIZE];

	VEC_FOREACH (item, items.found)
		for (int kind = 0; kind < PACK_KINDS; kind++)
			if (strcmp(item->name, name_of(item->tree, kind_names[kind], name)) == 0)
				map_set(trees, item->tree, map_get(trees, item->tree) | 1 << kind);
	return r;
}

int pack_dir_load(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, const struct pack *known,
                  struct pack **ret_pack)
{
	char name[NAME_SIZE];
	auto_free char *path = xprintf("%s/%" PRIu32 "/%s", pack_dir->state_dir, pack_dir->cred->uid,
	                               name_of(path_key(tree), kind_names[kind], name));
	auto_close int fd = SHARE(OPEN, pack_dir->cred, .fd = pack_dir->root, .name = path, .flags = O_RDONLY);
	struct statx status;

	if (fd < 0 || SHARE(STAT, pack_dir->cred, .fd = fd, .buffer = &status) < 0 ||
	    !state_dir_trusts(&status, pack_dir->cred->uid))
		return -ENOENT;
	struct version found = version_of(&status), had = known ? version_of(&known->status) : found;

	if (known && version_matches(&had, &found))
		return -EALREADY;
	/* Each read is as large as it should be, and what lies beyond it may never be needed. */
	SHARE(ADVISE, pack_dir->cred, .fd = fd, .flags = POSIX_FADV_RANDOM);
	return pack_load(take_fd(&fd), pack_dir->cred, ret_pack);
}

static int by_age(const void *left, const void *right)
{
	const struct item *a = left, *b = right;

	return (a->time > b->time) - (a->time < b->time);
}

static void make_room(const struct pack_dir *pack_dir, struct items *items, uint64_t size)
{
	struct statx status;

	VEC_FOREACH (item, items->found) {
		if (SHARE(STAT, pack_dir->cred, .fd = items->folder, .name = item->name, .buffer = &status) >= 0) {
			size += item->size = status.stx_size;
			item->time = status.stx_mtime.tv_sec;
		}
	}
	if (items->found.count)
		qsort(items->found.items, items->found.count, sizeof(*items->found.items), by_age);
	VEC_FOREACH (item, items->found) {
		bool is_abandoned = strstr(item->name, DRAFT) && item->time < wall_now().tv_sec - DRAFT_SECONDS;

		if ((size > pack_dir->limit || is_abandoned) &&
		    SHARE(UNLINK, pack_dir->cred, .fd = items->folder, .name = item->name) >= 0)
			size -= item->size;
	}
}

int pack_dir_store(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, struct packing *packing,
                   struct pack *pack)
{
	ITEMS(items);
	char draft[NAME_SIZE], name[NAME_SIZE];

	pack_set_tree(pack, tree);
	uint64_t size = PACK_HEAD_SIZE + pack_planned_size(pack) + pack->entries.count * sizeof(struct pack_entry) +
	                pack->ranges.count * sizeof(struct pack_range) + pack->text.count;
	int r = size > pack_dir->limit ? -EFBIG : find_items(pack_dir, true, &items);

	if (r < 0)
		return r;
	make_room(pack_dir, &items, size);
	int fd = SHARE(OPEN, pack_dir->cred, .fd = items.folder, .name = name_of(random_id(), DRAFT, draft),
	               .flags = O_WRONLY | O_CREAT | O_EXCL, .mode = 0600);

	if (fd < 0)
		return fd;
	r = pack_write(packing, pack, fd);
	int closed = SHARE(CLOSE, pack_dir->cred, .fd = fd);

	r = r < 0 ? r : closed;
	if (r >= 0)
		r = SHARE(RENAME, pack_dir->cred, .fd = items.folder, .name = draft, .fd2 = items.folder,
		          .name2 = name_of(path_key(tree), kind_names[kind], name));
	if (r < 0)
		SHARE(UNLINK, pack_dir->cred, .fd = items.folder, .name = draft);
	else if (kind == PACK_START || kind == PACK_ALL)
		SHARE(UNLINK, pack_dir->cred, .fd = items.folder,
		      .name = name_of(path_key(tree), kind_names[SUPPLEMENT_OF(kind)], name));
	return r;
}

int pack_dir_clear(const struct pack_dir *pack_dir, const char *tree)
{
	ITEMS(items);
	int count = 0;

	find_items(pack_dir, false, &items);
	VEC_FOREACH (item, items.found)
		if (!tree || item->tree == path_key(tree))
			count += SHARE(UNLINK, pack_dir->cred, .fd = items.folder, .name = item->name) >= 0;
	return count;
}

static bool has_lost_tree(const struct pack_dir *pack_dir, int folder, const struct item *item)
{
	auto_close int fd = SHARE(OPEN, pack_dir->cred, .fd = folder, .name = item->name, .flags = O_RDONLY);
	auto_free char *tree = fd < 0 ? NULL : pack_peek_tree(fd, pack_dir->cred);

	if (!tree || path_key(tree) != item->tree)
		return false;
	auto_close int root = share_open_folder(pack_dir->root, pack_dir->cred, tree);

	return root == -ENOENT || root == -ENOTDIR;
}

void pack_dir_sweep(const struct pack_dir *pack_dir)
{
	enum {
		IS_THERE = 1,
		IS_LOST
	};
	ITEMS(items);
	auto_map struct map trees = {0};

	find_items(pack_dir, false, &items);
	VEC_FOREACH (item, items.found) {
		if (!map_get(&trees, item->tree))
			map_set(&trees, item->tree, has_lost_tree(pack_dir, items.folder, item) ? IS_LOST : IS_THERE);
		if (map_get(&trees, item->tree) == IS_LOST)
			SHARE(UNLINK, pack_dir->cred, .fd = items.folder, .name = item->name);
	}
}
