/*
 * An inode's xattr rows: all that it has until the share has it, and from then on a copy of its ACLs. A stored access
 * ACL is not kept in step with the mode, but given the mode when it is read. Of NFSv4 ACLs, only those of
 * folders are here.
 */
#pragma once

#include "cache/inode/state.h"

/* Returns a copy of the value, which the caller frees, or NULL. */
void *xattr_copy(struct cache *cache, const struct inode *inode, const char *name, size_t *ret_size);
bool xattr_exists(struct cache *cache, const struct inode *inode, const char *name);
/* `value` NULL removes it. */
void xattr_put(struct cache *cache, struct inode *inode, const char *name, const void *value, size_t size);
void xattrs_drop(struct cache *cache, struct inode *inode, bool keep_acls);
/* What a folder's NFSv4 ACL hands on; see nfs4_heritage(). The caller frees its items. */
byte_list xattrs_heritage(struct cache *cache, const struct inode *folder);
/* Gives a new inode its folder's default ACL or, where there is none, applies the umask. */
void xattrs_inherit(struct cache *cache, struct inode *inode, const struct inode *folder, mode_t umask);
