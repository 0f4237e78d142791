/* Changes of names that are made on the share before the call returns. */
#include "cache/remote/connect.h"
#include "cache/remote/refresh.h"
#include "cache/share/sweep.h"
#include "cache/vfs/tree/internal.h"

#include <stdio.h>

#define SWEEPS 3

/* Takes what a failure says about a name into the rows. */
static int failed(struct op *op, struct share_path *where, int error)
{
	/* The kernel tries the call once more, and must then find the folder that has taken this one's place. */
	if (error == -ESTALE && is_found(where)) {
		op_go_to_share(op);
		share_path_reopen(op, op->caller.cred, where);
		op_return(op);
		doubt_folder(op->cache, where->folder);
	}
	if (where->fd < 0 && error == -ENOENT)
		doubt_folder(op->cache, where->folder);
	else if (error == -EEXIST || error == -ENOENT || error == -ESTALE || error == -EISDIR || error == -ENOTDIR ||
	         error == -ELOOP)
		name_doubt(op->cache, where->folder, where->name);
	return after_refusal(op, where->folder, error);
}

/* A folder that is nowhere on the share takes no names. */
static int find_place(struct op *op, uint64_t folder, const char *name, struct share_path *where)
{
	int r = share_path_in(op, folder, name, where);

	return r == -ENOENT ? -ESTALE : r;
}

static int make_at(const struct cred *cred, const struct share_path *where, const struct create_args *args)
{
	struct share_call call = {.op = SHARE_MKNOD,
	                          .cred = cred,
	                          .fd = where->fd,
	                          .name = where->name,
	                          .mode = args->mode,
	                          .umask = args->umask};

	if (args->opens) {
		call.op = SHARE_OPEN;
		call.flags = O_CREAT | (args->open_flags & (O_ACCMODE | O_EXCL | O_TRUNC));
	} else if (S_ISDIR(args->mode)) {
		call.op = SHARE_MKDIR;
	} else if (S_ISLNK(args->mode)) {
		call.op = SHARE_SYMLINK;
		call.name2 = args->target;
	} else {
		call.offset = args->device;
	}
	return share_run(&call);
}

int through_make(struct op *op, struct change *change, const struct create_args *args, int *ret_fd)
{
	SHARE_PATH(where);
	struct cache *cache = op->cache;
	int64_t before = cache_now(cache);
	struct statx status;
	int r = find_place(op, args->folder, args->name, &where);
	if (r < 0)
		return r;

	op_go_to_share(op);
	r = share_path_open(op, op->caller.cred, &where);
	if (r >= 0)
		r = make_at(op->caller.cred, &where, args);
	int fd = args->opens && r >= 0 ? r : -1;

	if (r >= 0)
		r = SHARE(IDENTIFY, op->caller.cred, .fd = fd < 0 ? where.fd : fd, .name = fd < 0 ? where.name : NULL,
		          .buffer = &status);
	if (r >= 0 && (status.stx_mode ^ args->mode) & S_IFMT)
		r = -ELOOP;
	if (r < 0)
		closep(&fd);
	op_return(op);
	if (r < 0) {
		r = failed(op, &where, r);
		/* Another node has put something else there, which the kernel finds when it looks again. */
		return r == -ELOOP ? -ESTALE : r;
	}
	refresh_name(cache, args->folder, args->name, &status, cache_now(cache));
	struct inode *inode = inode_get(cache, name_get(cache, args->folder, args->name).local_ino);

	*ret_fd = fd;
	if (!inode || (inode->mode ^ args->mode) & S_IFMT)
		return -ESTALE;
	change->entry.ino = inode->ino;
	if (is_folder(inode) && !inode->listed) {
		inode->flags |= INODE_COMPLETE | INODE_RACY;
		inode->listed = before;
	}
	return 0;
}

static int64_t link_action(struct op *op, const struct inode *inode, struct share_path *from, void *context)
{
	const struct cred *cred = op->caller.cred;
	struct share_path *to = context;
	struct statx status;
	int r = confirm_path(cred, inode, from, &status);

	if (r >= 0 && to->fd < 0)
		r = share_path_open(op, cred, to);
	return r < 0 ? r : SHARE(LINK, cred, .fd = from->fd, .name = from->name, .fd2 = to->fd, .name2 = to->name);
}

int through_link(struct op *op, const struct change *change)
{
	SHARE_PATH(to);
	int r = find_place(op, change->entry.folder, change->entry.name, &to);

	if (r >= 0)
		r = on_share(op, change->entry.ino, op->caller.cred, link_action, &to);
	return r >= 0 || r == -ERESTART || r == -ESTALE ? r : failed(op, &to, r);
}

