/* Written data reaches the backing file at once, and is charged for when a client would have sent it. */
#include <unistd.h>

#include "tests/simshare/identity.h"
#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

#define WRITE_BACK_SIZE MIB

static void attach_file(fuse_req_t req, struct node *node, int fd, struct fuse_file_info *info)
{
	struct open_file *file = xcalloc(1, sizeof(*file));

	file->node = node;
	file->fd = fd;
	file->opener = fuse_req_ctx(req)->uid;
	file->writable = (info->flags & O_ACCMODE) != O_RDONLY;
	file->synchronous = info->flags & (O_DSYNC | O_DIRECT);
	info->fh = (uintptr_t)file;

	pthread_mutex_lock(&node->lock);
	node->opens++;
	pthread_mutex_unlock(&node->lock);
}

static void close_file(struct open_file *file)
{
	locks_drop_file(file);
	close(file->fd);
	names_file_closed(file->node);
	free(file);
}

static void on_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct node *node = node_of(id);
	int error = wire_call(req, RPC_OPEN);
	int fd = error < 0 ? error : node_open(node, info->flags & O_ACCMODE, NULL);

	if (fd < 0) {
		fuse_reply_err(req, -fd);
		return;
	}
	attach_file(req, node, fd, info);
	info->keep_cache = node_revalidate(node);
	if (fuse_reply_open(req, info) < 0)
		close_file(open_file_of(info));
}

/* Without O_EXCL this opens, and may truncate, a file that another node has just made. So does NFS. */
static int create_file(fuse_req_t req, struct node *folder, const char *name, mode_t mode, int flags)
{
	int error = wire_call(req, RPC_CREATE);
	auto_close int folder_fd = error < 0 ? error : node_open(folder, O_PATH, NULL);
	int fd;

	if (folder_fd < 0)
		return folder_fd;
	identity_assume_umask(req);
	flags &= O_ACCMODE | O_EXCL | O_TRUNC;
	fd = checked(openat(folder_fd, name, flags | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode));
	node_changed_here(folder, folder_fd);
	return fd;
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	auto_close int fd = create_file(req, node_of(parent), name, mode, info->flags);
	struct fuse_entry_param entry;
	struct node *node;
	struct stat st;
	int error = fd < 0 ? fd : node_get(fd, &node, &st);

	if (error < 0) {
		fuse_reply_err(req, -error);
		return;
	}
	pthread_mutex_lock(&node->lock);
	node->written_here = st.st_size == 0;
	pthread_mutex_unlock(&node->lock);
	node_imply_attributes(node);
	attach_file(req, node, take_fd(&fd), info);
	entry = node_entry(node_of(parent), name, node, &st);
	if (fuse_reply_create(req, &entry, info) < 0) {
		close_file(open_file_of(info));
		node_put(node, 1);
	}
}

static int fetch(fuse_req_t req, struct open_file *file, char *data, size_t size, off_t offset)
{
	int error = wire_call_for(req, RPC_READ, file->opener);
	struct stat st;
	int got;

	if (error == 0)
		error = node_stat(file->node, file->fd, &st);
	got = error < 0 ? error : checked(pread(file->fd, data, size, offset));
	wire_count_bytes(MAX(got, 0), 0);
	return got;
}

static void on_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
	struct open_file *file = open_file_of(info);
	auto_free char *data = xrealloc(NULL, size);
	bool cached;
	int got;

	/* FUSE forgets written pages that NFS keeps. */
	pthread_mutex_lock(&file->node->lock);
	cached = file->node->written_here && !file->synchronous;
	pthread_mutex_unlock(&file->node->lock);

	got = cached ? checked(pread(file->fd, data, size, offset)) : fetch(req, file, data, size, offset);
	node_imply_attributes(file->node);
	if (got < 0)
		fuse_reply_err(req, -got);
	else
		fuse_reply_buf(req, data, got);
}

int files_write_back(fuse_req_t req, struct node *node, uid_t writer)
{
	auto_close int fd = -1;
	off_t clean_size;
	uint64_t dirty;
	struct stat st;
	int error;

	pthread_mutex_lock(&node->lock);
	dirty = node->dirty;
	clean_size = node->clean_size;
	node->dirty = 0;
	pthread_mutex_unlock(&node->lock);
	if (!dirty)
		return 0;

	error = wire_call_for(req, RPC_WRITE, writer);
	identity_set_capable(true);
	fd = node_open(node, O_PATH, &st);
	if (fd < 0)
		return fd;
	/* Refused data never arrived, so a program that ignores the error must find the file short. */
	if (error < 0 && st.st_size > clean_size && truncate(fd_path(fd).text, clean_size) < 0)
		return -errno;
	if (error == 0)
		wire_count_bytes(0, dirty);
	node_imply_attributes(node);
	return error;
}

static int store(struct open_file *file, const char *data, size_t size, off_t offset, bool *ret_full)
{
	struct node *node = file->node;
	struct stat st;
	int written;

	pthread_mutex_lock(&node->lock);
	if (!node->dirty && fstat(file->fd, &st) == 0)
		node->clean_size = st.st_size;
	written = checked(pwrite(file->fd, data, size, offset));
	node->dirty += MAX(written, 0);
	*ret_full = node->dirty >= WRITE_BACK_SIZE;
	pthread_mutex_unlock(&node->lock);
	node_changed_here(node, file->fd);
	return written;
}

static void on_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
	struct open_file *file = open_file_of(info);
	bool full;
	int written = store(file, data, size, offset, &full);
	int error = MIN(written, 0);

	if (error == 0 && (full || file->synchronous))
		error = files_write_back(req, file->node, file->opener);
	if (error < 0)
		fuse_reply_err(req, -error);
	else
		fuse_reply_write(req, written);
}

static void on_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct open_file *file = open_file_of(info);
	int error = file->writable ? files_write_back(req, file->node, file->opener) : 0;

	locks_drop_owner(file->node, info->lock_owner);
	fuse_reply_err(req, -error);
}

static void on_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	struct open_file *file = open_file_of(info);

	fuse_reply_err(req, -files_write_back(req, file->node, file->opener));
}

static void on_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	close_file(open_file_of(info));
	fuse_reply_err(req, 0);
}

static void on_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t size, struct fuse_file_info *info)
{
	struct open_file *file = open_file_of(info);
	int error = wire_call_for(req, RPC_WRITE, file->opener);

	if (error == 0)
		error = checked(fallocate(file->fd, mode, offset, size));
	node_changed_here(file->node, file->fd);
	fuse_reply_err(req, -error);
}

static void on_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence, struct fuse_file_info *info)
{
	struct open_file *file = open_file_of(info);
	int error = wire_call_for(req, RPC_READ, file->opener);
	off_t found = error < 0 ? error : checked(lseek(file->fd, offset, whence));

	if (found < 0)
		fuse_reply_err(req, -found);
	else
		fuse_reply_lseek(req, found);
}

void files_add_handlers(struct fuse_lowlevel_ops *ops)
{
	ops->open = on_open;
	ops->create = on_create;
	ops->read = on_read;
	ops->write = on_write;
	ops->flush = on_flush;
	ops->fsync = on_fsync;
	ops->release = on_release;
	ops->fallocate = on_fallocate;
	ops->lseek = on_lseek;
}
