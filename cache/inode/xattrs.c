#include "cache/inode/xattrs.h"

#include "cache/share/acl.h"
#include "cache/share/nfs4.h"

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
			if (!keep_acls || (!is_acl_name(scan.name) && strcmp(scan.name, NFS4_ACL) != 0))
				index_delete(cache->index, &scan.key);
}

byte_list xattrs_heritage(struct cache *cache, const struct inode *folder)
{
	size_t size = 0;
	auto_free void *acl = folder && cache->traits.nfs4_acls ? xattr_copy(cache, folder, NFS4_ACL, &size) : NULL;

	return nfs4_heritage(acl, size);
}

static bool inherit_nfs4(struct cache *cache, struct inode *inode, const struct inode *folder, mode_t umask)
{
	byte_list heritage = xattrs_heritage(cache, folder);

	if (heritage.count) {
		inode->flags |= INODE_INHERITS;
		inode->mode =
		        nfs4_inherited_mode(&heritage, inode->mode, umask) & ~(cache->traits.sends_umask ? 0 : umask);
	}
	if (heritage.count && is_folder(inode))
		xattr_put(cache, inode, NFS4_ACL, heritage.items, heritage.count);
	free(heritage.items);
	return heritage.count;
}

void xattrs_inherit(struct cache *cache, struct inode *inode, const struct inode *folder, mode_t umask)
{
	size_t size;

	if (S_ISLNK(inode->mode) || inherit_nfs4(cache, inode, folder, umask))
		return;
	auto_free void *acl = xattr_copy(cache, folder, DEFAULT_ACL, &size);

	inode->mode &= acl ? ~0777 | acl_mode(acl, size) : ~umask;
	if (acl && acl_is_extended(size))
		xattr_put(cache, inode, ACCESS_ACL, acl, size);
	if (acl && is_folder(inode))
		xattr_put(cache, inode, DEFAULT_ACL, acl, size);
}
