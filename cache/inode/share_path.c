#include "cache/inode/share_path.h"

#include <string.h>
#include <unistd.h>

#include "cache/inode/anchor.h"

void share_path_clear(struct share_path *where)
{
	closep(&where->fd);
	anchor_release(where->anchor);
	free(where->steps);
	free(where->path);
	*where = (struct share_path){.fd = -1};
}

bool share_link_of(struct cache *cache, uint64_t ino, unsigned which, uint64_t *ret_folder, char *name)
{
	struct inode *inode = inode_get(cache, ino);
	struct scan scan;

	for (int shown = 1; shown >= 0 && inode && which < inode->share_links; shown--) {
		SCAN_FOREACH (scan, cache->index, KEY(SHARE_LINK, .a = ino), false) {
			if (inode->share_links > 1 &&
			    (name_get(cache, scan.key.b, scan.name).local_ino == ino) != shown)
				continue;
			if (which--)
				continue;
			*ret_folder = scan.key.b;
			memcpy(name, scan.name, sizeof(scan.name));
			return true;
		}
	}
	return false;
}

bool can_reach(struct cache *cache, uint64_t ino, const struct cred *cred)
{
	for (const struct inode *folder = inode_get(cache, ino); folder; folder = inode_get(cache, folder->parent)) {
		mode_t bit = folder->uid == cred->uid ? S_IXUSR : cred_in_group(cred, folder->gid) ? S_IXGRP : S_IXOTH;

		if ((cred->uid && !(folder->mode & bit)) || (folder->parent && !folder->names && !folder->share_links))
			return false;
	}
	return true;
}

static int pass_through(struct op *op, uint64_t ino)
{
	int r = ilock_await_afresh(op, ino, ILOCK_MOVE);

	if (r >= 0)
		ilock_take(op, ino, ILOCK_PATH);
	return r;
}

int share_path_in(struct op *op, uint64_t folder, const char *name, struct share_path *where)
{
	char step[NAME_MAX + 1];
	bool is_bound = op->base && inode_is_beneath(op->cache, folder, op->base);

	share_path_clear(where);
	where->folder = strcmp(name, ".") == 0 ? 0 : folder;
	*(char *)mempcpy(where->name, name, strnlen(name, NAME_MAX)) = '\0';
	where->path = xstrdup("");
	while (folder != ROOT_INO) {
		int r = pass_through(op, folder);
		if (r < 0)
			return r;
		is_bound &= folder != op->base;
		if (!where->anchor && !is_bound && (where->anchor = anchor_use(op->cache, folder)))
			where->steps = xstrdup(where->path);
		auto_free char *below = where->path;

		where->path = NULL;
		if (!share_link_of(op->cache, folder, 0, &folder, step))
			return where->anchor ? 0 : -ENOENT;
		where->path = path_join(step, below);
	}
	return 0;
}

int share_path_of(struct op *op, uint64_t ino, unsigned which, struct share_path *where)
{
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (ino == ROOT_INO)
		return which ? -ENOENT : share_path_in(op, ROOT_INO, ".", where);
	int r = pass_through(op, ino);
	if (r < 0)
		return r;
	if (share_link_of(op->cache, ino, which, &folder, name))
		return share_path_in(op, folder, name, where);
	const struct inode *inode = inode_get(op->cache, ino);

	share_path_clear(where);
	where->anchor = inode && inode->nlink && which == inode->share_links && (!op->base || op->base == ino)
	                        ? anchor_use(op->cache, ino)
	                        : NULL;
	where->steps = xstrdup("");
	where->name[0] = '.';
	return where->anchor ? 0 : -ENOENT;
}

/* Stops using an anchor whose folder has gone.  */
static void check_anchor(const struct cred *cred, struct share_path *where, int flags)
{
	struct statx status;
	int r = SHARE(STAT, cred, .fd = where->anchor->fd, .flags = flags, .buffer = &status);

	if (r == -ESTALE || r == -ENOENT)
		where->anchor->is_stale = true;
}

static bool is_anchored(const struct share_path *where)
{
	return where->anchor && !where->anchor->is_stale;
}

int share_path_open(struct op *op, const struct cred *cred, struct share_path *where)
{
	if (is_anchored(where))
		check_anchor(cred, where, AT_STATX_DONT_SYNC);
	if (is_anchored(where) && !*where->steps)
		where->fd = checked(fcntl(where->anchor->fd, F_DUPFD_CLOEXEC, 0));
	else if (is_anchored(where))
		where->fd = share_open_folder(where->anchor->fd, cred, where->steps);
	else if (where->path && !*where->path)
		where->fd = checked(fcntl(op->cache->share, F_DUPFD_CLOEXEC, 0));
	else
		where->fd = where->path ? share_open_folder(op->cache->share, cred, where->path) : -ENOENT;
	/* Whatever stands where a folder was, the folder has gone. */
	if (where->fd == -ENOTDIR || where->fd == -ELOOP)
		where->fd = -ENOENT;
	return MIN(where->fd, 0);
}

int share_path_reopen(struct op *op, const struct cred *cred, struct share_path *where)
{
	closep(&where->fd);
	where->fd = -1;
	if (is_anchored(where))
		check_anchor(cred, where, AT_STATX_FORCE_SYNC);
	if (is_anchored(where) && *where->steps)
		share_revalidate(where->anchor->fd, cred, where->steps);
	else if (!is_anchored(where) && where->path)
		share_revalidate(op->cache->share, cred, *where->path ? where->path : ".");
	return share_path_open(op, cred, where);
}

int move_begin(struct op *op, uint64_t ino)
{
	ilock_take(op, ino, ILOCK_MOVE);
	return ilock_await(op, ino, ILOCK_PATH);
}
