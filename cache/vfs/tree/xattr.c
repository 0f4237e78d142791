/* The calls on extended attributes. */
#include "cache/inode/xattrs.h"
#include "cache/remote/gate.h"
#include "cache/remote/refresh.h"
#include "cache/remote/rights.h"
#include "cache/share/acl.h"
#include "cache/vfs/tree/internal.h"

#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Every filesystem with extended attributes has room for this much, so publishing cannot fail for their size. */
#define QUEUED_LIMIT (2 * KIB)
#define LOCAL_LIMIT (64 * KIB)
#define COST_OF_NAME 32

static bool is_user_name(const char *name)
{
	return strncmp(name, XATTR_USER_PREFIX, XATTR_USER_PREFIX_LEN) == 0;
}

static int check_kind(const struct cache *cache, const char *name)
{
	if (!cache->traits.xattrs)
		return -ENOSYS;
	if (name && ((is_user_name(name) && !cache->traits.user_xattrs) || (is_acl_name(name) && !cache->traits.acls)))
		return -EOPNOTSUPP;
	return 0;
}

static int64_t xattr_action(struct op *op, const struct inode *inode, struct share_path *where, void *context)
{
	struct share_call *call = context;
	struct statx status;
	int r = confirm_path(call->cred, inode, where, &status);

	call->fd = where->fd;
	call->name = where->name;
	return r < 0 ? r : share_run(call);
}

static int64_t list_here(struct cache *cache, uint64_t ino, char *names, size_t room)
{
	struct scan scan;
	size_t size = 0;

	SCAN_FOREACH (scan, cache->index, KEY(XATTR, .a = ino), false) {
		size_t length = strlen(scan.name) + 1;

		if (strcmp(scan.name, NFS4_ACL) == 0)
			continue;
		if (room && size + length > room)
			return -ERANGE;
		if (room)
			memcpy(names + size, scan.name, length);
		size += length;
	}
	return size;
}

static int64_t get_xattr(struct op *op, uint64_t ino, const char *name, void *value, size_t room)
{
	const struct inode *inode = inode_get(op->cache, ino);
	size_t size;

	int64_t r = inode ? gate_check_barred(op, inode) : -ESTALE;

	if (r < 0)
		return r;
	/* Only the share knows the ACL that it will give. */
	if (name && strcmp(name, NFS4_ACL) == 0 && inode->flags & INODE_UNPUBLISHED)
		return inode->pending && inode->nlink ? queue_settle_inode(op, ino) : -EOPNOTSUPP;
	if (name && is_acl_name(name)) {
		r = fetch_acls(op, ino);
	} else if (!(inode->flags & INODE_UNPUBLISHED) && inode->nlink && (inode->names || ino == ROOT_INO)) {
		bool may_have_other_mode = inode->flags & INODE_DIRTY;

		r = on_share(op, ino, op->caller.cred, xattr_action,
		             &(struct share_call){.op = name ? SHARE_GETXATTR : SHARE_LISTXATTR,
		                                  .cred = op->caller.cred,
		                                  .name2 = name,
		                                  .buffer = value,
		                                  .size = room});

		return r == -EACCES && may_have_other_mode ? queue_settle_inode(op, ino) : r;
	} else if (name && is_user_name(name)) {
		r = rights_check(op, ino, R_OK);
	}
	if (r < 0)
		return r;
	if (!name)
		return list_here(op->cache, ino, value, room);
	auto_free void *found = xattr_copy(op->cache, inode, name, &size);

	if (!found || (room && size > room))
		return found ? -ERANGE : -ENODATA;
	if (room)
		memcpy(value, found, size);
	return size;
}

int64_t tree_get_xattr(struct cache *cache, const struct caller *caller, uint64_t ino, const char *name, void *value,
                       size_t size)
{
	int r = check_kind(cache, name);

	/* The kernel asks before each file's first write. The mount is nosuid, so no answer would grant anything. */
	if (r >= 0 && name && strcmp(name, XATTR_NAME_CAPS) == 0)
		return -ENODATA;
	return r < 0 ? r : RUN(cache, caller, get_xattr(op, ino, name, value, size));
}

static size_t size_here(struct cache *cache, uint64_t ino)
{
	struct scan scan;
	size_t size = 0;

	SCAN_FOREACH (scan, cache->index, KEY(XATTR, .a = ino), false)
		size += COST_OF_NAME + strlen(scan.name) + scan.size;
	return size;
}

