#include "cache/inode/place.h"

#include <string.h>
#include <unistd.h>

#include "cache/inode/anchor.h"

void place_clear(struct place *place)
{
	close_at_exit(&place->fd);
	anchor_release(place->anchor);
	free(place->steps);
	free(place->path);
	*place = (struct place){.fd = -1};
}

bool home_of(struct cache *cache, uint64_t ino, unsigned which, uint64_t *ret_folder, char *name)
{
	struct inode *inode = inode_get(cache, ino);
	struct scan scan;

	for (int shown = 1; shown >= 0 && inode && which < inode->homes; shown--) {
		SCAN_FOREACH (scan, cache->index, KEY(HOME, .a = ino), false) {
			if (inode->homes > 1 && (name_get(cache, scan.key.b, scan.name).shown == ino) != shown)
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

		if ((cred->uid && !(folder->mode & bit)) || (folder->parent && !folder->names && !folder->homes))
			return false;
	}
	return true;
}

static bool is_moving(struct op *op, uint64_t ino)
{
	struct op *other;

	LIST_FOREACH (other, &op->cache->ops, link)
		if (other != op && map_get(&other->moving, ino))
			return true;
	return false;
}

void place_keep(struct op *op, uint64_t ino)
{
	VEC_PUSH(op->trail, ino);
}

static int pass_through(struct op *op, uint64_t ino)
{
	if (is_moving(op, ino)) {
		op_stand_back(op);
		return op_wait(op, FOREVER);
	}
	place_keep(op, ino);
	return 0;
}

int place_in(struct op *op, uint64_t folder, const char *name, struct place *place)
{
	char step[NAME_MAX + 1];
	bool is_bound = op->base && inode_is_beneath(op->cache, folder, op->base);

	place_clear(place);
	place->folder = strcmp(name, ".") == 0 ? 0 : folder;
	*(char *)mempcpy(place->name, name, strnlen(name, NAME_MAX)) = '\0';
	place->path = xstrdup("");
	while (folder != ROOT_INO) {
		int r = pass_through(op, folder);
		if (r < 0)
			return r;
		is_bound &= folder != op->base;
		if (!place->anchor && !is_bound && (place->anchor = anchor_use(op->cache, folder)))
			place->steps = xstrdup(place->path);
		auto_free char *below = place->path;

		place->path = NULL;
		if (!home_of(op->cache, folder, 0, &folder, step))
			return place->anchor ? 0 : -ENOENT;
		place->path = path_join(step, below);
	}
	return 0;
}

int place_of(struct op *op, uint64_t ino, unsigned which, struct place *place)
{
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (ino == ROOT_INO)
		return which ? -ENOENT : place_in(op, ROOT_INO, ".", place);
	int r = pass_through(op, ino);
	if (r < 0)
		return r;
	if (home_of(op->cache, ino, which, &folder, name))
		return place_in(op, folder, name, place);
	const struct inode *inode = inode_get(op->cache, ino);

	place_clear(place);
	place->anchor = inode && inode->nlink && which == inode->homes && (!op->base || op->base == ino)
	                        ? anchor_use(op->cache, ino)
	                        : NULL;
	place->steps = xstrdup("");
	place->name[0] = '.';
	return place->anchor ? 0 : -ENOENT;
}

/* Stops using an anchor whose folder has gone.  */
static void check_anchor(const struct cred *cred, struct place *place, int flags)
{
	struct statx status;
	int r = SHARE(STAT, cred, .fd = place->anchor->fd, .flags = flags, .buffer = &status);

	if (r == -ESTALE || r == -ENOENT)
		place->anchor->is_stale = true;
}

static bool is_anchored(const struct place *place)
{
	return place->anchor && !place->anchor->is_stale;
}

int place_open(struct op *op, const struct cred *cred, struct place *place)
{
	if (is_anchored(place))
		check_anchor(cred, place, AT_STATX_DONT_SYNC);
	if (is_anchored(place) && !*place->steps)
		place->fd = checked(fcntl(place->anchor->fd, F_DUPFD_CLOEXEC, 0));
	else if (is_anchored(place))
		place->fd = share_open_folder(place->anchor->fd, cred, place->steps);
	else if (place->path && !*place->path)
		place->fd = checked(fcntl(op->cache->share, F_DUPFD_CLOEXEC, 0));
	else
		place->fd = place->path ? share_open_folder(op->cache->share, cred, place->path) : -ENOENT;
	/* Whatever stands where a folder was, the folder has gone. */
	if (place->fd == -ENOTDIR || place->fd == -ELOOP)
		place->fd = -ENOENT;
	return MIN(place->fd, 0);
}

int place_reopen(struct op *op, const struct cred *cred, struct place *place)
{
	close_at_exit(&place->fd);
	place->fd = -1;
	if (is_anchored(place))
		check_anchor(cred, place, AT_STATX_FORCE_SYNC);
	if (is_anchored(place) && *place->steps)
		share_revalidate(place->anchor->fd, cred, place->steps);
	else if (!is_anchored(place) && place->path)
		share_revalidate(op->cache->share, cred, *place->path ? place->path : ".");
	return place_open(op, cred, place);
}

int move_begin(struct op *op, uint64_t ino)
{
	struct op *other;

	map_set(&op->moving, ino, true);
	LIST_FOREACH (other, &op->cache->ops, link)
		VEC_FOREACH (step, other->trail)
			if (other != op && *step == ino)
				return op_wait(op, FOREVER);
	return 0;
}
