/* The calls that take, release and test locks. */
#include "cache/inode/policy.h"
#include "cache/queue/lockset.h"
#include "cache/queue/queue.h"
#include "cache/remote/watch.h"
#include "cache/vfs/file/file.h"

/* A wait in the share's client could not be interrupted, so the share is polled. */
#define FIRST_POLL (10 * MILLISECOND)
#define LONGEST_POLL (250 * MILLISECOND)

/* A lock file must be where other nodes can find it. If the share refuses it, the lock is this node's alone. */
static void publish_lock_file(struct op *op, uint64_t ino)
{
	const struct inode *inode = inode_get(op->cache, ino);
	const struct inode *folder = inode ? inode_get(op->cache, inode->parent) : NULL;

	if (!folder || !inode->pending || !inode->nlink)
		return;
	/* In a cache, a queued file's lock excludes only on this node. */
	if (!queue_is_revealing(op->cache, ino) && policy_of(op->cache, inode).mode == MODE_CACHE)
		return;
	/* The publisher has already looked for locks, and may still have a hidden name of the file to remove. */
	if (!queue_is_revealing(op->cache, ino) && folder->flags & INODE_UNPUBLISHED)
		return;
	ilock_take(op, ino, ILOCK_LOCKING);
	queue_publish_inode(op, ino);
	ilock_release(op, ino, ILOCK_LOCKING);
}

static bool holds_shared_flock(const struct lockset *set, const struct lock *lock)
{
	VEC_FOREACH (held, set->here)
		if (held->handle && held->lock.is_flock && held->lock.owner == lock->owner)
			return held->lock.type == F_RDLCK;
	return false;
}

/* Whoever gets a lock in a tree sees all that its last holder did there (promise 13). */
static void catch_up_with_tree(struct op *op, uint64_t ino)
{
	const struct inode *inode;

	op->asked = cache_now(op->cache);
	while (!op->error && (inode = inode_get(op->cache, ino)) &&
	       watch_check_now(op, policy_in(op->cache, inode->parent)) == -ERESTART)
		continue;
}

/* A close has returned before its locks are free here. */
static void await_closes(struct op *op, uint64_t ino)
{
	while (live_find(op->cache, ino)->locks && ilock_is_held(op->cache, ino, ILOCK_RELEASE))
		ilock_await_release(op, ino, ILOCK_RELEASE, FIRST_POLL);
}

static int lock_file(struct op *op, struct file file, const struct lock *lock, bool wait)
{
	struct handle *handle = handle_get(op->cache, file.ino, file.handle);

	op->caller.cred = op->caller.cred ? op->caller.cred : handle->cred;
	if (lock->type != F_UNLCK)
		publish_lock_file(op, file.ino);
	for (int64_t pause = FIRST_POLL;; pause = MIN(pause * 2, LONGEST_POLL)) {
		await_closes(op, file.ino);
		struct lockset *set = lockset_take(op, file.ino, true);

		if (set->fd < 0)
			lockset_take_user(set, handle);
		/* flock gives up a shared lock before it waits for an exclusive one, so two holders cannot deadlock. */
		if (lock->type == F_UNLCK || (lock->is_flock && lock->type == F_WRLCK && holds_shared_flock(set, lock)))
			lockset_release(op->cache, set, &set->here, lock);
		int r = lock->type == F_UNLCK ? 0 : lockset_acquire(op, set, handle, lock);
		bool is_held_here = r == -EAGAIN && locks_conflict(&set->here, lock);

		lockset_finish(op, set);
		if (r > 0)
			catch_up_with_tree(op, file.ino);
		/* The same goes for a close on another node, so a refusal from there is believed the second time. */
		if (r != -EAGAIN || (!wait && (is_held_here || pause > FIRST_POLL)))
			return r;
		for (int64_t until = monotonic_now() + pause; monotonic_now() < until;) {
			const struct live *live = live_find(op->cache, file.ino);

			if (is_held_here && (!live->locks || !locks_conflict(&live->locks->here, lock)))
				break;
			ilock_await_release(op, file.ino, ILOCK_LOCKSET, MAX(until - monotonic_now(), 0));
		}
		if (wait && op->caller.interrupted && op->caller.interrupted(op->caller.request))
			return -EINTR;
	}
}

int file_lock(struct file file, const struct caller *caller, const struct lock *lock, bool wait)
{
	return RUN(file.cache, caller, lock_file(op, file, lock, wait));
}

static int test_lock(struct op *op, struct file file, struct lock *lock)
{
	const struct handle *handle = handle_get(op->cache, file.ino, file.handle);

	await_closes(op, file.ino);
	struct lockset *set = lockset_take(op, file.ino, true);

	if (set->fd < 0)
		lockset_take_user(set, handle);
	int r = lockset_test(op, set, lock);

	lockset_give_back(op, set);
	return r;
}

int file_test_lock(struct file file, struct lock *lock)
{
	return RUN(file.cache, NULL, test_lock(op, file, lock));
}
