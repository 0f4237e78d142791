#include "cache/share/nfs4.h"

#include <endian.h>
#include <linux/nfs4.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORD sizeof(uint32_t)
#define INHERITED_BY (NFS4_ACE_FILE_INHERIT_ACE | NFS4_ACE_DIRECTORY_INHERIT_ACE)
#define HANDED_ON (INHERITED_BY | NFS4_ACE_NO_PROPAGATE_INHERIT_ACE | NFS4_ACE_IDENTIFIER_GROUP)

struct ace {
	uint32_t type, flags, rights, length;
	const char *who;
};

struct cursor {
	const char *acl;
	size_t size, at;
};

static bool next_ace(struct cursor *cursor, struct ace *ace)
{
	uint32_t words[4];

	cursor->at = MAX(cursor->at, WORD);
	if (cursor->at + sizeof(words) > cursor->size)
		return false;
	memcpy(words, cursor->acl + cursor->at, sizeof(words));
	*ace = (struct ace){be32toh(words[0]), be32toh(words[1]), be32toh(words[2]), be32toh(words[3]),
	                    cursor->acl + cursor->at + sizeof(words)};
	size_t end = cursor->at + sizeof(words) + roundup((size_t)ace->length, WORD);

	cursor->at = end <= cursor->size ? end : cursor->at;
	return end <= cursor->size;
}

static bool is_for(const struct ace *ace, const char *who)
{
	return ace->length == strlen(who) && memcmp(ace->who, who, ace->length) == 0;
}

bool nfs4_denies_search(const void *acl, size_t size)
{
	struct cursor cursor = {acl, size, 0};

	for (struct ace ace; next_ace(&cursor, &ace);)
		if (ace.type == NFS4_ACE_ACCESS_DENIED_ACE_TYPE && ace.rights & NFS4_ACE_EXECUTE)
			return true;
	return cursor.at != size;
}

static void append(byte_list *list, const void *bytes, size_t size)
{
	VEC_RESERVE(*list, size + WORD);
	memset(mempcpy(list->items + list->count, bytes, size), 0, WORD);
	list->count += roundup(size, WORD);
}

byte_list nfs4_heritage(const void *acl, size_t size)
{
	struct cursor cursor = {acl, acl ? size : 0, 0};
	byte_list heritage = {0};
	uint32_t count = 0;

	for (struct ace ace; next_ace(&cursor, &ace);) {
		uint32_t words[] = {htobe32(ace.type), htobe32(ace.flags & HANDED_ON), htobe32(ace.rights),
		                    htobe32(ace.length)};

		if (!(ace.flags & INHERITED_BY))
			continue;
		if (!count++)
			append(&heritage, &count, WORD);
		append(&heritage, words, sizeof(words));
		append(&heritage, ace.who, ace.length);
		memcpy(heritage.items, &(uint32_t){htobe32(count)}, WORD);
	}
	return heritage;
}

bool nfs4_propagates(const byte_list *heritage)
{
	struct cursor cursor = {heritage->items, heritage->count, 0};

	for (struct ace ace; next_ace(&cursor, &ace);)
		if (ace.flags & NFS4_ACE_NO_PROPAGATE_INHERIT_ACE)
			return false;
	return true;
}

/* The group's bits stand for every named user and group too. A class that no entry speaks of follows the umask. */
mode_t nfs4_inherited_mode(const byte_list *heritage, mode_t mode, mode_t umask)
{
	uint32_t kind = S_ISDIR(mode) ? NFS4_ACE_DIRECTORY_INHERIT_ACE : NFS4_ACE_FILE_INHERIT_ACE;
	struct cursor cursor = {heritage->items, heritage->count, 0};
	mode_t named = 0, allowed = 0;

	for (struct ace ace; next_ace(&cursor, &ace);) {
		mode_t bits = (ace.rights & NFS4_ACE_READ_DATA ? R_OK : 0) |
		              (ace.rights & NFS4_ACE_WRITE_DATA ? W_OK : 0) |
		              (ace.rights & NFS4_ACE_EXECUTE ? X_OK : 0);
		int shift = is_for(&ace, "OWNER@") ? 6 : is_for(&ace, "EVERYONE@") ? 0 : 3;

		if (!(ace.flags & kind) || ace.type != NFS4_ACE_ACCESS_ALLOWED_ACE_TYPE)
			continue;
		allowed |= bits << shift;
		if (shift != 3 || is_for(&ace, "GROUP@"))
			named |= 07 << shift;
	}
	return mode & (~0777 | (named & allowed) | (~named & ~umask));
}
