/*
 * NFSv4 ACLs, as Linux shows them in an extended attribute (RFC 7530, section 6). Only the server can say whom a name
 * in one stands for, so nothing here decides a right.
 */
#pragma once

#include <sys/types.h>

#include "cache/util/util.h"

/* Whether any entry denies the right to search, or cannot be read. */
bool nfs4_denies_search(const void *acl, size_t size);
/* The entries that a folder hands on, as an ACL in which equal entries have equal bytes. Empty if there are none. */
byte_list nfs4_heritage(const void *acl, size_t size);
/* Whether a heritage is the same in every folder beneath. */
bool nfs4_propagates(const byte_list *heritage);
/* The mode that a file or folder is likely to get, when it is made with `mode`. */
mode_t nfs4_inherited_mode(const byte_list *heritage, mode_t mode, mode_t umask);
