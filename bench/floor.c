/*
 * usage: floor MOUNTPOINT
 * A FUSE filesystem that keeps everything in memory, checks no rights, frees nothing, and lets the kernel cache all
 * that it can. A workload's time on it is what FUSE itself costs.
 */
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "cache/util/util.h"

#define A_DAY 86400.0

struct link {
	const char *name;
	struct file *file; /* NULL once it is removed */
};

struct file {
	struct stat status;
	byte_list content;
	void *by_name; /* a tree of links, for tsearch() */
	VEC(struct link *) links;
	size_t children;
};

static struct file root = {.status = {.st_ino = FUSE_ROOT_ID, .st_mode = S_IFDIR | 0777, .st_nlink = 1}};

static struct file *file_of(fuse_ino_t ino)
{
	return ino == FUSE_ROOT_ID ? &root : (struct file *)ino;
}

static int compare_links(const void *a, const void *b)
{
	return strcmp(((const struct link *)a)->name, ((const struct link *)b)->name);
}

static struct link *link_of(fuse_ino_t folder, const char *name)
{
	struct link **found = tfind(&(struct link){.name = name}, &file_of(folder)->by_name, compare_links);

	return found ? *found : NULL;
}

static struct file *look_up(fuse_ino_t folder, const char *name)
{
	const struct link *link = link_of(folder, name);

	return link ? link->file : NULL;
}

static void touch(struct file *file)
{
	file->status.st_mtim = file->status.st_ctim = wall_now();
}

/* `file` NULL takes the name away. */
static void set_name(fuse_ino_t ino, const char *name, struct file *file)
{
	struct file *folder = file_of(ino);
	struct link *link = link_of(ino, name);

	if (!link) {
		link = xcalloc(1, sizeof(*link));
		link->name = xstrdup(name);
		tsearch(link, &folder->by_name, compare_links);
		VEC_PUSH(folder->links, link);
	}
	if (link->file)
		link->file->status.st_nlink--;
	if (file)
		file->status.st_nlink++;
	folder->children += !!file - !!link->file;
	link->file = file;
	touch(folder);
}

static struct fuse_entry_param entry_of(const struct file *file)
{
	return (struct fuse_entry_param){.ino = (uintptr_t)file,
	                                 .attr = file ? file->status : (struct stat){0},
	                                 .attr_timeout = A_DAY,
	                                 .entry_timeout = A_DAY};
}

static void reply_entry(fuse_req_t req, const struct file *file)
{
	struct fuse_entry_param entry = entry_of(file);

	fuse_reply_entry(req, &entry);
}

static struct file *make(fuse_req_t req, fuse_ino_t folder, const char *name, mode_t mode)
{
	struct file *file = xcalloc(1, sizeof(*file));

	file->status = (struct stat){.st_ino = (uintptr_t)file,
	                             .st_mode = mode,
	                             .st_uid = fuse_req_ctx(req)->uid,
	                             .st_gid = fuse_req_ctx(req)->gid};
	touch(file);
	set_name(folder, name, file);
	return file;
}

static void resize(struct file *file, size_t size)
{
	size_t old = file->content.count;

	if (size > old) {
		VEC_RESERVE(file->content, size - old);
		memset(file->content.items + old, 0, size - old);
	}
	file->status.st_size = file->content.count = size;
	touch(file);
}

static void put(struct file *file, const char *data, size_t size, size_t offset)
{
	resize(file, MAX(file->content.count, offset + size));
	memcpy(file->content.items + offset, data, size);
}

static void on_init(void *unused, struct fuse_conn_info *connection)
{
	connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
	connection->want &= ~(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ | FUSE_CAP_ATOMIC_O_TRUNC);
}

static void on_lookup(fuse_req_t req, fuse_ino_t folder, const char *name)
{
	reply_entry(req, look_up(folder, name));
}

static void on_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	fuse_reply_attr(req, &file_of(ino)->status, A_DAY);
}

