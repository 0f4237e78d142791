#include <endian.h>
#include <linux/nfs4.h>
#include <string.h>
#include <sys/stat.h>

#include "cache/share/nfs4.h"
#include "tests/unit/suite.h"

#define ALLOW NFS4_ACE_ACCESS_ALLOWED_ACE_TYPE
#define DENY NFS4_ACE_ACCESS_DENIED_ACE_TYPE
#define INHERIT (NFS4_ACE_FILE_INHERIT_ACE | NFS4_ACE_DIRECTORY_INHERIT_ACE)
#define ALL (NFS4_ACE_READ_DATA | NFS4_ACE_WRITE_DATA | NFS4_ACE_EXECUTE)

struct acl {
	uint32_t words[64];
	size_t size;
};

static void add(struct acl *acl, uint32_t type, uint32_t flags, uint32_t rights, const char *who)
{
	uint32_t head[] = {htobe32(type), htobe32(flags), htobe32(rights), htobe32(strlen(who))};

	acl->size = MAX(acl->size, sizeof(uint32_t));
	acl->words[0] = htobe32(be32toh(acl->words[0]) + 1);
	mempcpy(mempcpy((char *)acl->words + acl->size, head, sizeof(head)), who, strlen(who));
	acl->size += sizeof(head) + roundup(strlen(who), sizeof(uint32_t));
}

static struct acl for_owner_and_one_more(uint32_t flags)
{
	struct acl acl = {0};

	add(&acl, ALLOW, 0, ALL, "EVERYONE@");
	add(&acl, ALLOW, flags, ALL, "OWNER@");
	add(&acl, ALLOW, flags, ALL, "4202");
	add(&acl, ALLOW, flags, 0, "GROUP@");
	add(&acl, ALLOW, flags, 0, "EVERYONE@");
	return acl;
}

START_TEST(inherited_entries_take_the_place_of_the_umask)
{
	struct acl acl = for_owner_and_one_more(INHERIT);
	byte_list heritage = nfs4_heritage(acl.words, acl.size);

	ck_assert_uint_eq(nfs4_inherited_mode(&heritage, S_IFREG | 0666, 022), S_IFREG | 0660);
	ck_assert_uint_eq(nfs4_inherited_mode(&heritage, S_IFDIR | 0750, 077), S_IFDIR | 0750);
	ck_assert(nfs4_propagates(&heritage));
	free(heritage.items);
}

START_TEST(entries_for_folders_alone_leave_files_to_the_umask)
{
	struct acl acl = for_owner_and_one_more(NFS4_ACE_DIRECTORY_INHERIT_ACE | NFS4_ACE_NO_PROPAGATE_INHERIT_ACE);
	byte_list heritage = nfs4_heritage(acl.words, acl.size);

	ck_assert_uint_eq(nfs4_inherited_mode(&heritage, S_IFREG | 0666, 022), S_IFREG | 0644);
	ck_assert(!nfs4_propagates(&heritage));
	free(heritage.items);
}

START_TEST(a_subfolder_hands_on_the_same_bytes)
{
	struct acl above = for_owner_and_one_more(INHERIT | NFS4_ACE_INHERIT_ONLY_ACE);
	struct acl below = for_owner_and_one_more(INHERIT | NFS4_ACE_INHERITED_ACE), plain = for_owner_and_one_more(0);
	byte_list first = nfs4_heritage(above.words, above.size), second = nfs4_heritage(below.words, below.size);

	ck_assert_uint_eq(first.count, second.count);
	ck_assert_mem_eq(first.items, second.items, first.count);
	ck_assert_uint_eq(nfs4_heritage(plain.words, plain.size).count, 0);
	free(first.items);
	free(second.items);
}

START_TEST(a_denial_or_a_cut_closes_a_folder)
{
	struct acl acl = for_owner_and_one_more(0);

	add(&acl, DENY, 0, NFS4_ACE_WRITE_DATA, "4203");
	ck_assert(!nfs4_denies_search(acl.words, acl.size));
	ck_assert(nfs4_denies_search(acl.words, acl.size - 1));
	add(&acl, DENY, 0, NFS4_ACE_EXECUTE, "4203");
	ck_assert(nfs4_denies_search(acl.words, acl.size));
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("acls");
	TCase *cases = tcase_create("acls");

	tcase_add_test(cases, inherited_entries_take_the_place_of_the_umask);
	tcase_add_test(cases, entries_for_folders_alone_leave_files_to_the_umask);
	tcase_add_test(cases, a_subfolder_hands_on_the_same_bytes);
	tcase_add_test(cases, a_denial_or_a_cut_closes_a_folder);
	suite_add_tcase(suite, cases);
	return suite;
}
