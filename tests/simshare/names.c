#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "tests/simshare/identity.h"
#include "tests/simshare/loop.h"
#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

static _Atomic uint64_t link_limit;

void names_set_link_limit(uint64_t limit)
{
	link_limit = limit;
}

/* Makes the round trip, and returns a descriptor of the folder that it is about. */
static int call_in(fuse_req_t req, enum rpc kind, struct node *folder)
{
	int error = wire_call(req, kind);

	return error < 0 ? error : node_open(folder, O_PATH, NULL);
}

static void reply_entry(fuse_req_t req, struct fuse_entry_param entry)
{
	if (fuse_reply_entry(req, &entry) < 0 && entry.ino)
		node_put(node_of(entry.ino), 1);
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	auto_close int folder_fd = call_in(req, RPC_LOOKUP, node_of(parent));
	struct node *node = NULL;
	struct stat st;
	int error = folder_fd < 0 ? folder_fd : node_get_at(folder_fd, name, &node, &st);

	if (folder_fd < 0 || (error < 0 && error != -ENOENT))
		fuse_reply_err(req, -error);
	else
		reply_entry(req, node_entry(node_of(parent), name, node, &st));
}

static void on_forget(fuse_req_t req, fuse_ino_t id, uint64_t references)
{
	node_put(node_of(id), references);
	fuse_reply_none(req);
}

/* Answers a request to make `name`, which ended with `error`. */
static void reply_made(fuse_req_t req, int error, struct node *folder, int folder_fd, const char *name)
{
	struct node *node = NULL;
	struct stat st;

	if (error == 0) {
		node_changed_here(folder, folder_fd);
		error = node_get_at(folder_fd, name, &node, &st);
	}
	if (error < 0)
		fuse_reply_err(req, -error);
	else
		reply_entry(req, node_entry(folder, name, node, &st));
}

static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	auto_close int fd = call_in(req, RPC_CREATE, node_of(parent));

	identity_assume_umask(req);
	reply_made(req, fd < 0 ? fd : checked(mknodat(fd, name, mode, device)), node_of(parent), fd, name);
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	auto_close int fd = call_in(req, RPC_MKDIR, node_of(parent));

	identity_assume_umask(req);
	reply_made(req, fd < 0 ? fd : checked(mkdirat(fd, name, mode)), node_of(parent), fd, name);
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	auto_close int fd = call_in(req, RPC_SYMLINK, node_of(parent));

	reply_made(req, fd < 0 ? fd : checked(symlinkat(target, fd, name)), node_of(parent), fd, name);
}

static int add_link(struct node *node, int folder_fd, const char *name)
{
	struct stat st;
	auto_close int fd = node_open(node, O_PATH, &st);
	uint64_t limit = link_limit;

	if (fd < 0)
		return fd;
	if (limit && st.st_nlink >= limit)
		return -EMLINK;
	if (linkat(AT_FDCWD, fd_path(fd).text, folder_fd, name, AT_SYMLINK_FOLLOW) < 0)
		return -errno;
	node_changed_here(node, fd);
	return 0;
}

static void on_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	auto_close int fd = call_in(req, RPC_LINK, node_of(parent));

	reply_made(req, fd < 0 ? fd : add_link(node_of(id), fd, name), node_of(parent), fd, name);
}

/* A name that is about to move or go, and the inode that it stands for, if any. */
struct subject {
	struct node *folder;
	int folder_fd;
	const char *name;
	struct node *node;
	int fd;
};

static struct subject subject_at(struct node *folder, int folder_fd, const char *name)
{
	struct subject subject = {.folder = folder, .folder_fd = folder_fd, .name = name};
	struct stat st;

	subject.fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (subject.fd >= 0)
		node_get(subject.fd, &subject.node, &st);
	return subject;
}

static void subject_done(struct subject *subject)
{
	node_changed_here(subject->folder, subject->folder_fd);
	if (subject->node)
		node_changed_here(subject->node, subject->fd);
	node_put(subject->node, 1);
	closep(&subject->fd);
}
#define auto_subject __attribute__((cleanup(subject_done)))

static bool is_silly_name(const struct subject *subject)
{
	VEC_FOREACH (silly, subject->node->silly_names)
		if (silly->folder == subject->folder && !strcmp(silly->text, subject->name))
			return true;
	return false;
}

