/* Calls on the share that cross with this node's own changes. */
#include "cache/inode/status.h"
#include "cache/remote/refresh.h"
#include "cache/vfs/file/file.h"
#include "cache/vfs/tree/tree.h"
#include "tests/unit/idle.h"
#include "tests/unit/suite.h"

#include <unistd.h>

static struct caller caller;
static uint64_t ino;
static bool had_link;
static int direct; /* the file on the share, as another node or passthrough reaches it */

static void set_up(void)
{
	struct entry_reply found;

	direct = openat(idle_share, "f", O_WRONLY | O_CREAT, 0644);
	caller.cred = cache_cred(idle_cache, getuid(), getgid(), NULL, 0);
	ck_assert_int_eq(tree_lookup(idle_cache, &caller, ROOT_INO, "f", &found), 0);
	ino = found.ino;
}

static void tear_down(void)
{
	close(direct);
}

static struct file open_file(int flags)
{
	struct opened opened;

	ck_assert_int_eq(file_open(idle_cache, &caller, ino, flags, &opened), 0);
	return (struct file){idle_cache, ino, opened.handle};
}

static off_t shown_size(void)
{
	struct entry_reply found;

	ck_assert_int_eq(tree_stat(idle_cache, &caller, ino, &found), 0);
	return found.status.st_size;
}

/* As the publisher does when it reports a link to the file. */
static int touch_during_stat(const struct share_call *call)
{
	if (call->op != SHARE_STAT)
		return 0;
	share_fault = NULL;
	return RUN(idle_cache, NULL, (note_touched(idle_cache, inode_get(idle_cache, ino)), 0));
}

START_TEST(overtaken_stat_shows_what_was_written_before_it)
{
	struct file file = open_file(O_RDWR);

	ck_assert_int_eq(file_write(file, "ours", 4, 0, 0), 4);
	share_fault = touch_during_stat;
	ck_assert_int_eq(shown_size(), 4);
	ck_assert(!share_fault);
	file_release(file);
}

START_TEST(overtaken_open_sees_another_nodes_edit)
{
	ck_assert_int_eq(write(direct, "theirs", 6), 6);
	share_fault = touch_during_stat;
	struct file file = open_file(O_RDONLY);

	ck_assert(!share_fault);
	ck_assert_int_eq(shown_size(), 6);
	file_release(file);
}

static int open_backing(void *context, int fd)
{
	return 1;
}

static void close_backing(void *context, int id)
{
}

START_TEST(late_answer_does_not_hide_a_write_that_was_passed_through)
{
	struct statx early;

	idle_cache->hooks = (struct cache_hooks){.open_backing = open_backing, .close_backing = close_backing};
	struct file file = open_file(O_WRONLY);
	int64_t when = cache_now(idle_cache);

	ck_assert_int_eq(live_find(idle_cache, ino)->backing, 1);
	ck_assert_int_eq(statx(idle_share, "f", 0, STATX_BASIC_STATS, &early), 0);
	ck_assert_int_eq(write(direct, "ours", 4), 4);
	file_release(file);
	RUN(idle_cache, NULL, (refresh_inode(idle_cache, inode_get(idle_cache, ino), &early, when), 0));
	ck_assert_int_eq(shown_size(), 4);
}

static int flush(int64_t timeout)
{
	struct status status;
	int r = cache_flush(idle_cache, &(struct flush){.folder = ROOT_INO, .uid = ALL_USERS}, timeout, &status);

	ck_assert_uint_eq(status.conflicts.count, 0);
	status_clear(&status);
	return r;
}

static bool is_on_share(const char *name)
{
	return faccessat(idle_share, name, F_OK, 0) == 0;
}

static int flush_after_truncating_or_before_reading(const struct share_call *call)
{
	static bool has_truncated;

	/* The cache's own threads use the share too. */
	if (gettid() != getpid())
		return 0;
	if (call->op != SHARE_READ && !has_truncated) {
		has_truncated = call->op == SHARE_TRUNCATE;
		return 0;
	}
	share_fault = NULL;
	flush(200 * MILLISECOND);
	had_link = is_on_share("link");
	return 0;
}

/* An NFS client would turn the name into a .nfs file, and a truncation would pass for another node's. */
START_TEST(removal_of_another_link_waits_for_an_open)
{
	struct entry_reply found;

	ck_assert_int_eq(cache_start(idle_cache, &(struct cache_hooks){0}), 0);
	ck_assert_int_eq(write(direct, "old", 3), 3);
	file_release(open_file(O_WRONLY));
	ck_assert_int_eq(tree_link(idle_cache, &caller, ino, ROOT_INO, "link", &found), 0);
	ck_assert_int_eq(flush(60 * SECOND), 0);
	ck_assert_int_eq(tree_remove(idle_cache, &caller, ROOT_INO, "link", false), 0);
	share_fault = flush_after_truncating_or_before_reading;
	file_release(open_file(_i ? O_RDONLY : O_WRONLY | O_TRUNC));
	ck_assert(had_link);
	ck_assert_int_eq(flush(60 * SECOND), 0);
	ck_assert(!is_on_share("link"));
}

START_TEST(truncating_a_removed_file_is_no_conflict)
{
	struct entry_reply found;

	ck_assert_int_eq(cache_start(idle_cache, &(struct cache_hooks){0}), 0);
	/* Too large to be copied aside. */
	ck_assert_int_eq(ftruncate(direct, idle_cache->config->large_file + 1), 0);
	struct file file = open_file(O_WRONLY);
	struct setting setting = {.set = SET_SIZE, .size = 5, .handle = file.handle};

	ck_assert_int_eq(tree_remove(idle_cache, &caller, ROOT_INO, "f", false), 0);
	ck_assert(is_on_share("f"));
	share_fault = flush_after_truncating_or_before_reading;
	ck_assert_int_eq(tree_set(idle_cache, &caller, ino, &setting, &found), 0);
	ck_assert(!share_fault);
	file_release(file);
	ck_assert_int_eq(flush(60 * SECOND), 0);
	ck_assert(!is_on_share("f"));
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("races");
	TCase *cases = tcase_create("races");

	tcase_add_checked_fixture(cases, idle_setup, idle_teardown);
	tcase_add_checked_fixture(cases, set_up, tear_down);
	tcase_add_test(cases, overtaken_stat_shows_what_was_written_before_it);
	tcase_add_test(cases, overtaken_open_sees_another_nodes_edit);
	tcase_add_test(cases, late_answer_does_not_hide_a_write_that_was_passed_through);
	tcase_add_loop_test(cases, removal_of_another_link_waits_for_an_open, 0, 2);
	tcase_add_test(cases, truncating_a_removed_file_is_no_conflict);
	suite_add_tcase(suite, cases);
	return suite;
}
