/* Decodes each request, asks cache/, and replies. */
#include "cache/vfs/file/file.h"
#include "cache/vfs/tree/tree.h"
#include "fs/caller.h"
#include "fs/compat.h"
#include "fs/control.h"
#include "fs/loop.h"
#include "fs/notify.h"
#include "fs/splice.h"
#include "fs/waits.h"

#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statfs.h>

#define BACKGROUND_REQUESTS 1024
/* A transfer of this size takes longer than waking another thread to read the next request. */
#define LONG_TRANSFER (256 * KIB)

#define CALLER(req)                                                                                                    \
	struct caller caller;                                                                                          \
	if (!caller_of(req, &caller))                                                                                  \
	return

static struct cache *cache_of(fuse_req_t req)
{
	return server_of(req)->cache;
}

static struct file file_of(fuse_req_t req, fuse_ino_t ino, const struct fuse_file_info *info)
{
	return (struct file){cache_of(req), ino, info->fh};
}

static void reply_status(fuse_req_t req, int64_t result)
{
	fuse_reply_err(req, result < 0 ? -result : 0);
}

static struct fuse_entry_param entry_of(const struct entry_reply *found)
{
	return (struct fuse_entry_param){.ino = found->ino,
	                                 .attr = found->status,
	                                 .attr_timeout = (double)found->status_valid / SECOND,
	                                 .entry_timeout = (double)found->name_valid / SECOND};
}

static void reply_entry(fuse_req_t req, int result, const struct entry_reply *found)
{
	struct cache *cache = cache_of(req);

	if (result < 0) {
		reply_status(req, result);
		return;
	}
	struct fuse_entry_param entry = entry_of(found);

	if (fuse_reply_entry(req, &entry) < 0 && entry.ino)
		tree_forget(cache, &(struct forgotten){entry.ino, 1}, 1);
}

static void reply_attributes(fuse_req_t req, int result, const struct entry_reply *found)
{
	if (result < 0)
		reply_status(req, result);
	else
		fuse_reply_attr(req, &found->status, (double)found->status_valid / SECOND);
}

static void reply_bytes(fuse_req_t req, int64_t result, const void *bytes)
{
	if (result < 0)
		reply_status(req, result);
	else
		fuse_reply_buf(req, bytes, result);
}

static void reply_written(fuse_req_t req, int64_t result)
{
	if (result < 0)
		reply_status(req, result);
	else
		fuse_reply_write(req, result);
}

static void on_init(void *server, struct fuse_conn_info *connection)
{
	/*
	 * It makes the kernel check rights too. But in the user namespace of `run`, ACLs cannot be reached without it.
	 */
	unsigned acls = cred_own()->uid && cache_has_acls(((struct server *)server)->cache) ? FUSE_CAP_POSIX_ACL : 0;

	struct handover *handover = ((struct server *)server)->handover;
	size_t size;
	const void *request = loop_request(&size);

	compat_amend_init(server, request, size);
	if (size <= sizeof(handover->init)) {
		memcpy(handover->init, request, size);
		handover->init_size = size;
	}
	connection->want |= connection->capable & (FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_DONT_MASK | acls);
	/* Left to itself, the kernel asks for attributes with only the first page of what `du` or `rm` lists. */
	connection->want &= ~(FUSE_CAP_SPLICE_READ | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_READDIRPLUS_AUTO);
	connection->max_write = LARGEST_REQUEST;
	connection->max_background = BACKGROUND_REQUESTS;
	connection->congestion_threshold = BACKGROUND_REQUESTS;
}

static void on_lookup(fuse_req_t req, fuse_ino_t folder, const char *name)
{
	struct entry_reply found;

	CALLER(req);
	int r = tree_lookup(cache_of(req), &caller, folder, name, &found);

	reply_entry(req, r == -EINTR ? -LOOKUP_DECLINED : r, &found);
}

static void on_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups)
{
	tree_forget(cache_of(req), &(struct forgotten){ino, lookups}, 1);
	fuse_reply_none(req);
}

