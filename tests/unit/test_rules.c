#include <string.h>

#include "cache/pattern.h"
#include "cache/rules.h"
#include "tests/unit/suite.h"

static struct rules *rules;

static void set_up(void)
{
	rules = rules_new();
}

static void tear_down(void)
{
	rules_free(rules);
}

static uint32_t add(const char *text)
{
	struct pattern *pattern;
	const char *cause = NULL;

	ck_assert_msg(pattern_compile(text, &pattern, &cause) == 0, "%s: %s", text, cause);
	return rules_add(rules, pattern);
}

/* Steps down from the top, as lookups do. A trailing slash makes the last name a folder. */
static struct verdict walk(const char *path)
{
	struct verdict verdict = rules_root(rules);

	for (const char *end = path; *end; end += *end == '/') {
		end = strchrnul(end, '/');

		auto_free char *prefix = xprintf("%.*s", (int)(end - path), path);

		verdict = rules_step(rules, verdict, &(struct subject){.path = prefix, .is_folder = *end == '/'});
	}
	return verdict;
}

static const struct {
	const char *pattern, *path;
	bool covered;
} matches[] = {
        {"tmp", "tmp", true},
        {"tmp", "a/b/tmp/c", true},
        {"tmp", "tmp2", false},
        {"tmp", "Tmp", false},
        {"/tmp", "tmp/a", true},
        {"/tmp", "a/tmp", false},
        {"a/b", "a/b", true},
        {"a/b", "x/a/b", false},
        {"a/b", "b", false},
        {"tmp/", "a/tmp/", true},
        {"tmp/", "a/tmp", false},
        {"tmp/", "tmp/file", true},
        {"*.o", "a/b.o", true},
        {"*.o", ".o", true},
        {"*.o", "b.obj", false},
        {"/a*c", "ab/c", false},
        {"a*b*c", "abxbcxc", true},
        {"a**b", "a/b", false},
        {"a**", "a", true},
        {"/*/tmp", "ana/tmp", true},
        {"/*/tmp", "a/b/tmp", false},
        {"a?c", "abc", true},
        {"a?c", "ac", false},
        {"caf?", "caf\u00e9", true},
        {"caf??", "caf\u00e9", false},
        {"caf?", "caf\xe9", true},
        {"a?/b", "a\xf0/b", true},
        {"run[0-9]", "run7", true},
        {"run[0-9]", "runx", false},
        {"[!a-c]", "d", true},
        {"[^a-c]", "b", false},
        {"[]a]", "]", true},
        {"[a-]", "-", true},
        {"[\\]]", "]", true},
        {"[\u00e8\u00e9]", "\u00e9", true},
        {"[[:digit:]_]x", "4x", true},
        {"[[:upper:]]", "a", false},
        {"**/a/b", "a/b", true},
        {"**/a/b", "a/a/x/a/b", true},
        {"**/a/b", "a/x/b", false},
        {"a/**/b", "a/b", true},
        {"a/**/b", "a/x/y/b", true},
        {"a/**/**/b", "a/b", true},
        {"a/**/b", "x/a/b", false},
        {"a/**", "a/", false},
        {"a/**", "a/x", true},
        {"a/**/", "a/x", false},
        {"a/**/", "a/x/", true},
        {"**", "a", true},
        {"\\*", "*", true},
        {"\\*", "a", false},
        {"\\!a", "!a", true},
        {"a\\\\", "a\\", true},
        {"\\[a]", "[a]", true},
        {"my data", "my data", true},
};

START_TEST(patterns_follow_gitignore)
{
	rules_set_mode(rules, add(matches[_i].pattern), MODE_LOCAL);
	ck_assert_msg((walk(matches[_i].path).mode == MODE_LOCAL) == matches[_i].covered, "%s against %s",
	              matches[_i].pattern, matches[_i].path);
}
END_TEST

static const char *const bad_patterns[] = {"", "!a", "a\\", "[a", "[]", "[a-", "[z-a]", "[[:word:]]", "a/../b"};

START_TEST(refuses_bad_patterns)
{
	struct pattern *pattern;
	const char *cause = NULL;

	ck_assert_int_eq(pattern_compile(bad_patterns[_i], &pattern, &cause), -EINVAL);
	ck_assert_ptr_nonnull(cause);
}
END_TEST

/* A matcher that retried every star would run into the test's timeout. */
START_TEST(many_stars_are_cheap)
{
	char stars[256] = "", depths[256] = "", name[256] = "", path[512] = "";
	char *stars_end = stars, *depths_end = depths, *path_end = path;

	for (int i = 0; i < 40; i++) {
		stars_end = stpcpy(stars_end, "*a");
		depths_end = stpcpy(depths_end, "**/a/");
	}
	stpcpy(stars_end, "b");
	stpcpy(depths_end, "b/a");
	memset(name, 'a', sizeof(name) - 1);
	for (int i = 0; i < 200; i++)
		path_end = stpcpy(path_end, "a/");
	rules_set_mode(rules, add(stars), MODE_LOCAL);
	rules_set_mode(rules, add(depths), MODE_LOCAL);
	ck_assert_int_eq(walk(name).mode, MODE_AUTO);
	ck_assert_int_eq(walk(path).mode, MODE_AUTO);
	stpcpy(path_end, "b/a");
	ck_assert_int_eq(walk(path).mode, MODE_LOCAL);
}
END_TEST

