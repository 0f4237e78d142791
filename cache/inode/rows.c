#include "cache/config/builtin.h"
#include "cache/inode/local.h"
#include "cache/inode/policy.h"
#include "cache/inode/state.h"

#include <string.h>
#include <xxhash.h>

#define SPARE_SLOTS 1024
/* The mount is one device, so what is not on the share's own gets numbers that shares hardly use. */
#define OWN_NUMBERS ((uint64_t)1 << 62)
#define VOLUME_SHIFT 46

struct loaded_inode {
	struct inode now, before;
	bool deleted;
};

/* The inodes that have been read since the last commit. */
struct loaded_inodes {
	struct map by_ino;
	VEC(struct loaded_inode *) slots;
	size_t used;
};

/* Between an inode and its row, either way. */
#define COPY_INODE(to, from)                                                                                           \
	do {                                                                                                           \
		(to)->ino = (from)->ino;                                                                               \
		(to)->flags = (from)->flags;                                                                           \
		(to)->mode = (from)->mode;                                                                             \
		(to)->uid = (from)->uid;                                                                               \
		(to)->gid = (from)->gid;                                                                               \
		(to)->nlink = (from)->nlink;                                                                           \
		(to)->markers = (from)->markers;                                                                       \
		(to)->device = (from)->device;                                                                         \
		(to)->size = (from)->size;                                                                             \
		(to)->allocated = (from)->allocated;                                                                   \
		(to)->stored = (from)->stored;                                                                         \
		(to)->atime = (from)->atime;                                                                           \
		(to)->mtime = (from)->mtime;                                                                           \
		(to)->ctime = (from)->ctime;                                                                           \
		(to)->seen = (from)->seen;                                                                             \
		(to)->checked = (from)->checked;                                                                       \
		(to)->changed = (from)->changed;                                                                       \
		(to)->listed = (from)->listed;                                                                         \
		(to)->acls_checked = (from)->acls_checked;                                                             \
		(to)->confirmed = (from)->confirmed;                                                                   \
		(to)->names = (from)->names;                                                                           \
		(to)->share_links = (from)->share_links;                                                               \
		(to)->pending = (from)->pending;                                                                       \
		(to)->pending_queue = (from)->pending_queue;                                                           \
		(to)->busy = (from)->busy;                                                                             \
		(to)->busy_queue = (from)->busy_queue;                                                                 \
		(to)->kept = (from)->kept;                                                                             \
		(to)->volume = (from)->volume;                                                                         \
		(to)->barred = (from)->barred;                                                                         \
		(to)->first_seq = (from)->first_seq;                                                                   \
		(to)->last_seq = (from)->last_seq;                                                                     \
		(to)->change = (from)->change;                                                                         \
		(to)->data_change = (from)->data_change;                                                               \
		(to)->published = (from)->published;                                                                   \
		(to)->charged = (from)->charged;                                                                       \
		(to)->fingerprint = (from)->fingerprint;                                                               \
		(to)->parent = (from)->parent;                                                                         \
	} while (0)

static bool load_inode(struct cache *cache, uint64_t ino, struct inode *ret_inode)
{
	size_t size;
	const char *bytes = index_find(cache->index, KEY(INODE, .a = ino), &size);
	struct inode_row row = {0};

	if (!bytes)
		return false;
	size_t fixed = MIN(size, sizeof(row));

	memcpy(&row, bytes, fixed);
	COPY_INODE(ret_inode, &row);
	*(char *)mempcpy(ret_inode->name, bytes + fixed, MIN(size - fixed, (size_t)NAME_MAX)) = '\0';
	return true;
}

static void store_inode(struct cache *cache, const struct inode *inode)
{
	struct {
		struct inode_row row;
		char name[NAME_MAX + 1];
	} stored;

	COPY_INODE(&stored.row, inode);
	index_put(cache->index, KEY(INODE, .a = inode->ino), &stored,
	          stpcpy(stored.name, inode->name) - (char *)&stored);
}

/* What follows the name's end means nothing. */
static size_t used_size(const struct inode *inode)
{
	return offsetof(struct inode, name) + strlen(inode->name) + 1;
}