/* One by one, each of thousands would wait its turn behind long work, and hold up the requests that follow. */
static void on_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	auto_free struct forgotten *list = xcalloc(count, sizeof(*list));

	for (size_t i = 0; i < count; i++)
		list[i] = (struct forgotten){forgets[i].ino, forgets[i].nlookup};
	tree_forget(cache_of(req), list, count);
	fuse_reply_none(req);
}

static void on_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct entry_reply found;

	CALLER(req);
	reply_attributes(req, tree_stat(cache_of(req), &caller, ino, &found), &found);
}

static struct timespec time_of(int set, int given, int now, struct timespec time)
{
	return set & now ? (struct timespec){0, UTIME_NOW} : set & given ? time : (struct timespec){0, UTIME_OMIT};
}

static void on_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int set, struct fuse_file_info *info)
{
	struct setting setting = {
	        .set = (set & FUSE_SET_ATTR_MODE ? SET_MODE : 0) | (set & FUSE_SET_ATTR_UID ? SET_UID : 0) |
	               (set & FUSE_SET_ATTR_GID ? SET_GID : 0) | (set & FUSE_SET_ATTR_SIZE ? SET_SIZE : 0) |
	               (set & FUSE_SET_ATTR_ATIME ? SET_ATIME : 0) | (set & FUSE_SET_ATTR_MTIME ? SET_MTIME : 0),
	        .mode = wanted->st_mode,
	        .uid = wanted->st_uid,
	        .gid = wanted->st_gid,
	        .size = wanted->st_size,
	        .times = {time_of(set, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
	                  time_of(set, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim)},
	        .handle = info && set & FUSE_SET_ATTR_SIZE ? info->fh : 0};
	struct entry_reply found;

	CALLER(req);
	reply_attributes(req, tree_set(cache_of(req), &caller, ino, &setting, &found), &found);
}

static void on_readlink(fuse_req_t req, fuse_ino_t ino)
{
	char target[PATH_MAX];

	CALLER(req);
	int r = tree_readlink(cache_of(req), &caller, ino, target);

	if (r < 0)
		reply_status(req, r);
	else
		fuse_reply_readlink(req, target);
}

static void make(fuse_req_t req, struct create_args *args)
{
	struct entry_reply found;

	CALLER(req);
	args->umask = fuse_req_ctx(req)->umask;
	reply_entry(req, tree_make(cache_of(req), &caller, args, &found, NULL), &found);
}

static void on_mknod(fuse_req_t req, fuse_ino_t folder, const char *name, mode_t mode, dev_t device)
{
	make(req, &(struct create_args){.folder = folder, .name = name, .mode = mode, .device = device});
}

static void on_mkdir(fuse_req_t req, fuse_ino_t folder, const char *name, mode_t mode)
{
	make(req, &(struct create_args){.folder = folder, .name = name, .mode = S_IFDIR | mode});
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t folder, const char *name)
{
	make(req, &(struct create_args){.folder = folder, .name = name, .mode = S_IFLNK | 0777, .target = target});
}

static void on_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t folder, const char *name)
{
	struct entry_reply found;

	CALLER(req);
	reply_entry(req, tree_link(cache_of(req), &caller, ino, folder, name, &found), &found);
}

static void on_unlink(fuse_req_t req, fuse_ino_t folder, const char *name)
{
	CALLER(req);
	reply_status(req, tree_remove(cache_of(req), &caller, folder, name, false));
}

static void on_rmdir(fuse_req_t req, fuse_ino_t folder, const char *name)
{
	CALLER(req);
	reply_status(req, tree_remove(cache_of(req), &caller, folder, name, true));
}

static void on_rename(fuse_req_t req, fuse_ino_t from_folder, const char *from_name, fuse_ino_t folder,
                      const char *name, unsigned flags)
{
	CALLER(req);
	reply_status(req, tree_rename(cache_of(req), &caller, from_folder, from_name, folder, name, flags));
}

static void describe_opened(const struct opened *opened, struct fuse_file_info *info)
{
	info->fh = opened->handle;
	info->keep_cache = opened->keep_pages;
	info->noflush = opened->skip_flush;
	info->direct_io = opened->is_direct;
	compat_amend_open(opened->backing);
}

