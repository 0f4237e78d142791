#include "cache/queue/lockset.h"

#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/queue/internal.h"
#include "cache/queue/queue.h"
#include "cache/remote/connect.h"

#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static void lockset_free(struct lockset *set)
{
	if (set->lags)
		LIST_REMOVE(set, link);
	closep(&set->fd);
	free(set->here.items);
	free(set->there.items);
	free(set);
}

void locks_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->lives)
		if (((struct live *)slot->value)->locks)
			lockset_free(((struct live *)slot->value)->locks);
}

bool locks_are_lagging(const struct cache *cache)
{
	return !LIST_EMPTY(&cache->queues->lagging_locks);
}

static void set_lagging(struct cache *cache, struct lockset *set, bool lags)
{
	if (lags && !set->lags)
		LIST_INSERT_HEAD(&cache->queues->lagging_locks, set, link);
	if (!lags && set->lags)
		LIST_REMOVE(set, link);
	set->lags = lags;
}

struct lockset *lockset_take(struct op *op, uint64_t ino, bool create)
{
	while (ilock_await(op, ino, ILOCK_LOCKSET) == -ERESTART)
		continue;
	struct live *live = live_find(op->cache, ino);
	if (!create && (!live || !live->locks))
		return NULL;
	live = live_get(op->cache, ino);
	if (!live->locks) {
		live->locks = xcalloc(1, sizeof(*live->locks));
		*live->locks = (struct lockset){.ino = ino, .fd = -1};
	}
	ilock_take(op, ino, ILOCK_LOCKSET);
	return live->locks;
}

/* With the lock let go. A lock on the share dies with the last descriptor that holds it. */
static int keep_descriptor(struct cache *cache, const struct lockset *set, int fd)
{
	if (fd >= 0)
		cache_keep(cache, set->ino << 1, fd);
	return MAX(fd, -1);
}

static void save(struct cache *cache, struct lockset *set)
{
	if (set->here.count)
		index_put(cache->index, KEY(LOCK, .a = set->ino), set->here.items,
		          set->here.count * sizeof(*set->here.items));
	else
		index_delete(cache->index, KEY(LOCK, .a = set->ino));
}

static struct flock range_of(short type, uint64_t start, uint64_t last)
{
	return (struct flock){.l_type = type, .l_start = start, .l_len = last >= END_OF_FILE ? 0 : last - start + 1};
}

static int set_on_share(const struct lockset *set, const struct lock *lock)
{
	struct flock range = range_of(lock->type, lock->start, lock->last);
	int how = lock->type == F_WRLCK ? LOCK_EX : lock->type == F_RDLCK ? LOCK_SH : LOCK_UN;

	return lock->is_flock ? SHARE(FLOCK, set->cred, .fd = set->fd, .flags = how | LOCK_NB)
	                      : SHARE(FCNTL, set->cred, .fd = set->fd, .flags = F_OFD_SETLK, .buffer = &range);
}

/* With the lock let go: changes what the descriptor holds from one table to another. */
static int change_share(const struct lockset *set, const lock_table *from, const lock_table *to)
{
	lock_table changes;
	int r = 0;

	locks_difference(from, to, &changes);
	VEC_FOREACH (change, changes)
		r = r < 0 ? r : set_on_share(set, &change->lock);
	free(changes.items);
	return r == -EACCES ? -EAGAIN : r;
}

static void disconnect(struct op *op, struct lockset *set)
{
	struct handle *handle = any_handle(op->cache, set->ino);

	for (; handle; handle = LIST_NEXT(handle, link))
		handle->follows_locks = false;
	/* A copy of the descriptor may outlive this one. */
	if (set->fd >= 0 && set->there.count) {
		op_go_to_share(op);
		change_share(set, &set->there, &(lock_table){0});
		op_return(op);
	}
	set->there.count = 0;
	if (set->fd >= 0)
		close_on_share(op, set->ino, set->cred, take_fd(&set->fd), set->ino << 1);
}

void lockset_give_back(struct op *op, struct lockset *set)
{
	uint64_t ino = set->ino;
	struct live *live = live_find(op->cache, ino);

	save(op->cache, set);
	if (!set->here.count) {
		disconnect(op, set);
		lockset_free(set);
		live->locks = NULL;
		live_check(op->cache, live);
	}
	ilock_release(op, ino, ILOCK_LOCKSET);
}

