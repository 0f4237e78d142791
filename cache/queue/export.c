#include "cache/queue/export.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "cache/inode/content.h"

#define LIST_NAME "SOAKFS-CHANGES.txt"

struct export
{
	struct op *op;
	const struct cred *cred;
	int root;
	FILE *list, *report;
	struct map saved; /* inode to the path of its first copy */
	uint64_t files, damaged;
};

static int make_path(struct export *e, const char *path)
{
	auto_free char *copy = xstrdup(path);
	int fd = share_open_folder(e->root, e->cred, path);

	if (fd != -ENOENT)
		return fd;
	char *slash = strrchr(copy, '/'), *name = slash ? slash + 1 : copy;

	if (slash)
		*slash = '\0';
	auto_close int above = make_path(e, slash ? copy : "");
	int r = above < 0 ? above : SHARE(MKDIR, e->cred, .fd = above, .name = name, .mode = 0755);

	return r < 0 ? r : share_open_folder(above, e->cred, name);
}

static int write_bytes(struct export *e, const struct inode *inode, const extent_list *extents, int folder,
                       const char *name)
{
	auto_free char *bytes = xcalloc(1, PIECE_MAX + 1);
	auto_close int fd = S_ISREG(inode->mode) ? SHARE(OPEN, e->cred, .fd = folder, .name = name,
	                                                 .flags = O_WRONLY | O_CREAT | O_EXCL, .mode = 0600)
	                                         : -1;
	int r = S_ISREG(inode->mode) ? fd : 0;

	if (r >= 0 && extents_size(extents->items, extents->count) != inode->stored)
		r = -EBADMSG;
	VEC_FOREACH (extent, *extents) {
		if (r >= 0)
			r = store_read(e->op->cache->store, extent, bytes);
		if (r >= 0 && fd >= 0)
			r = share_write(fd, e->cred, bytes, extent->size, extent->start);
	}
	if (r == -EBADMSG && fd >= 0)
		SHARE(UNLINK, e->cred, .fd = folder, .name = name);
	if (r < 0 || fd >= 0)
		return r < 0 ? r : SHARE(TRUNCATE, e->cred, .fd = fd, .offset = inode->size);
	if (S_ISLNK(inode->mode))
		return SHARE(SYMLINK, e->cred, .fd = folder, .name = name, .name2 = bytes);
	return S_ISFIFO(inode->mode) ? SHARE(MKNOD, e->cred, .fd = folder, .name = name, .mode = S_IFIFO | 0600) : 0;
}

/* With the lock let go. */
static int write_copy(struct export *e, const struct inode *inode, const extent_list *extents, const char *above,
                      const char *name)
{
	const char *first = (const char *)map_get(&e->saved, inode->ino);
	auto_free char *path = path_join(above, name);
	auto_close int folder = make_path(e, is_folder(inode) ? path : above);

	if (folder < 0 || is_folder(inode))
		return folder;
	auto_free char *first_folder = first ? xprintf("%.*s", (int)MAX(basename(first) - first - 1, 0), first) : NULL;
	auto_close int source = first ? share_open_folder(e->root, e->cred, first_folder) : -1;
	int r = first ? SHARE(LINK, e->cred, .fd = source, .name = basename(first), .fd2 = folder, .name2 = name)
	              : -ENOENT;

	if (r < 0 && r != -EEXIST)
		r = write_bytes(e, inode, extents, folder, name);
	if (r < 0)
		return r == -EEXIST ? 0 : r;
	if (!first)
		map_set(&e->saved, inode->ino, (uintptr_t)xstrdup(path));
	e->files++;
	/* The bytes are what matters, and the folder may be on a filesystem that keeps little else. */
	SHARE(CHOWN, e->cred, .fd = folder, .name = name, .uid = inode->uid, .gid = inode->gid);
	if (!S_ISLNK(inode->mode))
		SHARE(CHMOD, e->cred, .fd = folder, .name = name, .mode = inode->mode & 0777);
	SHARE(UTIMES, e->cred, .fd = folder, .name = name, .buffer = (struct timespec[]){inode->atime, inode->mtime});
	return 0;
}

