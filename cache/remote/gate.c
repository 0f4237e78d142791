#include "cache/remote/gate.h"

#include <unistd.h>

#include "cache/inode/anchor.h"
#include "cache/inode/holders.h"
#include "cache/inode/work.h"
#include "cache/inode/xattrs.h"
#include "cache/remote/fetch.h"
#include "cache/remote/rights.h"
#include "cache/share/acl.h"
#include "cache/share/nfs4.h"

/* A folder's ACL is worth a round trip once this many lookups have come for want of it. */
#define LOOKUPS_FOR_ACL 16
#define KERNEL_TICK (15 * MILLISECOND)
/* An admin who sets a longer ttl has accepted answers of that age. */
#define LONGEST_CLOSING SECOND
/* A program that copies a tree may close each folder as soon as it has filled it, and must not wait long for that. */
#define WHILE_FILLED (40 * MILLISECOND)

static bool may_be_open(struct op *op, const struct inode *folder)
{
	return (folder->mode & 0111) == 0111 && !folder->barred && !ilock_is_held(op->cache, folder->ino, ILOCK_GATE);
}

bool gate_is_open(struct op *op, const struct inode *folder)
{
	bool is_nfs4 = op->cache->traits.nfs4_acls;
	size_t size;

	/* Under `run` there is one user. */
	if (cred_own()->uid)
		return true;
	if (!may_be_open(op, folder) || !acls_are_fresh(op, folder))
		return false;
	auto_free void *acl = xattr_copy(op->cache, folder, is_nfs4 ? NFS4_ACL : ACCESS_ACL, &size);

	return !acl || (is_nfs4 ? !nfs4_denies_search(acl, size) : acl_allows_all(acl, size, X_OK));
}

void gate_learn(struct op *op, uint64_t ino)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (folder && is_folder(folder) && !op->cache->stopping && !cred_own()->uid && may_be_open(op, folder))
		fetch_acls(op, ino);
}

static void read_acl(struct op *op, const struct work *work)
{
	gate_learn(op, work->a);
}

int64_t gate_limit(struct op *op, uint64_t ino, int64_t valid)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!valid || !folder)
		return 0;
	struct live *live = live_get(op->cache, ino);

	if (gate_is_open(op, folder)) {
		if (folder->mtime.tv_sec >= wall_now().tv_sec - 1)
			valid = MIN(valid, WHILE_FILLED);
		live->names_kept_until = MAX(live->names_kept_until, cache_now(op->cache) + valid + KERNEL_TICK);
		return valid;
	}
	if (may_be_open(op, folder) && !acls_are_fresh(op, folder) && ++live->guarded_lookups % LOOKUPS_FOR_ACL == 0 &&
	    (!live->acl_asked || op->start - live->acl_asked > op->cache->config->ttl / 2)) {
		live->acl_asked = op->start;
		work_add(op->cache, (struct work){.run = read_acl, .cred = op->caller.cred, .a = ino});
	}
	return 0;
}

int gate_enter(struct op *op, uint64_t ino)
{
	int r = fetch_inode(op, ino);
	const struct inode *folder = r < 0 ? NULL : inode_get(op->cache, ino);

	if (!folder)
		return r;
	return gate_is_open(op, folder) && (folder->mode & 0111) == 0111 ? 0 : rights_check(op, ino, X_OK);
}

int gate_close(struct op *op, uint64_t folder)
{
	struct live *live = live_find(op->cache, folder);
	int64_t now = cache_now(op->cache);

	if (!live || cred_own()->uid || !op->cache->hooks.invalidate)
		return 0;
	/* The change itself may take a while, and a lookup meanwhile must not open the gate again. */
	ilock_take(op, folder, ILOCK_GATE);
	live->names_kept_until = MIN(live->names_kept_until, now + LONGEST_CLOSING);
	return now < live->names_kept_until ? op_wait_killably(op, live->names_kept_until - now) : 0;
}

void gate_note_arrival(struct op *op, uint64_t ino, const char *name)
{
	const struct cache_hooks *hooks = &op->cache->hooks;
	const struct inode *folder = inode_get(op->cache, ino);

	if (folder && hooks->invalidate_name && !gate_is_open(op, folder))
		hooks->invalidate_name(hooks->context, ino, name, false);
}

static uint16_t bit_of(const struct op *op)
{
	return 1 << op->caller.cred->uid % 16;
}

int gate_wave_through(struct op *op, uint64_t folder, const char *name)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, name_get(cache, folder, name).local_ino);
	auto_map struct map holds = {0};

	if (!inode || (!live_find(cache, inode->ino) && inode->ino > cache->inherited))
		return -EACCES;
	uint64_t ino = inode->ino;

	holders_find(op, &holds);
	inode = inode_get(cache, ino);
	if (!inode || !map_get(&holds, ino))
		return -EACCES;
	/* What is mounted here would not refuse the caller, and a user who works here must not be barred. */
	if (map_get(&holds, ino) & (HOLD_MOUNT_POINT | HOLD_BY_CALLER) || !is_folder(inode))
		return -LOOKUP_DECLINED;
	inode->barred |= bit_of(op);
	cache_invalidate(cache, ino);
	int r;

	while ((r = gate_close(op, ino)) == -ERESTART)
		continue;
	return r < 0 || name_get(cache, folder, name).local_ino == ino ? r : -EACCES;
}

int gate_check_barred(struct op *op, const struct inode *inode)
{
	return op->caller.cred && inode->barred & bit_of(op) ? rights_check(op, inode->parent, X_OK) : 0;
}

bool gates_anchor_past(struct op *op, uint64_t ino)
{
	char name[NAME_MAX + 1];
	uint64_t above;

	if (!anchor_is_possible(op->cache, inode_get(op->cache, ino)) ||
	    !share_link_of(op->cache, ino, 0, &above, name))
		return false;
	bool added = gates_anchor_past(op, above);
	int r = anchor_take(op, ino, op->caller.cred);
	const struct inode *gate = inode_get(op->cache, above);

	if (r != -EACCES || !gate || gate_is_open(op, gate))
		return added || r > 0;
	auto_free struct cred *owner = cred_new(gate->uid, gate->gid, NULL, 0);

	return anchor_take(op, ino, owner) > 0 || added;
}