/* NFS gives an exclusive lock only to a descriptor that is open for writing. */
static int open_to_lock(struct op *op, const struct lockset *set)
{
	static const int modes[] = {O_RDWR, O_WRONLY, O_RDONLY};
	int fd = -EACCES;

	for (size_t i = 0; i < ARRAY_SIZE(modes) && (fd == -EACCES || fd == -EROFS || fd == -ETXTBSY || fd == -EPERM);
	     i++) {
		struct share_open request = {
		        .cred = set->cred, .flags = modes[i], .again = set->is_writer || modes[i] == O_RDONLY};

		while ((fd = open_on_share(op, set->ino, &request)) == -ERESTART)
			continue;
	}
	return fd;
}

/* A descriptor that the caller has anyway saves a round trip each time that SQLite takes its first lock. */
static int copy_descriptor(struct cache *cache, const struct lockset *set)
{
	const struct handle *handle = any_handle(cache, set->ino);

	while (handle && (handle->fd < 0 || handle->access != O_RDWR || handle->cred != set->cred))
		handle = LIST_NEXT(handle, link);
	return handle && !cache->traits.is_nfs4 ? fcntl(handle->fd, F_DUPFD_CLOEXEC, 0) : -1;
}

/* Returns 1 if the file has a descriptor on the share, and 0 if it is not there. */
static int connect_set(struct op *op, struct lockset *set)
{
	const struct inode *inode = inode_get(op->cache, set->ino);

	if (set->fd >= 0 || !inode || inode->flags & INODE_UNPUBLISHED || !inode->nlink ||
	    (!inode->share_links && !handle_on_share(op->cache, set->ino)))
		return set->fd >= 0;
	int fd = copy_descriptor(op->cache, set);

	fd = fd < 0 ? open_to_lock(op, set) : fd;
	op_step_out(op);
	int kept = keep_descriptor(op->cache, set, fd);

	op_return(op);
	set->fd = kept;
	return fd >= 0 ? 1 : fd == -ESTALE ? 0 : fd == -EACCES ? -ENOLCK : fd;
}

static int access_of(int fd)
{
	return fcntl(fd, F_GETFL) & O_ACCMODE;
}

void lockset_take_user(struct lockset *set, const struct handle *handle)
{
	set->cred = handle->cred;
	set->is_writer = opens_to_write(handle->access);
}

/*
 * Changes a descriptor that a reader has opened for one that can hold a write lock. It holds only read locks, so the
 * new one takes those before the old one lets them go.
 */
static void connect_to_write(struct op *op, struct lockset *set, const struct handle *handle)
{
	struct lockset next = {.ino = set->ino};

	lockset_take_user(&next, handle);
	next.fd = open_to_lock(op, &next);
	if (next.fd < 0)
		return;
	op_go_to_share(op);
	int r = access_of(next.fd) == O_RDWR ? change_share(&next, &next.there, &set->there) : -EBADF;

	if (r >= 0) {
		keep_descriptor(op->cache, &next, next.fd);
		change_share(set, &set->there, &next.there);
	}
	SHARE(CLOSE, r < 0 ? next.cred : set->cred, .fd = r < 0 ? next.fd : set->fd);
	op_return(op);
	if (r < 0)
		return;
	set->fd = next.fd;
	lockset_take_user(set, handle);
	for (struct handle *other = any_handle(op->cache, set->ino); other; other = LIST_NEXT(other, link))
		other->follows_locks = false;
}

/* Once NFSv4 has lost a lock, it fails reads and writes, but only those of the descriptor that held it (promise 8). */
static void follow_locks(struct op *op, const struct lockset *set, struct handle *handle)
{
	if (!op->cache->traits.is_nfs4 || set->fd < 0 || handle->follows_locks || handle->is_kept ||
	    handle->is_direct || handle->cred->uid != set->cred->uid ||
	    (access_of(set->fd) != O_RDWR && access_of(set->fd) != handle->access))
		return;
	while (handle_disconnect(op, handle) == -ERESTART)
		continue;
	handle->fd = fcntl(set->fd, F_DUPFD_CLOEXEC, 0);
	handle->follows_locks = handle->fd >= 0;
}

static bool is_refusal(int error)
{
	return error == -ENOLCK || error == -ENOSYS || error == -EOPNOTSUPP || error == -EINVAL || error == -EBADF;
}

static void warn_once(struct cache *cache, uint64_t ino, int error)
{
	auto_free char *path = cache->queues->warned_of_locks ? NULL : inode_path(cache, ino, NULL);

	if (path)
		log_line("the share refuses a lock on %s/%s, which is in a cache or was queued: %s. Such locks exclude "
		         "only "
		         "on this node",
		         cache->path, path, strerror(-error));
	cache->queues->warned_of_locks = true;
}