static struct loaded_inode *next_slot(struct loaded_inodes *loaded)
{
	if (loaded->used == loaded->slots.count)
		VEC_PUSH(loaded->slots, xcalloc(1, sizeof(struct loaded_inode)));
	return loaded->slots.items[loaded->used];
}

static struct inode *take_slot(struct cache *cache, uint64_t ino)
{
	struct loaded_inodes *loaded = cache->loaded;
	struct loaded_inode *slot = loaded->slots.items[loaded->used++];

	read_sets_note_read(cache, ino);
	slot->deleted = false;
	slot->now = slot->before;
	slot->now.ino = ino;
	map_set(&loaded->by_ino, ino, (uintptr_t)slot);
	return &slot->now;
}

struct inode *inode_get(struct cache *cache, uint64_t ino)
{
	if (!ino)
		return NULL;
	struct loaded_inode *slot = (struct loaded_inode *)map_get(&cache->loaded->by_ino, ino);
	if (slot)
		return slot->deleted ? NULL : &slot->now;
	slot = next_slot(cache->loaded);
	return load_inode(cache, ino, &slot->before) ? take_slot(cache, ino) : NULL;
}

struct inode *inode_new(struct cache *cache, uint64_t ino)
{
	next_slot(cache->loaded)->before = (struct inode){0};
	return take_slot(cache, ino ? ino : cache_next_number(cache));
}

static void track_writing(struct cache *cache, const struct inode *inode, uint32_t old_flags)
{
	if (inode->flags & ~old_flags & INODE_WRITING)
		index_put(cache->index, KEY(WRITING, .a = inode->ino), NULL, 0);
	else if (old_flags & ~inode->flags & INODE_WRITING)
		index_delete(cache->index, KEY(WRITING, .a = inode->ino));
}

void inode_delete(struct cache *cache, struct inode *inode)
{
	read_sets_note_inode(cache, inode->ino);
	inode_set_seen(cache, inode, &(struct version){0});
	index_delete(cache->index, KEY(INODE, .a = inode->ino));
	index_delete(cache->index, KEY(ORPHAN, .a = inode->ino));
	inode->flags = 0;
	local_bytes_note(cache, &((struct loaded_inode *)inode)->before, inode);
	track_writing(cache, inode, ((struct loaded_inode *)inode)->before.flags);
	((struct loaded_inode *)inode)->deleted = true;
}

static void track_orphan(struct cache *cache, struct inode *inode)
{
	bool orphan = !inode->names && !inode->share_links && !inode->pending && !inode->busy && inode->ino != ROOT_INO;

	if (orphan == !!(inode->flags & INODE_ORPHAN))
		return;
	inode->flags ^= INODE_ORPHAN;
	if (orphan)
		index_put(cache->index, KEY(ORPHAN, .a = inode->ino), NULL, 0);
	else
		index_delete(cache->index, KEY(ORPHAN, .a = inode->ino));
}

void rows_write_back(struct cache *cache)
{
	struct loaded_inodes *loaded = cache->loaded;

	for (size_t i = 0; i < loaded->used; i++) {
		struct loaded_inode *slot = loaded->slots.items[i];

		map_remove(&loaded->by_ino, slot->now.ino);
		if (slot->deleted || memcmp(&slot->now, &slot->before, used_size(&slot->now)) == 0)
			continue;
		read_sets_note_row(cache, &slot->before, &slot->now);
		local_bytes_note(cache, &slot->before, &slot->now);
		track_orphan(cache, &slot->now);
		track_writing(cache, &slot->now, slot->before.flags);
		store_inode(cache, &slot->now);
	}
	loaded->used = 0;
	while (loaded->slots.count > SPARE_SLOTS)
		free(loaded->slots.items[--loaded->slots.count]);
}

struct loaded_inodes *loaded_inodes_new(void)
{
	return xcalloc(1, sizeof(struct loaded_inodes));
}

void loaded_inodes_free(struct loaded_inodes *loaded)
{
	VEC_FOREACH (slot, loaded->slots)
		free(*slot);
	free(loaded->slots.items);
	map_clear(&loaded->by_ino);
	free(loaded);
}

uint64_t inode_number(const struct inode *inode)
{
	if (inode->flags & (INODE_MADE_HERE | INODE_LOCAL) || !inode->seen.id)
		return inode->ino | OWN_NUMBERS;
	return inode->seen.id ^ (uint64_t)inode->volume << VOLUME_SHIFT;
}

