/* One run of changes, with a fault at each call on the share or the cache disk in turn. No mount is needed. */
#include "cache/inode/status.h"
#include "cache/publish/recover.h"
#include "cache/vfs/file/file.h"
#include "cache/vfs/tree/tree.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A call that fails must have changed nothing, so that it succeeds when it is made again. */
#define SURELY(call) ck_assert_msg((call) >= 0 || (fault_has_fired() && (call) >= 0), "%s", #call)
#define LARGE_SIZE (MIB + 1)

static const char *const old_folders[] = {"share", "share/doomed", "share/old"};
static const char *const old_files[] = {"share/doomed/a", "share/old/b", "share/replaced", "share/wandering"};
static const char expected[] = "new/755 new/arrived=share/wandering new/f=first,2 new/sub/755 new/sub/link=first,2 "
                               "new/to->f renamed/700 renamed/b=share/old/b renamed/late=third replaced=second ";

static struct config *config;
static struct cache *cache;
static struct caller caller;
static int share;

static void open_cache(void)
{
	auto_free char *path = xprintf("%s/share", scratch_path);
	auto_free char *message = NULL;
	int r = cache_open(config, path, share, -1, &cache, &message);

	if (r < 0) {
		ck_assert_msg(fault_has_fired(), "%s", message);
		free(message);
		message = NULL;
		ck_assert_msg(cache_open(config, path, share, -1, &cache, &message) >= 0, "%s", message);
	}
	ck_assert_int_eq(cache_start(cache, &(struct cache_hooks){0}), 0);
	gid_t groups[NGROUPS_MAX];
	int count = getgroups(NGROUPS_MAX, groups);

	SURELY((caller.cred = cache_cred(cache, getuid(), getgid(), groups, count)) ? 0 : -EIO);
}

static void set_up(const char *engine)
{
	auto_free char *dir = xprintf("cache.dir=%s/cache", scratch_path);
	auto_free char *file = xprintf("%s/config", scratch_path);
	auto_free char *message = NULL;
	FILE *out = fopen(file, "w");

	fprintf(out, "[cache]\nfailover_dir = %s/failover\n", scratch_path);
	fprintf(out, "[flush]\ndelay = 1h\nmax_delay = 1h\nengine = %s\n[path /]\nmode = back\n", engine);
	fclose(out);
	ck_assert_msg(config_load("/share", file, (char *[]){dir, NULL}, &config, &message) >= 0, "%s", message);
	umask(0);
	for (size_t i = 0; i < ARRAY_SIZE(old_folders); i++)
		ck_assert_int_eq(mkdirat(scratch, old_folders[i], 0755), 0);
	for (size_t i = 0; i < ARRAY_SIZE(old_files); i++) {
		auto_close int fd = openat(scratch, old_files[i], O_WRONLY | O_CREAT, 0644);

		ck_assert_int_gt(write(fd, old_files[i], strlen(old_files[i])), 0);
	}
	share = openat(scratch, "share", O_PATH | O_DIRECTORY);
}

static uint64_t find(uint64_t folder, const char *name)
{
	struct entry_reply found;

	SURELY(tree_lookup(cache, &caller, folder, name, &found));
	ck_assert_uint_ne(found.ino, 0);
	return found.ino;
}

static uint64_t make(struct create_args args, const char *content)
{
	struct opened opened;
	struct entry_reply found;

	args.opens = content;
	args.open_flags = O_WRONLY;
	SURELY(tree_make(cache, &caller, &args, &found, &opened));
	if (content) {
		struct file file = {cache, found.ino, opened.handle};

		SURELY(file_write(file, content, strlen(content), 0, 0));
		file_release(file);
	}
	return found.ino;
}

