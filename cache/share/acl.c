#include "cache/share/acl.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>

#define HEADER_SIZE sizeof(struct posix_acl_xattr_header)
#define ENTRY_SIZE sizeof(struct posix_acl_xattr_entry)

bool is_acl_name(const char *name)
{
	return strcmp(name, ACCESS_ACL) == 0 || strcmp(name, DEFAULT_ACL) == 0;
}

bool acl_is_extended(size_t size)
{
	return size > HEADER_SIZE + 3 * ENTRY_SIZE;
}

/* Where the entry's permissions are in a mode, or -1. An extended ACL has a mask, which stands for the group. */
static int shift_of(const struct posix_acl_xattr_entry *entry, size_t size)
{
	unsigned tag = le16toh(entry->e_tag), group = acl_is_extended(size) ? ACL_MASK : ACL_GROUP_OBJ;

	return tag == ACL_USER_OBJ ? 6 : tag == group ? 3 : tag == ACL_OTHER ? 0 : -1;
}

mode_t acl_mode(const void *acl, size_t size)
{
	struct posix_acl_xattr_entry entry;
	mode_t mode = 0;

	for (size_t at = HEADER_SIZE; at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
		memcpy(&entry, (const char *)acl + at, ENTRY_SIZE);
		int shift = shift_of(&entry, size);

		if (shift >= 0)
			mode |= (le16toh(entry.e_perm) & 07) << shift;
	}
	return mode;
}

void acl_set_mode(void *acl, size_t size, mode_t mode)
{
	struct posix_acl_xattr_entry entry;

	for (size_t at = HEADER_SIZE; at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
		memcpy(&entry, (char *)acl + at, ENTRY_SIZE);
		int shift = shift_of(&entry, size);

		if (shift >= 0)
			entry.e_perm = htole16(mode >> shift & 07);
		memcpy((char *)acl + at, &entry, ENTRY_SIZE);
	}
}

bool acl_allows(const void *acl, size_t size, gid_t group, const struct cred *cred, int wanted)
{
	mode_t mode = acl_mode(acl, size);
	struct posix_acl_xattr_entry entry;
	bool is_masked = wanted & ~(mode >> 3), is_member = false;

	/* Linux looks no further than the mode where the mask is empty. Users come before groups. */
	for (size_t at = HEADER_SIZE; mode & S_IRWXG && at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
		memcpy(&entry, (const char *)acl + at, ENTRY_SIZE);
		unsigned tag = le16toh(entry.e_tag), id = tag == ACL_GROUP_OBJ ? group : le32toh(entry.e_id);
		bool grants = !(wanted & ~le16toh(entry.e_perm));
		bool is_own_group = tag & (ACL_GROUP_OBJ | ACL_GROUP) && cred_in_group(cred, id);

		if ((tag == ACL_USER && id == cred->uid) || (is_own_group && grants))
			return grants && !is_masked;
		is_member |= is_own_group;
	}
	return !is_member && !cred_in_group(cred, group) && !(wanted & ~mode);
}

bool acl_allows_all(const void *acl, size_t size, int wanted)
{
	struct posix_acl_xattr_entry entry;

	for (size_t at = HEADER_SIZE; at + ENTRY_SIZE <= size; at += ENTRY_SIZE) {
		memcpy(&entry, (const char *)acl + at, ENTRY_SIZE);
		if (wanted & ~le16toh(entry.e_perm))
			return false;
	}
	return true;
}