char *inode_path(struct cache *cache, uint64_t ino, const char *name)
{
	char *path = xstrdup(name ? name : "");

	for (struct inode *inode = inode_get(cache, ino); inode && inode->parent;
	     inode = inode_get(cache, inode->parent)) {
		auto_free char *below = path;

		path = path_join(inode->name, below);
	}
	return path;
}

bool inode_is_beneath(struct cache *cache, uint64_t ino, uint64_t ancestor)
{
	for (struct inode *inode = inode_get(cache, ino); inode; inode = inode_get(cache, inode->parent))
		if (inode->ino == ancestor)
			return true;
	return false;
}

void inode_set_seen(struct cache *cache, struct inode *inode, const struct version *version)
{
	uint64_t known;

	/* Only files are found by their id: a folder has one name, and ids are used again. */
	if (version->id != inode->seen.id && !is_folder(inode)) {
		if (inode->seen.id && index_get(cache->index, KEY(KNOWN, .a = inode->seen.id), &known, sizeof(known)) &&
		    known == inode->ino)
			index_delete(cache->index, KEY(KNOWN, .a = inode->seen.id));
		if (version->id)
			index_put(cache->index, KEY(KNOWN, .a = version->id), &inode->ino, sizeof(inode->ino));
	}
	inode->seen = *version;
}

void folder_add_busy(struct cache *cache, uint64_t ino, uint32_t queue)
{
	bool counts = true;

	for (struct inode *folder = inode_get(cache, ino); folder; folder = inode_get(cache, folder->parent)) {
		counts = counts && !folder->busy++;
		if (!counts && (folder->busy_queue == queue || folder->busy_queue == SEVERAL_QUEUES))
			break;
		folder->busy_queue = counts ? queue : SEVERAL_QUEUES;
	}
}

void folder_drop_busy(struct cache *cache, uint64_t ino)
{
	for (struct inode *folder = inode_get(cache, ino); folder && !--folder->busy;
	     folder = inode_get(cache, folder->parent)) {
		/* Outside `back`, other nodes change this folder too, so its mtime is the share's to decide. */
		if (!(folder->flags & INODE_UNPUBLISHED) && !folder->pending &&
		    !same_time(folder->mtime, folder->seen.mtime) && policy_of(cache, folder).mode != MODE_BACK) {
			folder->mtime = folder->seen.mtime;
			folder->flags &= folder->flags & INODE_MADE_HERE ? ~0 : ~INODE_OWN_TIMES;
			cache_invalidate(cache, folder->ino);
		}
	}
}

static void change_kept(struct cache *cache, uint64_t ino, int change)
{
	for (struct inode *folder = inode_get(cache, ino); folder && !(folder->flags & INODE_LOCAL);
	     folder = inode_get(cache, folder->parent)) {
		folder->kept += change;
		if (folder->kept != (change > 0))
			break;
	}
}

void folder_set_markers(struct cache *cache, struct inode *folder, unsigned markers)
{
	cache->policy_epoch += folder->markers != markers;
	folder->markers = markers;
}

void folder_note_marker(struct cache *cache, uint64_t ino, const char *name, const struct inode *inode)
{
	unsigned marker = builtin_marker(name, is_folder(inode));
	struct inode *folder = marker ? inode_get(cache, ino) : NULL;

	if (folder && (!(marker & CACHE_MARKERS) || folder->uid == inode->uid))
		folder_set_markers(cache, folder, folder->markers | marker);
}

/* A tree stays one until the share is asked whether it has a lease. */
static void drop_marker(struct cache *cache, uint64_t ino, const char *name, const struct inode *inode)
{
	unsigned marker = builtin_marker(name, is_folder(inode));
	struct inode *folder = marker ? inode_get(cache, ino) : NULL;

	if (folder && folder->markers & marker)
		folder_set_markers(cache, folder,
		                   (folder->markers & ~marker) | (marker & PREFIX_MARKERS ? MARKER_LEASE : 0));
}

