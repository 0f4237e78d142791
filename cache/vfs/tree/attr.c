/* Changes of mode, owner, size and times. */
#include "cache/inode/anchor.h"
#include "cache/inode/content.h"
#include "cache/remote/connect.h"
#include "cache/remote/gate.h"
#include "cache/remote/refresh.h"
#include "cache/remote/rights.h"
#include "cache/remote/traits.h"
#include "cache/vfs/file/unlinked.h"
#include "cache/vfs/tree/internal.h"
#include <unistd.h>

#define SET_OWNER (SET_UID | SET_GID)
#define SET_RIGHTS (SET_MODE | SET_OWNER)
#define SET_TIMES (SET_ATIME | SET_MTIME)

static struct timespec time_from(struct timespec wanted, struct timespec now)
{
	return wanted.tv_nsec == UTIME_NOW ? now : wanted;
}

static bool gives_away(const struct inode *inode, const struct setting *setting)
{
	return (setting->set & SET_UID && setting->uid != inode->uid) ||
	       (setting->set & SET_GID && setting->gid != inode->gid);
}

/* As a local filesystem would judge it, but that a share may squash root. */
static int check_here(struct op *op, const struct inode *inode, const struct setting *setting)
{
	const struct cred *cred = op->caller.cred;
	bool is_touch = setting->times[0].tv_nsec == UTIME_NOW && setting->times[1].tv_nsec == UTIME_NOW;
	bool sets_times = setting->set & SET_TIMES && !(setting->set & SET_SIZE);

	if (cred->uid && ((setting->set & SET_UID && setting->uid != inode->uid) ||
	                  (setting->set & SET_GID && setting->gid != inode->gid && !cred_in_group(cred, setting->gid))))
		return -EPERM;
	if (!cred->uid && inode->pending && inode->nlink && gives_away(inode, setting)) {
		uint64_t ino = inode->ino;
		int r = traits_allow_chown(op, inode->parent);

		return r ? MIN(r, 0) : queue_settle_inode(op, ino);
	}
	if (!rights_owns(op, inode) && (setting->set & SET_RIGHTS || (sets_times && !is_touch)))
		return -EPERM;
	if ((setting->set & SET_SIZE && !setting->handle) || (sets_times && !rights_owns(op, inode)))
		return rights_check(op, inode->ino, W_OK);
	return 0;
}

static void set_here(struct cache *cache, struct inode *inode, const struct setting *setting, const struct cred *cred)
{
	if (setting->set & SET_SIZE) {
		content_resize(cache, inode, setting->size);
		content_changed(inode, cred);
	}
	/* The kernel sends an empty change for chown(-1, -1), and before a write that must clear set-id bits. */
	if ((!setting->set || setting->set & SET_OWNER) && !is_folder(inode))
		drop_privileges(inode);
	if (setting->set & SET_OWNER)
		inode->flags |= INODE_CHOWNED;
	if (setting->set & SET_UID)
		inode->uid = setting->uid;
	if (setting->set & SET_GID)
		inode->gid = setting->gid;
	if (setting->set & SET_MODE) {
		inode->mode = (inode->mode & S_IFMT) |
		              (setting->mode & (cred_may_set_group(cred, inode->gid) ? 07777 : 07777 & ~S_ISGID));
		inode->flags |= inode->flags & INODE_INHERITS ? INODE_CHMODDED : 0;
	}
	inode->ctime = wall_now();
	inode->flags |= INODE_OWN_TIMES;
	if (setting->set & SET_ATIME)
		inode->atime = time_from(setting->times[0], inode->ctime);
	if (setting->set & SET_MTIME)
		inode->mtime = time_from(setting->times[1], inode->ctime);
	inode->change++;
}

static void queue_folder_change(struct op *op, struct queue *queue, struct inode *folder, unsigned set)
{
	struct entry entry = {.kind = ENTRY_CHANGE,
	                      .flags = policy_of(op->cache, folder).mode == MODE_CACHE ? ENTRY_DISPOSABLE : 0,
	                      .set = set,
	                      .mode = folder->mode,
	                      .uid = folder->uid,
	                      .gid = folder->gid,
	                      .ino = folder->ino,
	                      .folder = folder->parent};

	folder->flags |= set & SET_RIGHTS ? INODE_NEW_RIGHTS : 0;
	queue_add(op, queue, op->caller.cred, &entry);
}

struct share_setting {
	const struct setting *setting;
	const struct cred *cred;
	struct statx status;
};