/* Makes the share hold `wanted`. -EAGAIN: another node is in the way, and nothing has changed. */
static int reconcile(struct op *op, struct lockset *set, const lock_table *wanted)
{
	int r = wanted->count ? connect_set(op, set) : 0;

	if (r > 0) {
		op_go_to_share(op);
		r = change_share(set, &set->there, wanted);
		if (r < 0)
			change_share(set, wanted, &set->there);
		op_return(op);
		if (r >= 0) {
			free(set->there.items);
			locks_copy(wanted, &set->there);
		}
	}
	return r;
}

/* For a lock that has been granted here already, or is in a cache. */
static int put_up_with(struct cache *cache, const struct lockset *set, int result)
{
	if (is_refusal(result))
		warn_once(cache, set->ino, result);
	return is_refusal(result) ? 0 : result;
}

/* A lock waits only for what is in `back`. A tree has its lease for that, and a cache needs nothing. */
static struct queue *back_queue(struct cache *cache, uint32_t uid)
{
	return queue_find(cache, uid, QUEUE_BACK, 0);
}

static bool is_awaited(struct cache *cache, const struct held_lock *held)
{
	return !queue_has_reached(cache, back_queue(cache, held->uid), held->seq) &&
	       !queue_refusal(back_queue(cache, held->uid));
}

void lockset_release(struct cache *cache, const struct lockset *set, lock_table *table, const struct lock *lock)
{
	lock_table taken = {0};

	locks_cut(table, lock, &taken);
	VEC_FOREACH (held, taken) {
		uint64_t seq = queue_last_seq(back_queue(cache, held->uid));

		if (seq <= held->seq || queue_refusal(back_queue(cache, held->uid)) ||
		    (set->fd < 0 && !inode_get(cache, set->ino)->nlink))
			continue;
		held->handle = 0;
		held->seq = seq;
		/* A later release of the same range stands for the earlier ones. */
		struct held_lock *same = NULL;

		VEC_FOREACH (other, *table)
			if (!other->handle && other->uid == held->uid && other->lock.type == held->lock.type &&
			    other->lock.is_flock == held->lock.is_flock && other->lock.start == held->lock.start &&
			    other->lock.last == held->lock.last)
				same = other;
		if (same)
			*same = *held;
		else
			VEC_PUSH(*table, *held);
	}
	free(taken.items);
}

void lockset_finish(struct op *op, struct lockset *set)
{
	bool waits = false;
	size_t kept = 0;

	VEC_FOREACH (held, set->here) {
		if (held->handle || is_awaited(op->cache, held)) {
			waits |= !held->handle;
			set->here.items[kept++] = *held;
		}
	}
	set->here.count = kept;
	set_lagging(op->cache, set, waits);
	if (put_up_with(op->cache, set, reconcile(op, set, &set->here)) < 0)
		set_lagging(op->cache, set, true);
	lockset_give_back(op, set);
}

void locks_drop(struct op *op, const struct handle *handle, uint64_t owner)
{
	struct lockset *set = lockset_take(op, handle->ino, false);
	lock_table before;

	if (!set)
		return;
	locks_copy(&set->here, &before);
	VEC_FOREACH (held, before)
		if (owner ? held->lock.owner == owner && !held->lock.is_flock : held->handle == handle->id)
			lockset_release(op->cache, set, &set->here, &held->lock);
	free(before.items);
	lockset_finish(op, set);
}

static void inherit(struct op *op, const struct scan *scan)
{
	struct lockset *set = lockset_take(op, scan->key.a, true);

	VEC_RESERVE(set->here, scan->size / sizeof(*set->here.items));
	set->here.count = scan->size / sizeof(*set->here.items);
	scan_copy(scan, set->here.items, set->here.count * sizeof(*set->here.items));
	VEC_FOREACH (held, set->here) {
		set->cred = cred_by_id(op->cache, held->cred);
		/* Its file was being closed when the daemon died. */
		if (held->handle && !handle_find(op->cache, held->handle)) {
			held->handle = 0;
			held->seq = queue_last_seq(back_queue(op->cache, held->uid));
		}
	}
	set_lagging(op->cache, set, true);
	ilock_release(op, set->ino, ILOCK_LOCKSET);
}

void locks_load(struct op *op, bool inherits)
{
	struct scan scan;

	SCAN_FOREACH (scan, op->cache->index, KEY(LOCK), true) {
		if (inherits)
			inherit(op, &scan);
		else
			index_delete(op->cache->index, &scan.key);
	}
}