static void on_create(fuse_req_t req, fuse_ino_t folder, const char *name, mode_t mode, struct fuse_file_info *info)
{
	struct create_args args = {
	        .folder = folder, .name = name, .mode = mode, .opens = true, .open_flags = info->flags};
	struct cache *cache = cache_of(req);
	struct opened opened;
	struct entry_reply found;

	CALLER(req);
	args.umask = fuse_req_ctx(req)->umask;
	int r = tree_make(cache, &caller, &args, &found, &opened);

	if (r < 0) {
		reply_status(req, r);
		return;
	}
	struct fuse_entry_param entry = entry_of(&found);

	describe_opened(&opened, info);
	if (fuse_reply_create(req, &entry, info) < 0) {
		file_release((struct file){cache, entry.ino, opened.handle});
		tree_forget(cache, &(struct forgotten){entry.ino, 1}, 1);
	}
}

static void on_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct cache *cache = cache_of(req);
	struct opened opened;

	CALLER(req);
	int r = file_open(cache, &caller, ino, info->flags, &opened);

	if (r < 0) {
		reply_status(req, r);
		return;
	}
	describe_opened(&opened, info);
	if (fuse_reply_open(req, info) < 0)
		file_release((struct file){cache, ino, opened.handle});
}

static void on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	auto_free char *buffer = xrealloc(NULL, size);
	int pipe = size >= LONG_TRANSFER && !(info->flags & O_DIRECT) ? splice_begin() : -1;
	struct destination to = {.buffer = buffer, .pipe = pipe, .is_direct = info->flags & O_DIRECT};

	if (size >= LONG_TRANSFER)
		loop_hand_on(server_of(req)->loop);
	int64_t r = file_read(file_of(req, ino, info), &to, size, offset);

	if (to.pipe != pipe || (to.used_pipe && r < 0))
		splice_close();
	if (to.used_pipe && r >= 0)
		splice_reply(req, r);
	else
		reply_bytes(req, r, buffer);
}

static void on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
	if (size >= LONG_TRANSFER)
		loop_hand_on(server_of(req)->loop);
	struct caller caller = caller_without_cred(req);
	int64_t r = file_write(file_of(req, ino, info), data, size, offset, info->writepage ? 0 : info->flags);
	/* For a write that passes the page cache by, the kernel sends the flag and no FSYNC. */
	int failure = r > 0 && info->flags & O_DSYNC ? file_sync(file_of(req, ino, info), &caller) : 0;

	reply_written(req, failure < 0 ? failure : r);
}

static void on_copy(fuse_req_t req, fuse_ino_t from, off_t from_offset, struct fuse_file_info *from_info, fuse_ino_t to,
                    off_t offset, struct fuse_file_info *info, size_t size, int flags)
{
	/* The kernel has cut the size to the source's. */
	if (size >= LONG_TRANSFER)
		loop_hand_on(server_of(req)->loop);
	reply_written(req, file_copy(file_of(req, from, from_info), from_offset, file_of(req, to, info), offset, size));
}

static void on_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct caller caller = caller_without_cred(req);

	reply_status(req, file_flush(file_of(req, ino, info), &caller, info->lock_owner));
}

static void on_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	file_release(file_of(req, ino, info));
	reply_status(req, 0);
}

static void on_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	struct caller caller = caller_without_cred(req);

	reply_status(req, file_sync(file_of(req, ino, info), &caller));
}

static void on_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t size,
                         struct fuse_file_info *info)
{
	reply_status(req, file_allocate(file_of(req, ino, info), mode, offset, size));
}

static void on_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence, struct fuse_file_info *info)
{
	/* Dropping pages writes them first. `cp` would take what a mapping has filled for a hole. */
	if (file_may_be_mapped(file_of(req, ino, info))) {
		loop_hand_on(server_of(req)->loop);
		notifier_drop_pages(server_of(req)->notifier, ino);
	}
	int64_t r = file_seek(file_of(req, ino, info), offset, whence);

	if (r < 0)
		reply_status(req, r);
	else
		fuse_reply_lseek(req, r);
}