/* The subject is as in a share call, and is open for writing if the size is set. */
static int set_at(struct share_setting *s, int fd, const char *name)
{
	const struct setting *setting = s->setting;
	int r = 0;

	if (!setting->set || setting->set & SET_OWNER) {
		r = SHARE(CHOWN, s->cred, .fd = fd, .name = name,
		          .uid = setting->set & SET_UID ? setting->uid : (uid_t)-1,
		          .gid = setting->set & SET_GID ? setting->gid : (gid_t)-1);
		r = !setting->set && r == -EPERM ? 0 : r;
	}
	if (r >= 0 && setting->set & SET_MODE)
		r = SHARE(CHMOD, s->cred, .fd = fd, .name = name, .mode = setting->mode);
	if (r >= 0 && setting->set & SET_SIZE)
		r = SHARE(TRUNCATE, s->cred, .fd = fd, .offset = setting->size);
	/* A truncation sets the time by itself, and needs no more than write permission for that. */
	if (r >= 0 && setting->set & SET_TIMES && !(setting->set & SET_SIZE))
		r = SHARE(UTIMES, s->cred, .fd = fd, .name = name, .buffer = (void *)setting->times);
	return r < 0 ? r : SHARE(STAT, s->cred, .fd = fd, .name = name, .buffer = &s->status);
}

static int64_t set_action(struct op *op, const struct inode *inode, struct share_path *where, void *context)
{
	struct share_setting *s = context;
	int r = confirm_path(s->cred, inode, where, &s->status);

	if (r < 0 || !(s->setting->set & SET_SIZE))
		return r < 0 ? r : set_at(s, where->fd, where->name);
	auto_close int fd = SHARE(OPEN, s->cred, .fd = where->fd, .name = where->name, .flags = O_WRONLY);

	return fd < 0 ? fd : set_at(s, fd, NULL);
}

/* A removed file takes a new version only from this node's writes (promise 9), and the mtime is part of it. */
static bool counts_as_write(const struct inode *inode, const struct setting *setting)
{
	return setting->set & SET_SIZE || (setting->set & SET_MTIME && !inode->nlink);
}

static int set_through(struct op *op, uint64_t ino, const struct setting *setting, struct handle *handle)
{
	struct share_setting s = {.setting = setting, .cred = op->caller.cred};
	struct inode *inode = inode_get(op->cache, ino);
	int r = watch_before_edit(op, inode);

	if (r < 0)
		return r;
	if (handle)
		r = handle_connect(op, handle);
	else if (!inode->names && !(setting->set & SET_SIZE))
		handle = handle_on_share(op->cache, ino);
	if (r < 0)
		return r;
	if (handle) {
		/* The publisher may look at the file before the call is back. */
		if (counts_as_write(inode, setting))
			note_written(op->cache, inode);
		int fd = handle_begin_call(op, handle);

		r = set_at(&s, fd, NULL);
		handle_end_call(op, handle);
	} else {
		r = on_share(op, ino, s.cred, set_action, &s);
		/* The call may be on a descriptor, of a file whose folder the caller cannot enter. */
		if (r == -EACCES && !(setting->set & SET_SIZE) && (handle = any_handle(op->cache, ino)))
			return set_through(op, ino, setting, handle);
	}
	inode = inode_get(op->cache, ino);
	if (r < 0 || !inode)
		return r < 0 ? r : -ESTALE;
	if (counts_as_write(inode, setting))
		note_written(op->cache, inode);
	take_rights(inode, &s.status);
	refresh_inode(op->cache, inode, &s.status, cache_now(op->cache) + 1);
	inode->ctime = version_of(&s.status).ctime;
	follow_share_ctime(inode);
	inode->atime = (struct timespec){s.status.stx_atime.tv_sec, s.status.stx_atime.tv_nsec};
	if (setting->set & SET_MTIME)
		inode->mtime = version_of(&s.status).mtime;
	watch_after_edit(op, ino, s.cred);
	return 0;
}

/* The publisher comes from the top of the share, so nothing may stay or be queued below a folder that is shut. */
static int prepare_shutting(struct op *op, const struct inode *folder)
{
	uint32_t owner = folder->uid;

	if (!folder->nlink || folder->flags & INODE_LOCAL)
		return 0;
	rights_void_paths(op->cache);
	if (folder->flags & INODE_UNPUBLISHED && !folder->busy)
		return 0;
	/* A link anywhere may have its source in here. A refusal of other work is not this call's. */
	if (!op->has_drained && queue_has_user(op->cache, owner)) {
		op->has_drained = true;
		queue_publish(op, &(struct scope){.beneath = {ROOT_INO}, .uid = &owner});
		return -ERESTART;
	}
	if (folder->busy || folder->pending)
		return queue_settle(op, &(struct scope){.inos = {folder->ino}, .beneath = {folder->ino}});
	if (op->has_anchored)
		return 0;
	op->has_anchored = true;
	anchor_beneath(op, folder->ino);
	return -ERESTART;
}