static void make_changes(void)
{
	uint64_t doomed = find(ROOT_INO, "doomed"), old = find(ROOT_INO, "old");
	uint64_t new = make((struct create_args){ROOT_INO, "new", .mode = S_IFDIR | 0755}, NULL);
	uint64_t sub = make((struct create_args){new, "sub", .mode = S_IFDIR | 0755}, NULL);
	uint64_t file = make((struct create_args){new, "f", .mode = S_IFREG | 0644}, "first");
	struct entry_reply found;

	SURELY(tree_link(cache, &caller, file, sub, "link", &found));
	make((struct create_args){new, "to", .mode = S_IFLNK | 0777, .target = "f"}, NULL);
	make((struct create_args){ROOT_INO, "temporary", .mode = S_IFREG | 0644}, "second");
	SURELY(tree_rename(cache, &caller, ROOT_INO, "temporary", ROOT_INO, "replaced", 0));
	SURELY(tree_rename(cache, &caller, ROOT_INO, "wandering", new, "arrived", 0));
	SURELY(tree_remove(cache, &caller, doomed, "a", false));
	SURELY(tree_remove(cache, &caller, ROOT_INO, "doomed", true));
	SURELY(tree_rename(cache, &caller, ROOT_INO, "old", ROOT_INO, "renamed", 0));
	make((struct create_args){old, "late", .mode = S_IFREG | 0644}, "third");
	SURELY(tree_set(cache, &caller, old, &(struct setting){.set = SET_MODE, .mode = 0700}, &found));
}

/* It is shipped apart from its batch. */
static void make_large_file(void)
{
	auto_free char *content = xcalloc(1, LARGE_SIZE + 1);

	memset(content, 'x', LARGE_SIZE);
	make((struct create_args){ROOT_INO, "large", .mode = S_IFREG | 0644}, content);
}

static void take_large_file(void)
{
	auto_free char *content = xcalloc(1, LARGE_SIZE + 2);
	auto_close int fd = openat(share, "large", O_RDONLY);

	ck_assert_int_eq(read(fd, content, LARGE_SIZE + 1), LARGE_SIZE);
	ck_assert_uint_eq(strspn(content, "x"), LARGE_SIZE);
	ck_assert_int_eq(unlinkat(share, "large", 0), 0);
}

static int flush(bool durable)
{
	struct flush request = {.folder = ROOT_INO, .uid = ALL_USERS, .durable = durable};
	struct status status;
	int r = cache_flush(cache, &request, 60 * SECOND, &status);

	ck_assert_msg(!status.conflicts.count, "%s", status.conflicts.count ? status.conflicts.items->path : "");
	status_clear(&status);
	return r;
}

static void describe_tree(FILE *out, const char *prefix)
{
	struct dirent **entries;
	int count = scandirat(share, *prefix ? prefix : ".", &entries, NULL, alphasort);

	for (int i = 0; i < count; free(entries[i++])) {
		auto_free char *path = xprintf("%s%s", prefix, entries[i]->d_name);
		auto_free char *below = xprintf("%s/", path);
		char text[100] = "";
		struct stat status;

		if (strcmp(entries[i]->d_name, ".") == 0 || strcmp(entries[i]->d_name, "..") == 0 ||
		    strcmp(path, config->state_dir) == 0)
			continue;
		ck_assert_int_eq(fstatat(share, path, &status, AT_SYMLINK_NOFOLLOW), 0);
		if (S_ISDIR(status.st_mode)) {
			fprintf(out, "%s%o ", below, status.st_mode & 07777);
			describe_tree(out, below);
		} else if (S_ISLNK(status.st_mode)) {
			ck_assert_int_gt(readlinkat(share, path, text, sizeof(text) - 1), 0);
			fprintf(out, "%s->%s ", path, text);
		} else {
			auto_close int fd = openat(share, path, O_RDONLY);

			ck_assert_int_ge(read(fd, text, sizeof(text) - 1), 0);
			fprintf(out, "%s=%s%s ", path, text, status.st_nlink > 1 ? ",2" : "");
		}
	}
	free(entries);
}

/* Returns whether the run was long enough to meet the fault. */
static bool end_run(unsigned number)
{
	auto_free char *pattern = xprintf("%s/share/%s/*/*.{batch,file,part}", scratch_path, config->state_dir);
	auto_free char *tree = NULL;
	glob_t batches;
	size_t size;
	FILE *out = open_memstream(&tree, &size);

	describe_tree(out, "");
	fclose(out);
	ck_assert_msg(strcmp(tree, expected) == 0, "after a fault at call %u the share has: %s", number, tree);
	ck_assert_msg(glob(pattern, GLOB_BRACE, NULL, &batches) == GLOB_NOMATCH, "a fault at call %u leaves %s", number,
	              batches.gl_pathv[0]);
	close(share);
	config_free(config);
	scratch_teardown();
	scratch_setup();
	return fault_has_fired();
}