static void on_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	CALLER(req);
	int64_t r = tree_open_listing(cache_of(req), &caller, ino);

	info->fh = r;
	if (r < 0)
		reply_status(req, r);
	else
		fuse_reply_open(req, info);
}

static void on_access(fuse_req_t req, fuse_ino_t ino, int wanted)
{
	CALLER(req);
	reply_status(req, tree_access(cache_of(req), &caller, ino, wanted & (R_OK | W_OK | X_OK)));
}

struct page {
	fuse_req_t req;
	bool with_inodes;
	char *bytes;
	size_t used, room;
};

static bool add_to_page(void *context, const char *name, const struct entry_reply *found, bool counted, uint64_t next)
{
	struct page *page = context;
	struct fuse_entry_param entry = entry_of(found);
	size_t left = page->room - page->used;

	entry.ino = counted ? entry.ino : 0;
	size_t size = page->with_inodes
	                      ? fuse_add_direntry_plus(page->req, page->bytes + page->used, left, name, &entry, next)
	                      : fuse_add_direntry(page->req, page->bytes + page->used, left, name, &entry.attr, next);

	page->used += size <= left ? size : 0;
	return size <= left;
}

static void list(fuse_req_t req, fuse_ino_t ino, size_t size, off_t position, uint64_t listing, bool with_inodes)
{
	auto_free char *bytes = xrealloc(NULL, size);
	struct page page = {.req = req, .with_inodes = with_inodes, .bytes = bytes, .room = size};

	CALLER(req);
	int r = tree_list(cache_of(req), &caller,
	                  &(struct listing_request){ino, listing, position, with_inodes, add_to_page, &page});

	reply_bytes(req, r < 0 ? r : (int64_t)page.used, bytes);
}

static void on_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t position, struct fuse_file_info *info)
{
	list(req, ino, size, position, info->fh, false);
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t position, struct fuse_file_info *info)
{
	list(req, ino, size, position, info->fh, true);
}

static void on_releasedir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	tree_close_listing(cache_of(req), info->fh);
	answers_drop(server_of(req)->answers, info->fh);
	callers_end_run(server_of(req)->callers, info->fh);
	reply_status(req, 0);
}

static void on_fsyncdir(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	CALLER(req);
	reply_status(req, folder_sync(cache_of(req), &caller, ino));
}

static void on_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct statfs share;

	CALLER(req);
	if (ino == ROOT_INO)
		control_note_statfs(server_of(req), &caller);
	int r = tree_statfs(cache_of(req), &caller, ino, &share);

	if (r < 0)
		reply_status(req, r);
	else
		fuse_reply_statfs(req, &(struct statvfs){.f_bsize = share.f_bsize,
		                                         .f_frsize = share.f_frsize,
		                                         .f_blocks = share.f_blocks,
		                                         .f_bfree = share.f_bfree,
		                                         .f_bavail = share.f_bavail,
		                                         .f_files = share.f_files,
		                                         .f_ffree = share.f_ffree,
		                                         .f_namemax = MIN(share.f_namelen, NAME_MAX)});
}

static void on_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size)
{
	auto_free char *value = xrealloc(NULL, size);

	CALLER(req);
	int64_t r = tree_get_xattr(cache_of(req), &caller, ino, name, value, size);

	if (r >= 0 && !size)
		fuse_reply_xattr(req, r);
	else
		reply_bytes(req, r, value);
}

static void on_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size)
{
	on_getxattr(req, ino, NULL, size);
}

static void on_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value, size_t size, int flags)
{
	CALLER(req);
	reply_status(req, tree_set_xattr(cache_of(req), &caller, ino, name, value, size, flags));
}

static void on_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	on_setxattr(req, ino, name, NULL, 0, 0);
}

static struct lock lock_of(const struct fuse_file_info *info, const struct flock *range)
{
	return (struct lock){.owner = info->lock_owner,
	                     .start = range->l_start,
	                     .last = range->l_len ? range->l_start + (range->l_len - 1) : INT64_MAX,
	                     .pid = range->l_pid,
	                     .type = range->l_type};
}

