/* The journal, the store and batch files, each cut short or damaged at every byte. */
#include "cache/batch/batch.h"
#include "cache/db/journal.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FIRST_FILE "0000000000000001"
#define RECORDS 4
#define FIRST_RECORD 32
#define RECORD_SIZE (JOURNAL_HEADER_SIZE + 8)

static int count_record(void *count, const void *record, size_t size, bool synced)
{
	uint64_t number;

	ck_assert_uint_eq(size, sizeof(number));
	memcpy(&number, record, size);
	ck_assert_uint_eq(number, (*(uint64_t *)count)++);
	return 0;
}

static struct journal write_journal(void)
{
	struct journal journal;

	ck_assert_int_eq(journal_create(scratch, 1, &journal), 0);
	for (uint64_t number = 0; number < RECORDS; number++)
		ck_assert_int_eq(journal_append(&journal, (uint64_t[]){0, 0, number}, RECORD_SIZE), 0);
	return journal;
}

static uint64_t replayed(uint64_t number)
{
	struct journal journal;
	uint64_t count = 0;

	ck_assert_int_eq(journal_open(scratch, number, &journal), 0);
	ck_assert_int_eq(journal_replay(&journal, 0, count_record, &count), 0);
	close(journal.fd);
	return count;
}

START_TEST(journal_ends_before_a_torn_record)
{
	struct journal journal = write_journal();

	for (uint64_t size = journal.end; size >= FIRST_RECORD; size--) {
		ck_assert_int_eq(ftruncate(journal.fd, size), 0);
		ck_assert_uint_eq(replayed(1), (size - FIRST_RECORD) / RECORD_SIZE);
	}
	close(journal.fd);
}

START_TEST(journal_ends_before_a_damaged_record)
{
	struct journal journal = write_journal();

	for (uint64_t at = FIRST_RECORD; at < journal.end; at++) {
		flip_bit(FIRST_FILE, at);
		ck_assert_uint_eq(replayed(1), (at - FIRST_RECORD) / RECORD_SIZE);
		flip_bit(FIRST_FILE, at);
	}
	close(journal.fd);
}

START_TEST(damage_to_a_synced_record_is_no_torn_end)
{
	struct journal journal = write_journal();

	ck_assert_int_eq(journal_sync(&journal), 0);
	close(journal.fd);
	flip_bit(FIRST_FILE, journal.end - 1);
	ck_assert_int_eq(journal_open(scratch, 1, &journal), 0);
	ck_assert_int_eq(journal_replay(&journal, 0, count_record, &(uint64_t){0}), -EBADMSG);
	close(journal.fd);
}

START_TEST(records_of_another_journal_do_not_count)
{
	close(write_journal().fd);
	ck_assert_int_eq(renameat(scratch, FIRST_FILE, scratch, "0000000000000002"), 0);
	ck_assert_uint_eq(replayed(2), 0);
}

START_TEST(newer_format_is_refused)
{
	struct journal journal = write_journal();

	close(journal.fd);
	flip_bit(FIRST_FILE, offsetof(struct label, version));
	ck_assert_int_eq(journal_open(scratch, 1, &journal), -EPROTONOSUPPORT);
}

START_TEST(store_never_returns_damaged_bytes)
{
	static const char text[] = "the only copy";
	extent_list extents = {0};
	char buffer[sizeof(text)];
	struct store *store;

	ck_assert_int_eq(store_open(scratch, &store), 0);
	ck_assert_int_eq(store_append(store, TIER_MAIN, text, sizeof(text), 0, &extents), 0);
	for (size_t at = 0; at < sizeof(text); at++) {
		flip_bit("store/" FIRST_FILE, sizeof(struct label) + at);
		ck_assert_int_eq(store_read(store, extents.items, buffer), -EBADMSG);
		flip_bit("store/" FIRST_FILE, sizeof(struct label) + at);
	}
	ck_assert_int_eq(store_read(store, extents.items, buffer), 0);
	ck_assert_str_eq(buffer, text);
	free(extents.items);
	store_close(store);
}

START_TEST(store_keeps_a_pinned_segment)
{
	extent_list extents = {0};
	segment_list segments = {0};
	struct store *store;
	char byte;

	ck_assert_int_eq(store_open(scratch, &store), 0);
	ck_assert_int_eq(store_append(store, TIER_MAIN, "x", 1, 0, &extents), 0);
	store_list(store, true, &segments);
	ck_assert_uint_eq(segments.count, 0);
	store_remove(store, 1);
	ck_assert_int_eq(store_read(store, extents.items, &byte), 0);
	store_unpin(store, extents.items, extents.count);
	store_remove(store, 1);
	ck_assert_uint_eq(store_used(store), 0);
	free(extents.items);
	store_close(store);
}

static void save_batch(const char *name)
{
	struct batch *batch = xcalloc(1, sizeof(*batch));
	auto_free struct cred *cred = cred_new(7, 8, (gid_t[]){9}, 1);
	struct step step = {.kind = STEP_PUT, .node = 1, .victim = NONE, .source = NONE, .victim_source = NONE};

	batch->id = 1;
	batch->uid = cred->uid;
	step.cred = batch_add_cred(batch, cred);
	step.name = batch_add_text(batch, name, strlen(name));
	VEC_PUSH(batch->nodes, (struct node){.folder = NONE, .mode = S_IFDIR});
	VEC_PUSH(batch->nodes, (struct node){.folder = NONE, .mode = S_IFREG, .flags = NODE_NEW});
	VEC_PUSH(batch->steps, step);
	ck_assert_int_eq(batch_save(batch, scratch), 0);
	batch_free(batch);
}

START_TEST(batch_loads_whole_or_not_at_all)
{
	struct batch *batch;
	struct stat status;

	save_batch("file");
	ck_assert_int_eq(fstatat(scratch, FIRST_FILE, &status, 0), 0);
	for (off_t at = 0; at < status.st_size; at++) {
		flip_bit(FIRST_FILE, at);
		ck_assert_int_lt(batch_load(scratch, 1, &batch), 0);
		flip_bit(FIRST_FILE, at);
	}
	ck_assert_int_eq(batch_load(scratch, 1, &batch), 0);
	ck_assert_str_eq(batch_text(batch, batch->steps.items[0].name), "file");
	ck_assert(batch->creds.items[0]->uid == 7 && cred_in_group(batch->creds.items[0], 9));
	batch_free(batch);
}

static const char *const escaping_names[] = {"", ".", "..", "a/b"};

START_TEST(batch_cannot_name_anything_outside_its_folder)
{
	struct batch *batch;

	save_batch(escaping_names[_i]);
	ck_assert_int_eq(batch_load(scratch, 1, &batch), -EBADMSG);
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("formats");
	TCase *cases = tcase_create("formats");

	tcase_add_checked_fixture(cases, scratch_setup, scratch_teardown);
	tcase_add_test(cases, journal_ends_before_a_torn_record);
	tcase_add_test(cases, journal_ends_before_a_damaged_record);
	tcase_add_test(cases, damage_to_a_synced_record_is_no_torn_end);
	tcase_add_test(cases, records_of_another_journal_do_not_count);
	tcase_add_test(cases, newer_format_is_refused);
	tcase_add_test(cases, store_never_returns_damaged_bytes);
	tcase_add_test(cases, store_keeps_a_pinned_segment);
	tcase_add_test(cases, batch_loads_whole_or_not_at_all);
	tcase_add_loop_test(cases, batch_cannot_name_anything_outside_its_folder, 0, ARRAY_SIZE(escaping_names));
	suite_add_tcase(suite, cases);
	return suite;
}