static const struct {
	const char *path, *mode;
} built_in[] = {
        {"ana/train.py", "auto"},
        {"run/checkpoint-500/model.bin", "through"},
        {"tmp-checkpoint-5/", "through"},
        {"my_ckpts/", "through"},
        {"my_checkpoint/", "auto"},
        {"checkpoint.py", "auto"},
        {"last.ckpt", "auto"},
        {"hub/.locks/a.lock", "through"},
        {".venv/lib/site-packages/six.py", "package"},
        {"dist-packages/", "package"},
        {"web/node_modules/a/", "package"},
        {"site-packages", "auto"},
        {".local/share/uv/python/cpython-3.12/", "package"},
        {"uv/python/", "package"},
        {"libuv/python/", "auto"},
        {"python/", "auto"},
        {"site-packages/torch/distributed/checkpoint/", "package"},
        {"checkpoints/site-packages/", "package"},
        {"site-packages/a/__pycache__/a.pyc", "cache"},
        {".triton/", "cache"},
        {"torchinductor_ana/", "cache"},
        {"ana/.cache/pip/http/", "cache"},
        {".cache/uv/builds/site-packages/", "cache"},
        {".conda/pkgs/", "cache"},
        {"src/pip/", "auto"},
        {"nix/pkgs/", "auto"},
        {".cache/huggingface/", "auto"},
};

START_TEST(built_in_rules)
{
	ck_assert_str_eq(mode_name(walk(built_in[_i].path).mode), built_in[_i].mode);
}
END_TEST

static enum mode folder_mode(const char *path, bool below_burst, unsigned markers)
{
	struct subject subject = {.path = path, .is_folder = true, .below_burst = below_burst, .markers = markers};

	return rules_step(rules, rules_root(rules), &subject).mode;
}

START_TEST(a_burst_keeps_its_checkpoint_folders)
{
	ck_assert_int_eq(folder_mode("clone/checkpoints", true, 0), MODE_AUTO);
	ck_assert_int_eq(folder_mode("clone/.locks", true, 0), MODE_THROUGH);
	ck_assert_int_eq(folder_mode("clone/node_modules", true, 0), MODE_PACKAGE);
}
END_TEST

START_TEST(markers_show_the_owner)
{
	ck_assert_int_eq(folder_mode("env", false, rules_marker("conda-meta", true)), MODE_PACKAGE);
	ck_assert_int_eq(folder_mode("store", false, rules_marker("archive-v12", true)), MODE_CACHE);
	ck_assert_int_eq(folder_mode("conda/pkgs", false, rules_marker("urls.txt", false)), MODE_CACHE);
	ck_assert_int_eq(folder_mode("crawl", false, rules_marker("urls.txt", false)), MODE_AUTO);
	ck_assert_uint_eq(rules_marker("conda-meta", false), 0);
	ck_assert_uint_eq(rules_marker("archive-v0", false), 0);
	ck_assert_uint_eq(rules_marker("archive-v", true), 0);
	ck_assert_uint_eq(rules_marker("archive-v2-old", true), 0);
	ck_assert_uint_eq(rules_marker("urls.txt", true), 0);
}
END_TEST

START_TEST(built_in_rules_outrank_the_default)
{
	rules_set_mode(rules, RANK_DEFAULT, MODE_LOCAL);
	ck_assert_int_eq(walk("a/b").mode, MODE_LOCAL);
	ck_assert_int_eq(walk("a/site-packages/b").mode, MODE_PACKAGE);
}
END_TEST

START_TEST(the_last_match_wins_at_any_depth)
{
	rules_set_mode(rules, add("/a/early"), MODE_BACK);
	rules_set_mode(rules, add("/a"), MODE_THROUGH);
	rules_set_mode(rules, add("/a/late"), MODE_AUTO);
	ck_assert_int_eq(walk("a/early/f").mode, MODE_THROUGH);
	ck_assert_int_eq(walk("a/late/f").mode, MODE_AUTO);
	ck_assert_int_eq(walk("a/site-packages/__pycache__/").mode, MODE_THROUGH);
}
END_TEST

START_TEST(mode_and_cache_data_are_ranked_apart)
{
	rules_set_mode(rules, add("/models/new"), MODE_BACK);
	rules_set_cache_data(rules, add("/models"), true);
	rules_set_cache_data(rules, add("*.tmp"), false);
	ck_assert(!walk("other").cache_data);
	ck_assert(walk("models/new/a").cache_data);
	ck_assert(!walk("models/new/a.tmp").cache_data);
	ck_assert_int_eq(walk("models/new/a.tmp").mode, MODE_BACK);
	ck_assert_int_eq(walk("models/ckpt/").mode, MODE_THROUGH);
}
END_TEST

Suite *test_suite(void)
{
	Suite *suite = suite_create("rules");
	TCase *tests = tcase_create("rules");

	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_loop_test(tests, patterns_follow_gitignore, 0, ARRAY_SIZE(matches));
	tcase_add_loop_test(tests, refuses_bad_patterns, 0, ARRAY_SIZE(bad_patterns));
	tcase_add_test(tests, many_stars_are_cheap);
	tcase_add_loop_test(tests, built_in_rules, 0, ARRAY_SIZE(built_in));
	tcase_add_test(tests, a_burst_keeps_its_checkpoint_folders);
	tcase_add_test(tests, markers_show_the_owner);
	tcase_add_test(tests, built_in_rules_outrank_the_default);
	tcase_add_test(tests, the_last_match_wins_at_any_depth);
	tcase_add_test(tests, mode_and_cache_data_are_ranked_apart);
	suite_add_tcase(suite, tests);
	return suite;
}