bool locks_adopt(struct cache *cache, uint64_t key, int fd)
{
	struct lockset *set = has_locks(cache, key >> 1) ? live_find(cache, key >> 1)->locks : NULL;

	if (set) {
		set->fd = fd;
		locks_copy(&set->here, &set->there);
	}
	return set;
}

void locks_published(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	if (live && live->locks)
		set_lagging(cache, live->locks, true);
}

void locks_catch_up(struct op *op)
{
	number_list inos = {0};
	struct lockset *set;

	LIST_FOREACH (set, &op->cache->queues->lagging_locks, link) {
		bool is_due = set->fd < 0;

		VEC_FOREACH (held, set->here)
			is_due |= !held->handle && !is_awaited(op->cache, held);
		if (is_due || set->there.count != set->here.count)
			VEC_PUSH(inos, set->ino);
	}
	/* A set that another call has may be waiting for this thread's batch. Housekeeping comes back to it. */
	VEC_FOREACH (ino, inos) {
		const struct live *live = live_find(op->cache, *ino);

		if (live && live->locks && !ilock_is_held(op->cache, *ino, ILOCK_LOCKSET))
			lockset_finish(op, lockset_take(op, *ino, false));
	}
	free(inos.items);
}

void locks_take_early(struct op *op, uint64_t ino, int folder, const char *name)
{
	struct lockset *set = lockset_take(op, ino, false);

	if (set && set->fd < 0) {
		op_step_out(op);
		int fd = keep_descriptor(op->cache, set, share_open_own(folder, set->cred, name, O_RDWR));

		op_return(op);
		set->fd = fd;
	}
	if (set)
		lockset_finish(op, set);
}

void locks_let_go(struct op *op, uint64_t ino)
{
	const struct inode *inode = inode_get(op->cache, ino);
	const struct live *live = live_find(op->cache, ino);

	if (inode && (!inode->nlink || inode->flags & INODE_UNPUBLISHED) && live && live->locks &&
	    !ilock_is_held(op->cache, ino, ILOCK_LOCKSET)) {
		struct lockset *set = lockset_take(op, ino, false);

		disconnect(op, set);
		lockset_give_back(op, set);
	}
}

int lockset_acquire(struct op *op, struct lockset *set, struct handle *handle, const struct lock *lock)
{
	struct held_lock held = {*lock, handle->id, handle->cred->uid, handle->cred->id,
	                         queue_last_seq(back_queue(op->cache, handle->cred->uid))};
	lock_table wanted;

	if (locks_conflict(&set->here, lock))
		return -EAGAIN;
	if (lock->type == F_WRLCK && set->fd >= 0 && access_of(set->fd) == O_RDONLY)
		connect_to_write(op, set, handle);
	locks_copy(&set->here, &wanted);
	lockset_release(op->cache, set, &wanted, lock);
	VEC_PUSH(wanted, held);
	int r = reconcile(op, set, &wanted);
	if (r >= 0)
		follow_locks(op, set, handle);
	struct inode *inode = inode_get(op->cache, set->ino);

	if (inode && policy_of(op->cache, inode).mode == MODE_CACHE)
		r = put_up_with(op->cache, set, r);
	free(r < 0 ? wanted.items : set->here.items);
	if (r < 0)
		return r;
	set->here = wanted;
	/* As on NFS, the holder of a lock sees what the last holder wrote. */
	if (set->fd >= 0 && inode && !(inode->flags & INODE_DIRTY)) {
		op->cache->last_locked = cache_now(op->cache);
		inode->checked = 0;
		/* Two writes within one tick of the server's clock leave the same mtime. */
		if (has_copy(inode) && inode->names)
			content_drop(op->cache, inode);
		return 1;
	}
	return 0;
}

int lockset_test(struct op *op, struct lockset *set, struct lock *lock)
{
	const struct held_lock *held = locks_conflict(&set->here, lock);
	struct flock range = range_of(lock->type, lock->start, lock->last);
	int r = 0;

	*lock = held ? held->lock : (struct lock){.type = F_UNLCK};
	if (!held && (r = connect_set(op, set)) > 0) {
		op_go_to_share(op);
		r = SHARE(FCNTL, set->cred, .fd = set->fd, .flags = F_OFD_GETLK, .buffer = &range);
		op_return(op);
		if (r >= 0)
			*lock = (struct lock){.type = range.l_type,
			                      .start = range.l_start,
			                      .last = range.l_len ? (uint64_t)range.l_start + range.l_len - 1
			                                          : END_OF_FILE};
	}
	return MIN(r, 0);
}