static int set_here(struct op *op, struct inode *inode, const struct share_call *call)
{
	bool exists = xattr_exists(op->cache, inode, call->name2);
	const void *value = call->buffer;
	bool needs_owner = is_acl_name(call->name2) || (is_folder(inode) && inode->mode & S_ISVTX);
	int r = needs_owner && !rights_owns(op, inode) ? -EPERM
	        : is_acl_name(call->name2)             ? 0
	                                               : rights_check(op, inode->ino, W_OK);

	if (r < 0)
		return r;
	if (!is_acl_name(call->name2) && (exists ? call->flags & XATTR_CREATE : call->flags & XATTR_REPLACE || !value))
		return exists ? -EEXIST : -ENODATA;
	if (value && strcmp(call->name2, ACCESS_ACL) == 0) {
		bool keeps_group = cred_may_set_group(call->cred, inode->gid);
		mode_t special = inode->mode & (keeps_group ? 07000 : 07000 & ~S_ISGID);

		r = set_attributes_of(
		        op, inode->ino,
		        &(struct setting){.set = SET_MODE, .mode = special | acl_mode(value, call->size)});
		if (r < 0)
			return r;
		value = acl_is_extended(call->size) ? value : NULL;
	}
	xattr_put(op->cache, inode, call->name2, value, call->size);
	cache_invalidate(op->cache, inode->ino);
	inode->ctime = wall_now();
	return 0;
}

static int set_through(struct op *op, uint64_t ino, struct share_call *call)
{
	int r = on_share(op, ino, call->cred, xattr_action, call);
	struct inode *inode = inode_get(op->cache, ino);

	if (r >= 0 && inode) {
		/* An ACL changes the mode. */
		note_touched(op->cache, inode);
		inode->checked = inode->acls_checked = 0;
		inode->ctime = wall_now();
		follow_share_ctime(inode);
		rights_void(op->cache, ino);
		cache_invalidate(op->cache, ino);
		watch_after_edit(op, ino, call->cred);
	}
	return r;
}

static bool may_close_gate(const struct share_call *call)
{
	if (!call->buffer || strcmp(call->name2, ACCESS_ACL) != 0)
		return strcmp(call->name2, NFS4_ACL) == 0;
	return !acl_allows_all(call->buffer, call->size, X_OK);
}

static int set_xattr(struct op *op, uint64_t ino, struct share_call *call)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	int r = inode ? gate_check_barred(op, inode) : -ESTALE;

	if (r >= 0)
		r = await_other_user(op, inode);
	if (r >= 0 && is_folder(inode) && may_close_gate(call))
		r = gate_close(op, ino);
	if (r < 0)
		return r;
	bool is_user = is_user_name(call->name2), is_ours = !call->buffer || is_user || is_acl_name(call->name2);
	size_t size = call->buffer ? size_here(cache, ino) + COST_OF_NAME + strlen(call->name2) + call->size : 0;

	if (inode->flags & INODE_LOCAL || !inode->nlink)
		return !is_ours ? -EOPNOTSUPP : size > LOCAL_LIMIT ? -ENOSPC : set_here(op, inode, call);
	if (inode->flags & INODE_UNPUBLISHED && !queue_in_flight(cache, ino) && is_ours && size <= QUEUED_LIMIT)
		return set_here(op, inode, call);
	/* An ACL must follow the queued changes of mode, and a folder's must follow the work beneath it (promise 4). */
	if (inode->flags & (INODE_UNPUBLISHED | INODE_DIRTY | INODE_NEW_RIGHTS) ||
	    (!is_user && (inode->pending || inode->busy)))
		return queue_settle(op, &(struct scope){.inos = {ino}, .beneath = {is_user ? 0 : ino}});
	r = watch_before_edit(op, inode);
	return r < 0 ? r : set_through(op, ino, call);
}

int tree_set_xattr(struct cache *cache, const struct caller *caller, uint64_t ino, const char *name, const void *value,
                   size_t size, int flags)
{
	struct share_call call = {.op = value ? SHARE_SETXATTR : SHARE_REMOVEXATTR,
	                          .cred = caller->cred,
	                          .name2 = name,
	                          .buffer = (void *)value,
	                          .size = size,
	                          .flags = flags};
	int r = check_kind(cache, name);

	if (r >= 0 && strcmp(name, XATTR_NAME_CAPS) == 0)
		return value ? -EOPNOTSUPP : -ENODATA;
	return r < 0 ? r : RUN(cache, caller, set_xattr(op, ino, &call));
}
