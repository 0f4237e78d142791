/* Reaches an inode on the share, and takes in what has become of it when it is not where it was. */
#include "cache/inode/anchor.h"
#include "cache/remote/fetch.h"
#include "cache/remote/gate.h"
#include "cache/remote/refresh.h"

void await_renames(struct op *op, uint64_t folder)
{
	while (ilock_await(op, folder, ILOCK_RENAME) == -ERESTART)
		continue;
}

int64_t after_refusal(struct op *op, uint64_t ino, int64_t result)
{
	if (result != -EACCES && result != -EPERM)
		return result;
	for (struct inode *inode = inode_get(op->cache, ino); inode; inode = inode_get(op->cache, inode->parent))
		if (is_folder(inode) && inode->pending)
			return op->cache->up->queue_settle_inode(op, inode->ino);
	if (result != -EACCES || op->has_borrowed || op->base || !op->caller.cred)
		return result;
	op->has_borrowed = true;
	return gates_anchor_past(op, ino) ? -ERESTART : result;
}

void doubt_folder(struct cache *cache, uint64_t ino)
{
	char name[NAME_MAX + 1];
	uint64_t above;

	if (share_link_of(cache, ino, 0, &above, name))
		name_doubt(cache, above, name);
}

int confirm_path(const struct cred *cred, const struct inode *inode, const struct share_path *where,
                 struct statx *status)
{
	int r = SHARE(STAT, cred, .fd = where->fd, .name = where->name, .buffer = status);

	return r < 0 ? r : inode->ino == ROOT_INO || is_same_file(inode, status) ? 0 : -ESTALE;
}

/* With the lock let go: what the server has under the path's name now. */
static int look_again(struct op *op, const struct cred *cred, struct share_path *where, struct statx *status)
{
	if (share_path_reopen(op, cred, where) < 0)
		return -ENOENT;
	return SHARE(IDENTIFY, cred, .fd = where->fd, .name = where->name, .flags = AT_STATX_FORCE_SYNC,
	             .buffer = status);
}

/* Whether a queued name may be in a folder that the caller can search, unlike this path. */
static bool has_queued_name(struct cache *cache, uint64_t ino, const struct share_path *where)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && !is_folder(inode) && inode->pending && inode->names &&
	       (inode->names > inode->share_links || name_get(cache, where->folder, where->name).local_ino != ino);
}

static bool may_have_moved(struct cache *cache, uint64_t ino)
{
	char name[NAME_MAX + 1];

	while (!cache->up->queue_may_have_moved(cache, ino))
		if (!share_link_of(cache, ino, 0, &ino, name))
			return false;
	return true;
}

int64_t on_share(struct op *op, uint64_t ino, const struct cred *cred, share_action *action, void *context)
{
	struct inode *inode;
	int refusal = 0;

	for (unsigned which = 0; (inode = inode_get(op->cache, ino)); which++) {
		SHARE_PATH(where);
		struct inode copy = *inode;
		struct statx status;
		int64_t when = cache_now(op->cache);
		int64_t r = share_path_of(op, ino, which, &where);

		if (r == -ENOENT && which + 1 < inode->share_links + is_folder(inode))
			continue;
		if (r == -ENOENT && refusal)
			return after_refusal(op, ino, refusal);
		if (r == -ENOENT)
			break;
		if (r < 0)
			return r;
		op_go_to_share(op);
		r = share_path_open(op, cred, &where);
		if (r >= 0)
			r = action(op, &copy, &where, context);
		int found = r == -ENOENT || r == -ESTALE ? look_again(op, cred, &where, &status) : 0;

		op_return(op);
		refusal = r == -EACCES && is_folder(&copy) && where.folder ? r : 0;
		if (refusal || (r == -EACCES && which + 1 < copy.share_links))
			continue;
		if (r == -EACCES && where.folder && !op->is_publisher && has_queued_name(op->cache, ino, &where))
			return op->cache->up->queue_settle_inode(op, ino);
		if ((r != -ENOENT && r != -ESTALE) || !where.folder)
			return after_refusal(op, is_folder(&copy) ? ino : where.folder, r);
		if (!op->is_publisher && may_have_moved(op->cache, ino))
			return op_wait_killably(op, FOREVER);
		await_renames(op, where.folder);
		if (found >= 0 || found == -ENOENT)
			refresh_name(op->cache, where.folder, where.name, found < 0 ? NULL : &status, when);
		inode = inode_get(op->cache, ino);
		if (inode && (inode->share_links != copy.share_links || inode->changed != copy.changed))
			return -ERESTART;
	}
	/* Between two steps of a batch, a file can be on the share under a hidden name alone. */
	if (inode && inode->pending && inode->nlink && !inode->share_links)
		return op->cache->up->queue_settle_inode(op, ino);
	return -ESTALE;
}
