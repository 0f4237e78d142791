/* Extended attributes. Only an inode that the share does not have keeps any here. */
#include "cache/observe.h"
#include "cache/tree/internal.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/xattr.h>

/* Every filesystem with extended attributes has room for this much, so publishing cannot fail for their size. */
#define QUEUED_LIMIT (2 * KIB)
#define LOCAL_LIMIT (64 * KIB)
#define COST_OF_NAME 32

static bool is_user_name(const char *name)
{
	return strncmp(name, XATTR_USER_PREFIX, XATTR_USER_PREFIX_LEN) == 0;
}

static bool stays_here(const struct inode *inode)
{
	return inode->flags & INODE_LOCAL || !inode->nlink;
}

static int64_t xattr_action(struct op *op, const struct inode *inode, struct place *place, void *context)
{
	struct share_call *call = context;
	struct statx status;
	int r = confirm_place(call->cred, inode, place, &status);

	call->fd = place->fd;
	call->name = place->name;
	return r < 0 ? r : share_run(call);
}

static int64_t list_here(struct cache *cache, uint64_t ino, char *names, size_t room)
{
	struct scan scan;
	size_t size = 0;

	SCAN_FOREACH (scan, cache->index, KEY(XATTR, .a = ino), false) {
		size_t length = strlen(scan.name) + 1;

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

	if (!inode)
		return -ESTALE;
	if (!(inode->flags & INODE_NEW) && inode->nlink && inode->names + (ino == ROOT_INO))
		return on_share(op, ino, op->caller.cred, xattr_action,
		                &(struct share_call){.op = name ? SHARE_GETXATTR : SHARE_LISTXATTR,
		                                     .cred = op->caller.cred,
		                                     .name2 = name,
		                                     .buffer = value,
		                                     .size = room});
	if (!name)
		return list_here(op->cache, ino, value, room);
	const void *found = index_find(op->cache->index, KEY(XATTR, .a = ino, .name = name), &size);

	if (!found || (room && size > room))
		return found ? -ERANGE : -ENODATA;
	if (room)
		memcpy(value, found, size);
	return size;
}

int64_t tree_get_xattr(struct cache *cache, const struct caller *caller, uint64_t ino, const char *name, void *value,
                       size_t size)
{
	if (!cache->share_has_xattrs)
		return -ENOSYS;
	/* The kernel asks before each file's first write. The mount is nosuid, so no answer would grant anything. */
	if (name && strcmp(name, XATTR_NAME_CAPS) == 0)
		return -ENODATA;
	if (name && is_user_name(name) && !cache->share_has_user_xattrs)
		return -EOPNOTSUPP;
	return RUN(cache, caller, get_xattr(op, ino, name, value, size));
}

/* The permission bits that an ACL stands for, or -1 if it says more. cp and tar set modes this way. */
static int mode_of_acl(const char *name, const char *value, size_t size)
{
	static const unsigned tags[] = {ACL_USER_OBJ, ACL_GROUP_OBJ, ACL_OTHER};
	struct posix_acl_xattr_entry entries[ARRAY_SIZE(tags)];
	int mode = 0;

	if (strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) != 0 ||
	    size != sizeof(struct posix_acl_xattr_header) + sizeof(entries))
		return -1;
	memcpy(entries, value + sizeof(struct posix_acl_xattr_header), sizeof(entries));
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
		if (le16toh(entries[i].e_tag) != tags[i])
			return -1;
		mode = mode << 3 | (le16toh(entries[i].e_perm) & 07);
	}
	return mode;
}

static size_t size_here(struct cache *cache, uint64_t ino)
{
	struct scan scan;
	size_t size = 0;

	SCAN_FOREACH (scan, cache->index, KEY(XATTR, .a = ino), false)
		size += COST_OF_NAME + strlen(scan.name) + scan.size;
	return size;
}

static int set_here(struct cache *cache, struct inode *inode, const struct share_call *call)
{
	const struct key *key = KEY(XATTR, .a = inode->ino, .name = call->name2);
	bool exists = index_find(cache->index, key, &(size_t){0});

	if (exists ? call->flags & XATTR_CREATE : call->flags & XATTR_REPLACE || !call->buffer)
		return exists ? -EEXIST : -ENODATA;
	if (call->buffer)
		index_put(cache->index, key, call->buffer, call->size);
	else
		index_delete(cache->index, key);
	inode->flags |= INODE_XATTRS;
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
		inode->checked = 0;
		inode->ctime = wall_now();
		cache_invalidate(op->cache, ino);
	}
	return r;
}

static int set_xattr(struct op *op, uint64_t ino, struct share_call *call)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	int r = inode ? await_other_users(op, ino, false) : -ESTALE;
	if (r < 0)
		return r;
	bool is_here = inode->flags & INODE_NEW || !inode->nlink, is_user = is_user_name(call->name2);
	int mode = is_here && call->buffer ? mode_of_acl(call->name2, call->buffer, call->size) : -1;

	if (mode >= 0) {
		cache_invalidate(cache, ino);
		return set_attributes_of(op, ino,
		                         &(struct setting){.set = SET_MODE, .mode = (inode->mode & 07000) | mode});
	}
	size_t size = is_here ? size_here(cache, ino) + COST_OF_NAME + strlen(call->name2) + call->size : 0;

	if (stays_here(inode))
		return !call->buffer || (is_user && size <= LOCAL_LIMIT) ? set_here(cache, inode, call)
		       : is_user                                         ? -ENOSPC
		                                                         : -EOPNOTSUPP;
	if (is_here && !queue_in_flight(cache, ino) && (!call->buffer || (is_user && size <= QUEUED_LIMIT)))
		return set_here(cache, inode, call);
	/* An ACL must follow the queued changes of mode, and a folder's must follow the work beneath it (I4). */
	if (is_here || inode->flags & INODE_OWN || (!is_user && (inode->pending || inode->busy)))
		return queue_settle(op, &(struct scope){.inos = {ino}, .beneath = {is_user ? 0 : ino}});
	return set_through(op, ino, call);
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

	if (!cache->share_has_xattrs)
		return -ENOSYS;
	if (strcmp(name, XATTR_NAME_CAPS) == 0)
		return value ? -EOPNOTSUPP : -ENODATA;
	if (is_user_name(name) && !cache->share_has_user_xattrs)
		return -EOPNOTSUPP;
	return RUN(cache, caller, set_xattr(op, ino, &call));
}
