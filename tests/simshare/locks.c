/*
 * Locks are taken on the backing file, so they hold across mounts. Each owner of fcntl locks gets a descriptor of
 * its own, with open file description locks on it. A blocked request polls, as an NFSv4 client does.
 */
#include <sys/file.h>
#include <unistd.h>

#include "tests/simshare/identity.h"
#include "tests/simshare/loop.h"
#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

#define LOCK_POLL (5 * MILLISECOND)

struct lock_owner {
	struct lock_owner *next;
	uint64_t id;
	const struct open_file *file; /* the last one it locked through */
	int fd;
};

static _Atomic bool flock_refused;

void locks_refuse_flock(bool on)
{
	flock_refused = on;
}

/* Returns whether to try again, and otherwise leaves the answer in `error`. */
static bool wait_to_retry(fuse_req_t req, bool may_wait, int *error)
{
	if (*error != -EAGAIN || !may_wait)
		return false;
	loop_step_aside();
	sleep_for(LOCK_POLL);
	if (!fuse_req_interrupted(req))
		return true;
	*error = -EINTR;
	return false;
}

/* A lock is a cache coherency point: data is written back before it and revalidated after it. */
static int call_for_lock(fuse_req_t req, struct open_file *file)
{
	int error = files_write_back(req, file->node, file->opener);

	return error < 0 ? error : wire_call(req, RPC_LOCK);
}

static void reply_locked(fuse_req_t req, struct open_file *file, int error)
{
	struct stat st;

	if (error == 0 && node_stat(file->node, file->fd, &st) == 0 && !node_revalidate(file->node)) {
		/* Dropping pages waits for reads in flight. */
		loop_step_aside();
		fuse_lowlevel_notify_inval_inode(loop_session(), node_id(file->node), 0, 0);
	}
	fuse_reply_err(req, -error);
}

static void on_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
	struct open_file *file = open_file_of(info);
	/* Lustre's own answer is ENOSYS, which would make FUSE keep every later lock on the node. */
	int error = flock_refused ? -ENOLCK : call_for_lock(req, file);

	if (error == 0) {
		do
			error = checked(flock(file->fd, operation | LOCK_NB));
		while (wait_to_retry(req, !(operation & LOCK_NB), &error));
	}
	if (error == 0)
		file->flocked = !(operation & LOCK_UN);
	reply_locked(req, file, error);
}

/* Call with the node's lock held. */
static int owner_descriptor(struct open_file *file, uint64_t id)
{
	struct node *node = file->node;
	struct lock_owner *owner = node->lock_owners;

	while (owner && owner->id != id)
		owner = owner->next;
	if (!owner) {
		int fd;

		identity_set_capable(true);
		fd = open(fd_path(file->fd).text, O_RDWR | O_CLOEXEC);
		if (fd < 0)
			return -errno;
		owner = xcalloc(1, sizeof(*owner));
		*owner = (struct lock_owner){.next = node->lock_owners, .id = id, .fd = fd};
		node->lock_owners = owner;
	}
	owner->file = file;
	return owner->fd;
}

static int lock_range(const struct fuse_file_info *info, int command, struct flock *range)
{
	struct open_file *file = open_file_of(info);
	int result;

	range->l_pid = 0;
	pthread_mutex_lock(&file->node->lock);
	result = owner_descriptor(file, info->lock_owner);
	if (result >= 0)
		result = checked(fcntl(result, command, range));
	pthread_mutex_unlock(&file->node->lock);
	return result;
}

static void on_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *range)
{
	int error = wire_call(req, RPC_LOCK);

	if (error == 0)
		error = lock_range(info, F_OFD_GETLK, range);
	/* The holder may be on another node. */
	range->l_pid = 0;
	if (error < 0)
		fuse_reply_err(req, -error);
	else
		fuse_reply_lock(req, range);
}

static void on_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *range, int may_wait)
{
	int error = call_for_lock(req, open_file_of(info));

	if (error == 0) {
		do
			error = lock_range(info, F_OFD_SETLK, range);
		while (wait_to_retry(req, may_wait, &error));
	}
	reply_locked(req, open_file_of(info), error);
}

/* Drops the owners that locked through `file` or, without one, the owner `id`. */
static void drop_owners(struct node *node, const struct open_file *file, uint64_t id)
{
	pthread_mutex_lock(&node->lock);
	for (struct lock_owner **link = &node->lock_owners; *link;) {
		struct lock_owner *owner = *link;

		if (file ? owner->file != file : owner->id != id) {
			link = &owner->next;
			continue;
		}
		*link = owner->next;
		wire_count(RPC_LOCK);
		close(owner->fd);
		free(owner);
	}
	pthread_mutex_unlock(&node->lock);
}

void locks_drop_owner(struct node *node, uint64_t id)
{
	drop_owners(node, NULL, id);
}

void locks_drop_file(struct open_file *file)
{
	if (file->flocked)
		wire_count(RPC_LOCK);
	drop_owners(file->node, file, 0);
}

void locks_add_handlers(struct fuse_lowlevel_ops *ops)
{
	ops->flock = on_flock;
	ops->getlk = on_getlk;
	ops->setlk = on_setlk;
}