static void show(struct cache *cache, struct inode *inode, uint64_t parent, const char *text)
{
	uint64_t old_parent = inode->parent;

	folder_note_marker(cache, parent, text, inode);
	if (is_folder(inode) && old_parent)
		cache->policy_epoch++;
	inode->names++;
	inode->parent = parent;
	*(char *)mempcpy(inode->name, text, strnlen(text, NAME_MAX)) = '\0';
	if (inode->flags & INODE_LOCAL)
		change_kept(cache, parent, 1);
	if (inode->busy) {
		folder_add_busy(cache, parent, inode->busy_queue);
		folder_drop_busy(cache, old_parent);
	}
	if (inode->kept) {
		change_kept(cache, parent, 1);
		change_kept(cache, old_parent, -1);
	}
}

struct name_row name_get(struct cache *cache, uint64_t folder, const char *text)
{
	struct name_row name;

	index_get(cache->index, KEY(NAME, .a = folder, .name = text), &name, sizeof(name));
	return name;
}

void name_put(struct cache *cache, uint64_t folder, const char *text, const struct name_row *name)
{
	struct name_row old = name_get(cache, folder, text);
	struct inode *inode;

	if (old.local_ino != name->local_ino && (inode = inode_get(cache, name->local_ino)))
		show(cache, inode, folder, text);
	if (old.local_ino != name->local_ino && (inode = inode_get(cache, old.local_ino))) {
		inode->names--;
		if (!name->local_ino)
			drop_marker(cache, folder, text, inode);
		if (inode->flags & INODE_LOCAL)
			change_kept(cache, folder, -1);
	}
	if (old.share_ino != name->share_ino && (inode = inode_get(cache, name->share_ino))) {
		index_put(cache->index, KEY(SHARE_LINK, .a = name->share_ino, .b = folder, .name = text), NULL, 0);
		read_sets_note_inode(cache, inode->ino);
		inode->share_links++;
	}
	if (old.share_ino != name->share_ino && (inode = inode_get(cache, old.share_ino))) {
		index_delete(cache->index, KEY(SHARE_LINK, .a = old.share_ino, .b = folder, .name = text));
		read_sets_note_inode(cache, inode->ino);
		inode->share_links--;
	}
	/* An empty row with a stamp is a cached miss, and voids older observations of the name. */
	if (name->local_ino || name->share_ino || name->pending || name->checked)
		index_put(cache->index, KEY(NAME, .a = folder, .name = text), name, sizeof(*name));
	else
		index_delete(cache->index, KEY(NAME, .a = folder, .name = text));
}

void name_hold(struct cache *cache, uint64_t folder, const char *text, uint64_t ino)
{
	struct name_row name = name_get(cache, folder, text);

	name.share_ino = ino;
	if (!name.pending && !(name.flags & NAME_LOCAL))
		name.local_ino = ino;
	name.checked = cache_now(cache);
	name.flags &= ~NAME_DOUBT;
	name_put(cache, folder, text, &name);
}

void name_revert(struct cache *cache, uint64_t folder, const char *text, struct name_row *name)
{
	if (name->local_ino != name->share_ino)
		cache_invalidate_name(cache, folder, text);
	name->local_ino = name->share_ino;
}

void name_doubt(struct cache *cache, uint64_t folder, const char *text)
{
	struct name_row name = name_get(cache, folder, text);
	struct inode *inode = inode_get(cache, folder);

	name.flags |= NAME_DOUBT;
	name.checked = MAX(name.checked, 1);
	name_put(cache, folder, text, &name);
	if (inode && !(inode->flags & INODE_UNPUBLISHED))
		inode->flags &= ~INODE_COMPLETE;
}

bool folder_shows_nothing(struct cache *cache, uint64_t folder)
{
	struct scan scan;
	struct name_row name;

	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = folder), false) {
		scan_copy(&scan, &name, sizeof(name));
		if (name.local_ino)
			return false;
	}
	return true;
}

uint64_t name_position(const char *text)
{
	return (XXH3_64bits(text, strlen(text) + 1) >> 2) + DOT_ENTRIES + 1;
}

static int by_position(const void *left, const void *right)
{
	const struct listed *a = left, *b = right;

	return (a->position > b->position) - (a->position < b->position);
}

void listed_sort(struct listed *items, size_t count)
{
	if (count)
		qsort(items, count, sizeof(*items), by_position);
}