/* The queue that new times for a folder must follow, since publishing its entries would move them again. Or NULL. */
static struct queue *queue_for_times(struct op *op, const struct inode *folder)
{
	struct cache *cache = op->cache;
	struct queue *queue = folder->busy ? queue_by_id(cache, folder->busy_queue) : queue_of(cache, folder);
	struct policy policy = policy_in(cache, folder->ino);
	uint32_t uid = op->caller.cred->uid;

	if (!queue_is_of(queue, uid) || (folder->pending && queue_of(cache, folder) != queue) || policy.is_top)
		return NULL;
	if (queue_kind(queue) == QUEUE_BACK)
		return policy.mode == MODE_BACK || op->caller.back_folder ? queue : NULL;
	if (queue_kind(queue) == QUEUE_CACHE)
		return policy.mode == MODE_CACHE ? queue : NULL;
	return queue == lease_queue(cache, policy.tree, uid) ? queue : NULL;
}

/* A change of rights is never queued (promise 4). It waits only for the queued work that it could shut out. */
static int set_published_folder(struct op *op, struct inode *folder, const struct setting *setting)
{
	uint64_t ino = folder->ino;
	uint32_t owner = folder->uid;
	struct policy policy = policy_in(op->cache, ino);
	bool restricts = setting->set & SET_UID || (setting->set & SET_MODE && (setting->mode & 0700) != 0700);
	bool is_busy = folder->busy;
	int r = folder->pending ? queue_settle_inode(op, ino) : 0;

	if (r >= 0 && policy.is_top && (restricts || setting->set & SET_TIMES))
		r = lease_await_end(op, policy);
	if (r >= 0 && is_busy && setting->set & SET_RIGHTS)
		r = queue_settle_any(op,
		                     &(struct scope){.beneath = {ino}, .other_than_uid = restricts ? NULL : &owner});
	if (r >= 0 && is_busy && setting->set & SET_TIMES)
		r = queue_settle_any(op, &(struct scope){.within = ino});
	return r < 0 ? r : set_through(op, ino, setting, NULL);
}

static int set_folder(struct op *op, struct inode *folder, const struct setting *setting)
{
	struct queue *queue = queue_of(op->cache, folder);
	int r = await_other_user(op, folder);

	if (r >= 0 && setting->set & SET_MODE && (setting->mode & 0111) != 0111 && rights_owns(op, folder))
		r = gate_close(op, folder->ino);
	if (r < 0)
		return r;
	if (setting->set & SET_MODE && !(setting->mode & S_IXUSR) && (r = prepare_shutting(op, folder)) < 0)
		return r;
	if (folder->nlink && !(folder->flags & INODE_UNPUBLISHED)) {
		queue = setting->set & SET_RIGHTS ? NULL : queue_for_times(op, folder);
		if (!queue)
			return set_published_folder(op, folder, setting);
	}
	if ((r = check_here(op, folder, setting)) < 0)
		return r;
	set_here(op->cache, folder, setting, op->caller.cred);
	if (queue && setting->set && folder->nlink)
		queue_folder_change(op, queue, folder, setting->set);
	return 0;
}

int set_attributes_of(struct op *op, uint64_t ino, const struct setting *setting)
{
	struct inode *inode = inode_get(op->cache, ino);

	int r = inode ? gate_check_barred(op, inode) : -ESTALE;

	if (r < 0 || is_folder(inode))
		return r < 0 ? r : set_folder(op, inode, setting);
	struct handle *handle = setting->handle ? handle_get(op->cache, ino, setting->handle) : NULL;

	r = await_file(op, inode, op->caller.cred);

	if (r < 0)
		return r;
	if (!(inode->flags & INODE_DIRTY) && (inode->nlink || S_ISREG(inode->mode)))
		return set_through(op, ino, setting, handle);
	if (setting->set & SET_RIGHTS && inode->nlink && inode->pending && !(inode->flags & INODE_UNPUBLISHED))
		return queue_settle_inode(op, ino);
	if ((r = check_here(op, inode, setting)) < 0)
		return r;
	set_here(op->cache, inode, setting, op->caller.cred);
	inode->flags |= handle && setting->set & SET_SIZE ? INODE_WRITING : 0;
	queue_file_changed(op, inode, op->caller.cred);
	return 0;
}

static int set_and_describe(struct op *op, uint64_t ino, const struct setting *setting, struct entry_reply *found)
{
	int r = set_attributes_of(op, ino, setting);
	const struct inode *inode = inode_get(op->cache, ino);

	if (r >= 0 && setting->set & SET_RIGHTS)
		rights_void(op->cache, ino);
	if (r >= 0 && inode)
		describe(op, inode, found);
	return r < 0 || inode ? r : -ESTALE;
}

int tree_set(struct cache *cache, const struct caller *caller, uint64_t ino, const struct setting *setting,
             struct entry_reply *ret_found)
{
	return RUN(cache, caller, set_and_describe(op, ino, setting, ret_found));
}
