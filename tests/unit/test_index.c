#include "cache/db/index.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

static struct store *store;
static struct index *rows;

static int open_index(void)
{
	ck_assert_int_eq(store_open(scratch, &store), 0);
	rows = NULL;
	return index_open(scratch_path, NULL, store, &rows);
}

static void close_index(void)
{
	index_close(rows);
	store_close(store);
}

/* As after a kill: closing writes nothing. */
static void reopen(void)
{
	close_index();
	ck_assert_int_eq(open_index(), 0);
}

static void put(uint64_t key)
{
	index_put(rows, KEY(INODE, .a = key), &key, sizeof(key));
}

/* A bit for each row. */
static unsigned keys(void)
{
	unsigned found = 0;
	struct scan scan;

	SCAN_FOREACH (scan, rows, KEY(INODE), true)
		found |= 1U << scan.key.a;
	return found;
}

START_TEST(exactly_what_was_committed_survives)
{
	ck_assert_int_eq(open_index(), 0);
	put(0);
	put(1);
	ck_assert_int_eq(index_commit(rows), 0);
	ck_assert_int_eq(index_checkpoint(rows), 0);
	put(2);
	index_delete(rows, KEY(INODE, .a = 0));
	ck_assert_int_eq(index_commit(rows), 0);
	put(3);
	reopen();
	ck_assert_uint_eq(keys(), 06);
	close_index();
}

START_TEST(failed_commit_is_undone)
{
	ck_assert_int_eq(open_index(), 0);
	put(0);
	ck_assert_int_eq(index_commit(rows), 0);
	put(1);
	disk_fault = fault_on_disk;
	fault_arm(1);
	ck_assert_int_eq(index_commit(rows), -EIO);
	ck_assert_uint_eq(keys(), 01);
	put(2);
	ck_assert_int_eq(index_commit(rows), 0);
	reopen();
	ck_assert_uint_eq(keys(), 05);
	close_index();
}

START_TEST(replay_stops_at_content_that_missed_the_disk)
{
	extent_list extents = {0};

	ck_assert_int_eq(open_index(), 0);
	put(0);
	ck_assert_int_eq(index_commit(rows), 0);
	ck_assert_int_eq(store_append(store, TIER_MAIN, "x", 1, 0, &extents), 0);
	index_require(rows, &extents.items->piece);
	put(1);
	ck_assert_int_eq(index_commit(rows), 0);
	put(2);
	ck_assert_int_eq(index_commit(rows), 0);
	flip_bit("store/0000000000000001", extents.items->piece.offset);
	reopen();
	ck_assert_uint_eq(keys(), 01);
	free(extents.items);
	close_index();
}

START_TEST(newer_format_is_refused)
{
	ck_assert_int_eq(open_index(), 0);
	index_put(rows, KEY(META, .name = "format"), &(uint32_t){UINT32_MAX}, sizeof(uint32_t));
	ck_assert_int_eq(index_commit(rows), 0);
	ck_assert_int_eq(index_checkpoint(rows), 0);
	close_index();
	ck_assert_int_eq(open_index(), -EPROTONOSUPPORT);
	close_index();
}

static int finish_checkpoint(void)
{
	int r = index_write_frozen(rows, true);

	level_free(index_thaw(rows, r));
	return r;
}

/* Each bit of `_i` chooses one way in which the checkpoint goes. */
START_TEST(changes_beside_a_checkpoint_hide_the_older_levels)
{
	bool fails = _i & 1, is_cut_short = _i & 2;

	ck_assert_int_eq(open_index(), 0);
	put(0);
	put(1);
	put(2);
	ck_assert_int_eq(index_commit(rows), 0);
	ck_assert_int_eq(index_checkpoint(rows), 0);
	index_delete(rows, KEY(INODE, .a = 0));
	put(3);
	put(4);
	ck_assert_int_eq(index_commit(rows), 0);
	index_freeze(rows);
	index_delete(rows, KEY(INODE, .a = 1));
	index_delete(rows, KEY(INODE, .a = 3));
	put(5);
	ck_assert_int_eq(index_commit(rows), 0);
	ck_assert_uint_eq(keys(), 064);
	disk_fault = fault_on_disk;
	fault_arm(fails);
	ck_assert_int_eq(is_cut_short ? index_write_frozen(rows, true) : finish_checkpoint(), fails ? -EIO : 0);
	ck_assert_uint_eq(keys(), 064);
	ck_assert_uint_eq(index_row_count(rows, TABLE_INODE), 3);
	reopen();
	ck_assert_uint_eq(keys(), 064);
	close_index();
}

START_TEST(checkpoint_frees_the_journal)
{
	auto_free char *value = xcalloc(1, MIB);
	struct journal journal;
	struct stat status;

	ck_assert_int_eq(open_index(), 0);
	index_put(rows, KEY(INODE, .a = 0), value, MIB);
	ck_assert_int_eq(index_commit(rows), 0);
	index_freeze(rows);
	put(1);
	ck_assert_int_eq(index_commit(rows), 0);
	ck_assert_int_eq(finish_checkpoint(), 0);
	auto_close int fd = index_journal(rows, &journal);

	ck_assert_int_eq(fstat(fd, &status), 0);
	ck_assert_int_lt(status.st_blocks * 512, MIB / 4);
	reopen();
	ck_assert_uint_eq(keys(), 03);
	close_index();
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("index");
	TCase *cases = tcase_create("index");

	tcase_add_checked_fixture(cases, scratch_setup, scratch_teardown);
	tcase_add_test(cases, exactly_what_was_committed_survives);
	tcase_add_test(cases, failed_commit_is_undone);
	tcase_add_test(cases, replay_stops_at_content_that_missed_the_disk);
	tcase_add_test(cases, newer_format_is_refused);
	tcase_add_loop_test(cases, changes_beside_a_checkpoint_hide_the_older_levels, 0, 4);
	tcase_add_test(cases, checkpoint_frees_the_journal);
	suite_add_tcase(suite, cases);
	return suite;
}