static void on_getlk(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range)
{
	struct lock lock = lock_of(info, range);
	int r = file_test_lock(file_of(req, ino, info), &lock);

	if (r < 0)
		reply_status(req, r);
	else
		fuse_reply_lock(req, &(struct flock){.l_type = lock.type,
		                                     .l_start = lock.start,
		                                     .l_len = lock.last == INT64_MAX ? 0 : lock.last - lock.start + 1,
		                                     .l_pid = lock.pid});
}

/* A wait for a lock could hold a restart up for ever, so the next daemon goes on with it. */
static bool park(fuse_req_t req)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct handover *handover = server_of(req)->handover;
	size_t size;
	const void *request = loop_request(&size);

	if (!server_of(req)->is_handing_on || fuse_req_interrupted(req))
		return false;
	pthread_mutex_lock(&lock);
	bool fits = size <= sizeof(handover->parked) - handover->parked_size;

	if (fits) {
		memcpy(handover->parked + handover->parked_size, request, size);
		handover->parked_size += size;
	}
	pthread_mutex_unlock(&lock);
	return fits;
}

static bool put_back(fuse_req_t req)
{
	return !fuse_req_interrupted(req) && !waits_is_abandoned() && loop_put_back(server_of(req)->loop);
}

static void reply_locked(fuse_req_t req, fuse_ino_t ino, int result)
{
	if (result > 0) {
		/* Dropping pages waits for the reads and writes in flight. */
		loop_hand_on(server_of(req)->loop);
		notifier_drop_pages(server_of(req)->notifier, ino);
	}
	if (result == -EINTR && (park(req) || put_back(req)))
		fuse_reply_none(req);
	else
		reply_status(req, result);
}

static void on_setlk(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range, int wait)
{
	struct lock lock = lock_of(info, range);

	CALLER(req);
	reply_locked(req, ino, file_lock(file_of(req, ino, info), &caller, &lock, wait));
}

static void on_flock(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info, int how)
{
	short type = how & LOCK_EX ? F_WRLCK : how & LOCK_SH ? F_RDLCK : F_UNLCK;
	struct lock lock = lock_of(info, &(struct flock){.l_type = type});

	lock.is_flock = true;
	CALLER(req);
	reply_locked(req, ino, file_lock(file_of(req, ino, info), &caller, &lock, !(how & LOCK_NB)));
}

static void on_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned command, void *argument, struct fuse_file_info *info,
                     unsigned flags, const void *input, size_t input_size, size_t output_size)
{
	if (command != CONTROL_IOCTL || !(flags & FUSE_IOCTL_DIR) || input_size != sizeof(struct control) ||
	    output_size != sizeof(struct control))
		reply_status(req, -ENOTTY);
	else
		control_serve(req, ino, info->fh, input);
}

const struct fuse_lowlevel_ops server_ops = {
        .init = on_init,
        .lookup = on_lookup,
        .forget = on_forget,
        .forget_multi = on_forget_multi,
        .getattr = on_getattr,
        .setattr = on_setattr,
        .readlink = on_readlink,
        .mknod = on_mknod,
        .mkdir = on_mkdir,
        .symlink = on_symlink,
        .link = on_link,
        .unlink = on_unlink,
        .rmdir = on_rmdir,
        .rename = on_rename,
        .create = on_create,
        .open = on_open,
        .read = on_read,
        .write = on_write,
        .copy_file_range = on_copy,
        .flush = on_flush,
        .release = on_release,
        .fsync = on_fsync,
        .fallocate = on_fallocate,
        .lseek = on_lseek,
        .opendir = on_opendir,
        .access = on_access,
        .readdir = on_readdir,
        .readdirplus = on_readdirplus,
        .releasedir = on_releasedir,
        .fsyncdir = on_fsyncdir,
        .statfs = on_statfs,
        .getxattr = on_getxattr,
        .listxattr = on_listxattr,
        .setxattr = on_setxattr,
        .removexattr = on_removexattr,
        .getlk = on_getlk,
        .setlk = on_setlk,
        .flock = on_flock,
        .ioctl = on_ioctl,
};