/* Keeps other calls off the inode's path, and closes it on the share, where an open name would become .nfsXXXX. */
static int take_hold(struct op *op, uint64_t ino, bool loses_name)
{
	int r = ino ? move_begin(op, ino) : 0;

	return r < 0 || !ino || !loses_name ? r : handles_let_go(op, ino);
}

static void begin_renaming(struct op *op, const struct entry *entry)
{
	const uint64_t inos[] = {entry->from_folder, entry->folder, entry->ino, entry->victim};

	for (size_t i = 0; i < ARRAY_SIZE(inos); i++)
		ilock_take(op, inos[i], ILOCK_RENAME);
	op_go_to_share(op);
}

static void end_renaming(struct op *op)
{
	op_return(op);
	ilock_release_all(op, ILOCK_RENAME);
	op_stand_back(op);
}

int through_remove(struct op *op, const struct change *change)
{
	SHARE_PATH(where);
	int r = take_hold(op, change->entry.ino, true);

	if (r >= 0)
		r = find_place(op, change->entry.from_folder, change->entry.from_name, &where);
	if (r < 0)
		return r;
	const struct inode *inode = inode_get(op->cache, change->entry.ino);
	bool looks_empty = change->of_folder && folder_shows_nothing(op->cache, change->entry.ino);
	bool was_listed = inode && inode->listed;

	begin_renaming(op, &change->entry);
	r = share_path_open(op, op->caller.cred, &where);
	struct share_call call = {.op = SHARE_UNLINK,
	                          .cred = op->caller.cred,
	                          .fd = where.fd,
	                          .name = where.name,
	                          .flags = change->of_folder ? AT_REMOVEDIR : 0};

	if (r >= 0)
		r = share_run(&call);
	/* Another node's bytecode may have been published since the caller emptied the folder. */
	for (int i = 0;
	     i < SWEEPS && r == -ENOTEMPTY && looks_empty && sweep_folder(where.fd, call.cred, where.name, was_listed);
	     i++)
		r = share_run(&call);
	end_renaming(op);
	return r < 0 ? failed(op, &where, r) : 0;
}

static int rename_at(const struct cred *cred, const struct share_path *from, const struct share_path *to,
                     unsigned flags, bool of_folder)
{
	struct share_call call = {.op = SHARE_RENAME,
	                          .cred = cred,
	                          .fd = from->fd,
	                          .name = from->name,
	                          .fd2 = to->fd,
	                          .name2 = to->name,
	                          .flags = flags};
	struct statx status;
	int r = share_run(&call);

	if (r != -EINVAL || !flags)
		return r;
	/* NFS has no RENAME_NOREPLACE. A link is as exclusive, and a folder can replace only one that is empty. */
	if (!of_folder) {
		call.op = SHARE_LINK;
		r = share_run(&call);
		if (r >= 0)
			return SHARE(UNLINK, cred, .fd = from->fd, .name = from->name);
		if (r == -EEXIST || r == -ENOENT)
			return r;
	}
	r = SHARE(STAT, cred, .fd = to->fd, .name = to->name, .flags = AT_STATX_FORCE_SYNC, .buffer = &status);
	call.op = SHARE_RENAME;
	call.flags = 0;
	return r == -ENOENT ? share_run(&call) : r < 0 ? r : -EEXIST;
}

int through_rename(struct op *op, const struct change *change, unsigned flags)
{
	const struct entry *entry = &change->entry;
	SHARE_PATH(from);
	SHARE_PATH(to);
	int r = take_hold(op, entry->ino, flags);

	if (r >= 0)
		r = take_hold(op, entry->victim, true);
	if (r >= 0)
		r = find_place(op, entry->from_folder, entry->from_name, &from);
	if (r >= 0)
		r = find_place(op, entry->folder, entry->name, &to);
	if (r < 0)
		return r;
	begin_renaming(op, entry);
	r = share_path_open(op, op->caller.cred, &from);
	if (r >= 0)
		r = share_path_open(op, op->caller.cred, &to);
	if (r >= 0)
		r = rename_at(op->caller.cred, &from, &to, flags, change->of_folder);
	end_renaming(op);
	if (r < 0)
		r = failed(op, &from, r);
	if (r < 0 && r != -ERESTART && from.fd >= 0)
		r = failed(op, &to, r);
	return after_refusal(op, change->of_folder ? entry->ino : 0, r);
}
