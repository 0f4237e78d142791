/* POSIX ACLs, in the form that their extended attributes have. */
#pragma once

#include "cache/share/cred.h"

#include <linux/xattr.h>
#include <sys/types.h>

#define ACCESS_ACL XATTR_NAME_POSIX_ACL_ACCESS
#define DEFAULT_ACL XATTR_NAME_POSIX_ACL_DEFAULT
#define NFS4_ACL XATTR_SYSTEM_PREFIX "nfs4_acl"

bool is_acl_name(const char *name);
/* Whether it says more than a mode can. */
bool acl_is_extended(size_t size);
/* The permission bits that go with it. */
mode_t acl_mode(const void *acl, size_t size);
/* Changes it as chmod would. */
void acl_set_mode(void *acl, size_t size, mode_t mode);

/* Whether it gives `wanted`, of R_OK, W_OK and X_OK, to a user who is not the owner of a file of this group. */
bool acl_allows(const void *acl, size_t size, gid_t group, const struct cred *cred, int wanted);
bool acl_allows_all(const void *acl, size_t size, int wanted);
