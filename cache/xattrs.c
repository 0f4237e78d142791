#include "cache/xattrs.h"

#include "cache/acl.h"

#include <string.h>

void *xattr_copy(struct cache *cache, const struct inode *inode, const char *name, size_t *ret_size)
{
	const void *value = inode->flags & INODE_XATTRS
	                            ? index_find(cache->index, KEY(XATTR, .a = inode->ino, .name = name), ret_size)
	                            : NULL;
	if (!value)
		return NULL;
	void *copy = memcpy(xrealloc(NULL, *ret_size), value, *ret_size);

	if (strcmp(name, ACCESS_ACL) == 0)
		acl_set_mode(copy, *ret_size, inode->mode);
	return copy;
}

bool xattr_exists(struct cache *cache, const struct inode *inode, const char *name)
{
	return inode->flags & INODE_XATTRS &&
	       index_find(cache->index, KEY(XATTR, .a = inode->ino, .name = name), &(size_t){0});
}

void xattr_put(struct cache *cache, struct inode *inode, const char *name, const void *value, size_t size)
{
	if (value) {
		index_put(cache->index, KEY(XATTR, .a = inode->ino, .name = name), value, size);
		inode->flags |= INODE_XATTRS;
	} else if (inode->flags & INODE_XATTRS) {
		index_delete(cache->index, KEY(XATTR, .a = inode->ino, .name = name));
	}
}

void xattrs_drop(struct cache *cache, struct inode *inode, bool keep_acls)
{
	struct scan scan;

	if (inode->flags & INODE_XATTRS)
		SCAN_FOREACH (scan, cache->index, KEY(XATTR, .a = inode->ino), false)
			if (!keep_acls || !is_acl_name(scan.name))
				index_delete(cache->index, &scan.key);
}

void xattrs_inherit(struct cache *cache, struct inode *inode, const struct inode *folder, mode_t umask)
{
	size_t size;

	if (S_ISLNK(inode->mode))
		return;
	auto_free void *acl = xattr_copy(cache, folder, DEFAULT_ACL, &size);

	inode->mode &= acl ? ~0777 | acl_mode(acl, size) : ~umask;
	if (acl && acl_is_extended(size))
		xattr_put(cache, inode, ACCESS_ACL, acl, size);
	if (acl && is_folder(inode))
		xattr_put(cache, inode, DEFAULT_ACL, acl, size);
}