static void flush_to_the_end(bool remounts)
{
	int r = flush(false);

	fault_arm(0);
	ck_assert_msg(r >= 0 || fault_has_fired(), "%s", strerror(-r));
	if (remounts) {
		cache_close(cache);
		open_cache();
	}
	ck_assert_int_eq(flush(false), 0);
	cache_close(cache);
}

static bool run_with_fault_at(unsigned number, const char *engine, bool remounts)
{
	fault_arm(0);
	set_up(engine);
	fault_arm(number);
	open_cache();
	make_changes();
	flush_to_the_end(remounts);
	return end_run(number);
}

static void queue_changes(void)
{
	fault_arm(0);
	set_up("auto");
	open_cache();
	make_changes();
	make_large_file();
}

static bool ship_with_fault_at(unsigned number)
{
	queue_changes();
	fault_arm(number);
	ck_assert(flush(true) >= 0 || fault_has_fired());
	flush_to_the_end(true);
	take_large_file();
	return end_run(number);
}

/* Publishing gets as far as the changes' one rmdir. */
static int stall(const struct share_call *call)
{
	return call->op == SHARE_UNLINK && call->flags & AT_REMOVEDIR && strcmp(call->name, "doomed") == 0 ? -EIO : 0;
}

/* It gets nowhere. */
static int stall_early(const struct share_call *call)
{
	return call->op == SHARE_SYMLINK ? -EIO : 0;
}

static int recover_share(void)
{
	auto_free char *report = NULL;
	size_t size;
	struct recovery recovery = {.root = share,
	                            .path = "share",
	                            .state_dir = config->state_dir,
	                            .engine = ENGINE_THREADS,
	                            .uid = ALL_USERS,
	                            .report = open_text(&report, &size)};
	int r = recover(&recovery);

	fclose(recovery.report);
	ck_assert_msg(!recovery.conflicts, "%s", report);
	return r;
}

static bool recover_with_fault_at(unsigned number, bool is_half_revealed, bool owner_returns)
{
	queue_changes();
	share_fault = is_half_revealed ? stall : stall_early;
	/* The changes make two batches. A flush ends at a refusal that comes before the second is cut. */
	if (flush(true) < 0)
		ck_assert_int_eq(flush(true), 0);
	ck_assert_int_eq(flush(false), -EREMOTEIO);
	cache_close(cache);
	share_fault = fault_on_share;
	fault_arm(number);
	ck_assert(recover_share() >= 0 || fault_has_fired());
	fault_arm(0);
	ck_assert_int_eq(recover_share(), 0);
	if (owner_returns) {
		open_cache();
		flush_to_the_end(false);
	}
	take_large_file();
	return end_run(number);
}

START_TEST(any_share_call_can_fail)
{
	unsigned number = 0;

	do
		share_fault = fault_on_share;
	while (run_with_fault_at(++number, _i & 1 ? "threads" : "auto", _i & 2));
	ck_assert_uint_gt(number, 1);
}

START_TEST(any_disk_call_can_fail)
{
	unsigned number = 0;

	do
		disk_fault = fault_on_disk;
	while (run_with_fault_at(++number, "auto", _i));
	ck_assert_uint_gt(number, 1);
}

START_TEST(any_call_can_fail_while_a_batch_is_shipped)
{
	unsigned number = 0;

	do {
		share_fault = _i ? fault_on_share : NULL;
		disk_fault = _i ? NULL : fault_on_disk;
	} while (ship_with_fault_at(++number));
	ck_assert_uint_gt(number, 1);
}

START_TEST(any_call_of_a_recovery_can_fail)
{
	unsigned number = 0;

	while (recover_with_fault_at(++number, _i, !_i))
		continue;
	ck_assert_uint_gt(number, 1);
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("faults");
	TCase *cases = tcase_create("faults");

	tcase_add_checked_fixture(cases, scratch_setup, scratch_teardown);
	tcase_add_loop_test(cases, any_share_call_can_fail, 0, 4);
	tcase_add_loop_test(cases, any_disk_call_can_fail, 0, 2);
	tcase_add_loop_test(cases, any_call_can_fail_while_a_batch_is_shipped, 0, 2);
	tcase_add_loop_test(cases, any_call_of_a_recovery_can_fail, 0, 2);
	suite_add_tcase(suite, cases);
	return suite;
}