static void on_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int set, struct fuse_file_info *info)
{
	struct file *file = file_of(ino);

	if (set & FUSE_SET_ATTR_SIZE)
		resize(file, wanted->st_size);
	if (set & FUSE_SET_ATTR_MODE)
		file->status.st_mode = wanted->st_mode;
	if (set & FUSE_SET_ATTR_MTIME)
		file->status.st_mtim = set & FUSE_SET_ATTR_MTIME_NOW ? wall_now() : wanted->st_mtim;
	on_getattr(req, ino, info);
}

static void on_readlink(fuse_req_t req, fuse_ino_t ino)
{
	fuse_reply_buf(req, file_of(ino)->content.items, file_of(ino)->content.count);
}

static void on_mkdir(fuse_req_t req, fuse_ino_t folder, const char *name, mode_t mode)
{
	reply_entry(req, make(req, folder, name, S_IFDIR | mode));
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t folder, const char *name)
{
	struct file *file = make(req, folder, name, S_IFLNK | 0777);

	put(file, target, strlen(target), 0);
	reply_entry(req, file);
}

static void on_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t folder, const char *name)
{
	set_name(folder, name, file_of(ino));
	reply_entry(req, file_of(ino));
}

static bool is_occupied(const struct file *file)
{
	return file && file->children;
}

static void on_remove(fuse_req_t req, fuse_ino_t folder, const char *name)
{
	int error = is_occupied(look_up(folder, name)) ? ENOTEMPTY : 0;

	if (!error)
		set_name(folder, name, NULL);
	fuse_reply_err(req, error);
}

static void on_rename(fuse_req_t req, fuse_ino_t from, const char *from_name, fuse_ino_t to, const char *name,
                      unsigned flags)
{
	int error = flags & ~RENAME_NOREPLACE ? EINVAL : is_occupied(look_up(to, name)) ? ENOTEMPTY : 0;

	if (!error) {
		set_name(to, name, look_up(from, from_name));
		set_name(from, from_name, NULL);
	}
	fuse_reply_err(req, error);
}

static void on_create(fuse_req_t req, fuse_ino_t folder, const char *name, mode_t mode, struct fuse_file_info *info)
{
	struct fuse_entry_param entry = entry_of(make(req, folder, name, mode));

	info->keep_cache = true;
	fuse_reply_create(req, &entry, info);
}

static void on_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	info->keep_cache = true;
	fuse_reply_open(req, info);
}

static void on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	const byte_list *content = &file_of(ino)->content;
	size_t start = MIN((size_t)offset, content->count);

	fuse_reply_buf(req, content->items + start, MIN(size, content->count - start));
}

static void on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
	put(file_of(ino), data, size, offset);
	fuse_reply_write(req, size);
}

static void on_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t position, struct fuse_file_info *info)
{
	const struct file *folder = file_of(ino);
	auto_free char *page = xrealloc(NULL, size);
	size_t used = 0;

	for (size_t at = position; at < folder->links.count; at++) {
		const struct link *link = folder->links.items[at];
		size_t needed = link->file ? fuse_add_direntry(req, page + used, size - used, link->name,
		                                               &link->file->status, at + 1)
		                           : 0;

		if (needed > size - used)
			break;
		used += needed;
	}
	fuse_reply_buf(req, page, used);
}

static const struct fuse_lowlevel_ops operations = {
        .init = on_init,
        .lookup = on_lookup,
        .getattr = on_getattr,
        .setattr = on_setattr,
        .readlink = on_readlink,
        .mkdir = on_mkdir,
        .symlink = on_symlink,
        .link = on_link,
        .unlink = on_remove,
        .rmdir = on_remove,
        .rename = on_rename,
        .create = on_create,
        .open = on_open,
        .read = on_read,
        .write = on_write,
        .readdir = on_readdir,
};

int main(int count, char **words)
{
	struct fuse_args arguments = FUSE_ARGS_INIT(1, words);

	if (count != 2) {
		fputs("usage: floor MOUNTPOINT\n", stderr);
		return 2;
	}
	struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof(operations), NULL);

	if (!session || fuse_set_signal_handlers(session) < 0 || fuse_session_mount(session, words[1]) < 0)
		return EXIT_FAILURE;
	int r = fuse_session_loop(session);

	fuse_session_unmount(session);
	fuse_session_destroy(session);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