/*
 * Takes the name from `victim`, by moving `source` over it or else by unlinking it. An open file is left under a
 * .nfs name. Call with the victim's lock held.
 */
static int displace_locked(const struct subject *victim, const struct subject *source)
{
	static _Atomic uint32_t serial;
	struct silly_name silly = {.folder = victim->folder};
	bool keep = victim->node && victim->node->opens > 0;
	int fd = victim->folder_fd;
	int error;

	if (keep) {
		if (is_silly_name(victim))
			return -EBUSY;
		snprintf(silly.text, sizeof(silly.text), ".nfs%016" PRIx64 "%08" PRIx32, (uint64_t)victim->node->ino,
		         (uint32_t)getpid() * 1024 + serial++);
		if (linkat(fd, victim->name, fd, silly.text, 0) < 0)
			return -errno;
	}
	error = checked(source ? renameat(source->folder_fd, source->name, fd, victim->name)
	                       : unlinkat(fd, victim->name, 0));
	if (keep && error < 0) {
		unlinkat(fd, silly.text, 0);
	} else if (keep) {
		node_hold(silly.folder);
		VEC_PUSH(victim->node->silly_names, silly);
	}
	return error;
}

static int displace(const struct subject *victim, const struct subject *source)
{
	int error;

	if (!victim->node)
		return displace_locked(victim, source);
	pthread_mutex_lock(&victim->node->lock);
	error = displace_locked(victim, source);
	pthread_mutex_unlock(&victim->node->lock);
	return error;
}

void names_file_closed(struct node *node)
{
	__typeof__(node->silly_names) names = {0};

	pthread_mutex_lock(&node->lock);
	if (--node->opens == 0) {
		names = node->silly_names;
		memset(&node->silly_names, 0, sizeof(node->silly_names));
	}
	pthread_mutex_unlock(&node->lock);

	identity_set_capable(true);
	VEC_FOREACH (silly, names) {
		auto_close int fd = node_open(silly->folder, O_PATH, NULL);

		wire_count(RPC_UNLINK);
		if (fd >= 0)
			unlinkat(fd, silly->text, 0);
		node_put(silly->folder, 1);
	}
	if (names.count)
		fuse_lowlevel_notify_inval_inode(loop_session(), node_id(node), -1, 0);
	free(names.items);
}

static int remove_file(struct node *folder, int folder_fd, const char *name)
{
	auto_subject struct subject victim = subject_at(folder, folder_fd, name);

	return displace(&victim, NULL);
}

static void on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	auto_close int fd = call_in(req, RPC_UNLINK, node_of(parent));

	fuse_reply_err(req, fd < 0 ? -fd : -remove_file(node_of(parent), fd, name));
}

static void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	auto_close int fd = call_in(req, RPC_RMDIR, node_of(parent));
	int error = fd < 0 ? fd : checked(unlinkat(fd, name, AT_REMOVEDIR));

	if (error == 0)
		node_changed_here(node_of(parent), fd);
	fuse_reply_err(req, -error);
}

static int move(struct node *from, int from_fd, const char *name, struct node *to, const char *new_name)
{
	auto_close int to_fd = node_open(to, O_PATH, NULL);

	if (to_fd < 0)
		return to_fd;
	auto_subject struct subject source = subject_at(from, from_fd, name);
	auto_subject struct subject victim = subject_at(to, to_fd, new_name);

	return displace(&victim, &source);
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent, const char *new_name,
                      unsigned flags)
{
	/* The client refuses flags by itself. */
	auto_close int fd = flags ? -EINVAL : call_in(req, RPC_RENAME, node_of(parent));

	fuse_reply_err(req, fd < 0 ? -fd : -move(node_of(parent), fd, name, node_of(new_parent), new_name));
}

void names_add_handlers(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = on_lookup;
	ops->forget = on_forget;
	ops->mknod = on_mknod;
	ops->mkdir = on_mkdir;
	ops->symlink = on_symlink;
	ops->link = on_link;
	ops->unlink = on_unlink;
	ops->rmdir = on_rmdir;
	ops->rename = on_rename;
}
