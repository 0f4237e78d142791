#include <limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

/* Makes the round trip, and returns a descriptor of the inode that it is about. */
static int call_on(fuse_req_t req, enum rpc kind, struct node *node)
{
	int error = wire_call(req, kind);

	return error < 0 ? error : node_open(node, O_PATH, NULL);
}

/* FUSE drops an inode's attributes after most calls and asks again, where NFS has them from the call's reply. */
static void on_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct node *node = node_of(id);
	auto_close int fd = -1;
	int64_t timeout;
	struct stat st;
	int error = 0;

	pthread_mutex_lock(&node->lock);
	timeout = node->implied_until - monotonic_now();
	pthread_mutex_unlock(&node->lock);
	if (timeout <= 0) {
		timeout = node_timeout(node);
		error = wire_call(req, RPC_GETATTR);
	}
	fd = error < 0 ? error : node_open(node, O_PATH, &st);
	if (fd < 0)
		fuse_reply_err(req, -fd);
	else
		fuse_reply_attr(req, &st, (double)timeout / SECOND);
}

static struct timespec time_to_set(struct timespec given, bool wanted, bool now)
{
	if (now)
		return (struct timespec){.tv_nsec = UTIME_NOW};
	return wanted ? given : (struct timespec){.tv_nsec = UTIME_OMIT};
}

static int set_attributes(int fd, const struct stat *to, int fields, const struct fuse_file_info *info)
{
	struct fd_path path = fd_path(fd);
	struct timespec times[] = {
	        time_to_set(to->st_atim, fields & FUSE_SET_ATTR_ATIME, fields & FUSE_SET_ATTR_ATIME_NOW),
	        time_to_set(to->st_mtim, fields & FUSE_SET_ATTR_MTIME, fields & FUSE_SET_ATTR_MTIME_NOW),
	};
	uid_t uid = fields & FUSE_SET_ATTR_UID ? to->st_uid : (uid_t)-1;
	gid_t gid = fields & FUSE_SET_ATTR_GID ? to->st_gid : (gid_t)-1;

	if (fields & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID) && fchownat(fd, "", uid, gid, AT_EMPTY_PATH) < 0)
		return -errno;
	if (fields & FUSE_SET_ATTR_MODE && chmod(path.text, to->st_mode) < 0)
		return -errno;
	if (fields & FUSE_SET_ATTR_SIZE) {
		/* A descriptor stays writable whatever the mode becomes. */
		bool by_descriptor = info && open_file_of(info)->writable;

		if ((by_descriptor ? ftruncate(open_file_of(info)->fd, to->st_size)
		                   : truncate(path.text, to->st_size)) < 0)
			return -errno;
	}
	if (fields & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME))
		return checked(utimensat(AT_FDCWD, path.text, times, 0));
	return 0;
}

static void on_setattr(fuse_req_t req, fuse_ino_t id, struct stat *to, int fields, struct fuse_file_info *info)
{
	struct node *node = node_of(id);
	int error = files_write_back(req, node, fuse_req_ctx(req)->uid);
	auto_close int fd = error < 0 ? error : call_on(req, RPC_SETATTR, node);
	struct stat st;

	error = fd < 0 ? fd : set_attributes(fd, to, fields, info);
	if (error == 0) {
		node_changed_here(node, fd);
		error = node_stat(node, fd, &st);
	}
	if (error < 0)
		fuse_reply_err(req, -error);
	else
		fuse_reply_attr(req, &st, (double)node_timeout(node) / SECOND);
}

static void on_readlink(fuse_req_t req, fuse_ino_t id)
{
	auto_close int fd = call_on(req, RPC_READLINK, node_of(id));
	char target[PATH_MAX + 1];
	ssize_t length = fd < 0 ? fd : checked(readlinkat(fd, "", target, PATH_MAX));

	if (length < 0) {
		fuse_reply_err(req, -length);
		return;
	}
	target[length] = '\0';
	node_imply_attributes(node_of(id));
	fuse_reply_readlink(req, target);
}

static void on_statfs(fuse_req_t req, fuse_ino_t id)
{
	auto_close int fd = call_on(req, RPC_STATFS, node_of(FUSE_ROOT_ID));
	struct statvfs st;
	int error = fd < 0 ? fd : checked(fstatvfs(fd, &st));

	if (error < 0)
		fuse_reply_err(req, -error);
	else
		fuse_reply_statfs(req, &st);
}

static void reply_xattr(fuse_req_t req, ssize_t length, const char *value, size_t room)
{
	if (length < 0)
		fuse_reply_err(req, -length);
	else if (room == 0)
		fuse_reply_xattr(req, length);
	else
		fuse_reply_buf(req, value, length);
}

/* The kernel asks for capabilities before each write, and for ACLs to check permissions. NFS does neither. */
static void on_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t room)
{
	static const char acl_prefix[] = "system.posix_acl_";
	auto_free char *value = NULL;
	auto_close int fd = -1;

	if (!strcmp(name, "security.capability")) {
		fuse_reply_err(req, ENODATA);
		return;
	}
	if (!strncmp(name, acl_prefix, strlen(acl_prefix)))
		fd = node_open(node_of(id), O_PATH, NULL);
	else
		fd = call_on(req, RPC_XATTR, node_of(id));
	value = xrealloc(NULL, room);
	reply_xattr(req, fd < 0 ? fd : checked(getxattr(fd_path(fd).text, name, value, room)), value, room);
}

static void on_listxattr(fuse_req_t req, fuse_ino_t id, size_t room)
{
	auto_close int fd = call_on(req, RPC_XATTR, node_of(id));
	auto_free char *names = xrealloc(NULL, room);

	reply_xattr(req, fd < 0 ? fd : checked(listxattr(fd_path(fd).text, names, room)), names, room);
}

static void reply_changed(fuse_req_t req, int error, struct node *node, int fd)
{
	if (error == 0)
		node_changed_here(node, fd);
	fuse_reply_err(req, -error);
}

static void on_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value, size_t size, int flags)
{
	auto_close int fd = call_on(req, RPC_XATTR, node_of(id));

	reply_changed(req, fd < 0 ? fd : checked(setxattr(fd_path(fd).text, name, value, size, flags)), node_of(id),
	              fd);
}

static void on_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	auto_close int fd = call_on(req, RPC_XATTR, node_of(id));

	reply_changed(req, fd < 0 ? fd : checked(removexattr(fd_path(fd).text, name)), node_of(id), fd);
}

void inodes_add_handlers(struct fuse_lowlevel_ops *ops)
{
	ops->getattr = on_getattr;
	ops->setattr = on_setattr;
	ops->readlink = on_readlink;
	ops->statfs = on_statfs;
	ops->getxattr = on_getxattr;
	ops->listxattr = on_listxattr;
	ops->setxattr = on_setxattr;
	ops->removexattr = on_removexattr;
}
