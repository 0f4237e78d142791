#include "cache/queue/trash.h"

#include <string.h>

#include "cache/inode/policy.h"
#include "cache/inode/share_path.h"
#include "cache/queue/internal.h"
#include "cache/queue/lease.h"
#include "cache/share/sweep.h"

/* Fewer removals are published in about the time that the rename and its checks take. */
#define FEWEST_ENTRIES 64

bool trash_is_worth_it(struct op *op, const struct inode *top, char ret_name[static SHIPPED_NAME_SIZE])
{
	struct cache *cache = op->cache;
	const struct queue *queue = lease_queue(cache, top->ino, op->caller.cred->uid);

	if (!queue || queue->entries < FEWEST_ENTRIES || queue->error || !top->busy || top->busy_queue != queue->id ||
	    top->pending || top->kept || !policy_in(cache, top->ino).is_top)
		return false;
	shipped_batch_name(&(struct shipped_batch){.kind = SHIPPED_TRASH, .id = queue->origin}, ret_name);
	return true;
}

void trash_note(struct op *op, uint64_t ino, uint64_t folder, const char *name)
{
	struct queue *queue = queue_find(op->cache, op->caller.cred->uid, QUEUE_TREE, ino);
	struct inode *top = inode_get(op->cache, ino);

	if (!queue || !top)
		return;
	top->flags |= INODE_TRASHED;
	free(queue->trashed.name);
	queue->trashed.folder = folder;
	queue->trashed.name = xstrdup(name);
	queue->is_hurried = true;
}

static int remove_empty(const struct cred *cred, const struct share_path *trash)
{
	struct share_call call = {
	        .op = SHARE_UNLINK, .cred = cred, .fd = trash->fd, .name = trash->name, .flags = AT_REMOVEDIR};
	int r = share_run(&call);

	return r == -ENOTEMPTY && sweep_folder(trash->fd, cred, trash->name, true) ? share_run(&call) : r;
}

/*
 * Another node has changed or added something, which stays (promise 9). It goes back if its name is still free, and
 * otherwise gets one that `recover` leaves alone. Returns that, or NULL.
 */
static char *rescue(struct op *op, const struct cred *cred, const struct share_path *trash, struct share_path *home)
{
	struct statx status;

	if (is_found(home) && share_path_reopen(op, cred, home) >= 0 &&
	    SHARE(STAT, cred, .fd = home->fd, .name = home->name, .flags = AT_STATX_FORCE_SYNC, .buffer = &status) ==
	            -ENOENT &&
	    SHARE(RENAME, cred, .fd = trash->fd, .name = trash->name, .fd2 = home->fd, .name2 = home->name) >= 0)
		return NULL;
	char *kept = xprintf("%s-kept", trash->name);

	SHARE(RENAME, cred, .fd = trash->fd, .name = trash->name, .fd2 = trash->fd, .name2 = kept);
	return kept;
}

/* No name may be moved between finding the first path and finding the second. */
static int find_paths(struct op *op, const struct queue *queue, struct share_path *trash, struct share_path *home)
{
	const struct inode *top = inode_get(op->cache, queue->folder);

	if (!top || !(top->flags & INODE_TRASHED))
		return -ENOENT;
	int r = share_path_in(op, top->parent, top->name, trash);

	if (r >= 0 && queue->trashed.name &&
	    share_path_in(op, queue->trashed.folder, queue->trashed.name, home) == -ERESTART)
		return -ERESTART;
	return r;
}

void trash_finish(struct op *op, struct queue *queue)
{
	struct cache *cache = op->cache;
	const struct cred *cred = queue->lease.cred;
	SHARE_PATH(trash);
	SHARE_PATH(home);
	int r;

	while ((r = find_paths(op, queue, &trash, &home)) == -ERESTART)
		continue;
	if (r < 0)
		return;
	op_go_to_share(op);
	r = share_path_open(op, cred, &trash);
	if (r >= 0)
		r = remove_empty(cred, &trash);
	auto_free char *kept = r == -ENOTEMPTY ? rescue(op, cred, &trash, &home) : NULL;

	op_return(op);
	if (kept)
		notice_add(cache, queue->uid, trash.folder, kept,
		           "another node changed a tree while it was being removed; this is what is left of it");
	else if (r == -ENOTEMPTY)
		notice_add(cache, queue->uid, home.folder, home.name, "another node changed it, so it was not removed");
	if (r == -ENOTEMPTY)
		name_doubt(cache, kept ? trash.folder : home.folder, kept ? kept : home.name);
	name_hold(cache, trash.folder, trash.name, 0);
	/* The kernel takes this inode for removed. */
	if (inode_get(cache, queue->folder))
		inode_get(cache, queue->folder)->nlink = 0;
}