static int save_name(struct export *e, uint64_t folder, const char *name, uint64_t ino)
{
	struct cache *cache = e->op->cache;
	const struct inode *row = inode_get(cache, ino);
	extent_list extents = {0};

	if (!row || !(row->flags & (INODE_UNPUBLISHED | INODE_DIRTY)) || name_get(cache, folder, name).local_ino != ino)
		return 0;
	struct inode inode = *row;
	auto_free char *above = inode_path(cache, folder, NULL);

	content_find(cache, ino, 0, inode.size, &extents);
	store_pin(cache->store, extents.items, extents.count);
	op_step_out(e->op);
	int r = write_copy(e, &inode, &extents, above, name);

	store_unpin(cache->store, extents.items, extents.count);
	free(extents.items);
	op_return(e->op);
	if (r < 0) {
		auto_free char *path = path_join(above, name);

		fputs("cannot save ", e->report);
		write_printable(e->report, path);
		fprintf(e->report, ": %s\n", r == -EBADMSG ? "its content in the cache is damaged" : strerror(-r));
	}
	e->damaged += r == -EBADMSG;
	return r == -EBADMSG ? 0 : MIN(r, 0);
}

static void list_path(struct export *e, uint64_t folder, const char *name)
{
	auto_free char *path = inode_path(e->op->cache, folder, name);

	fputc('\t', e->list);
	write_printable(e->list, path);
}

static int save_entry(struct export *e, uint32_t uid, const struct entry *entry)
{
	static const char *const verbs[] = {"make", "remove", "rename", "change"};
	const struct inode *inode = inode_get(e->op->cache, entry->ino);
	char name[NAME_MAX + 1];

	fprintf(e->list, "%" PRIu32 "\t%s", uid, verbs[entry->kind % ARRAY_SIZE(verbs)]);
	if (*entry->from_name)
		list_path(e, entry->from_folder, entry->from_name);
	if (entry->kind != ENTRY_DROP)
		list_path(e, *entry->name ? entry->folder : entry->ino, entry->name);
	fputc('\n', e->list);
	if (*entry->name || !inode)
		return save_name(e, entry->folder, entry->name, entry->ino);
	memcpy(name, inode->name, sizeof(name));
	return save_name(e, inode->parent, name, entry->ino);
}

static int finish(struct export *e, const char *list, size_t size)
{
	auto_close int fd = SHARE(OPEN, e->cred, .fd = e->root, .name = LIST_NAME, .flags = O_WRONLY | O_CREAT | O_EXCL,
	                          .mode = 0600);
	int r = fd < 0 ? fd : share_write(fd, e->cred, list, size, 0);

	if (r >= 0)
		r = checked(syncfs(fd));
	if (r < 0)
		fprintf(e->report, "cannot write " LIST_NAME ": %s\n", strerror(-r));
	else
		fprintf(e->report, "saved %" PRIu64 " files; " LIST_NAME " lists every queued change\n", e->files);
	return r;
}

static int save_queue(struct export *e, uint32_t id)
{
	struct op *op = e->op;
	const struct queue *queue = queue_by_id(op->cache, id);
	uint32_t uid = queue ? queue->uid : 0;
	struct entry_text text;
	struct entry entry;
	struct scan scan;
	int r = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = id), false) {
		entry_decode(&scan, &entry, &text);
		r = save_entry(e, uid, &entry);
		e->damaged += op_commit(op) == -EBADMSG;
		op->error = op->error == -EBADMSG ? 0 : op->error;
		if (r < 0 || op->error)
			break;
	}
	return r;
}

int export_queues(struct op *op, const number_list *ids, int to, FILE *report)
{
	auto_free char *list = NULL;
	size_t size;
	struct export e = {
	        .op = op, .cred = op->caller.cred, .root = to, .list = open_text(&list, &size), .report = report};
	int r = 0;

	VEC_FOREACH (id, *ids)
		r = r < 0 || op->error ? r : save_queue(&e, *id);
	fclose(e.list);
	op_step_out(op);
	if (r >= 0)
		r = finish(&e, list, size);
	op_return(op);
	MAP_FOREACH (slot, e.saved)
		free((void *)slot->value);
	map_clear(&e.saved);
	return r < 0 ? r : op->error ? op->error : e.damaged ? -EBADMSG : 0;
}

int cache_export(struct cache *cache, int to, FILE *report)
{
	number_list ids;
	struct op op;

	op_begin(&op, cache, NULL);
	queues_list(cache, ALL_USERS, &ids);
	int r = op.error ? op.error : export_queues(&op, &ids, to, report);

	free(ids.items);
	return op_end(&op, r);
}
