#include <string.h>

#include "cache/config/builtin.h"
#include "cache/config/pattern.h"
#include "cache/config/rules.h"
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
static struct policy walk(const char *path)
{
	struct policy policy = rules_root(rules);

	for (const char *end = path; *end; end += *end == '/') {
		end = strchrnul(end, '/');

		auto_free char *prefix = xprintf("%.*s", (int)(end - path), path);

		policy = rules_step(rules, policy, &(struct subject){.path = prefix, .is_folder = *end == '/'});
	}
	return policy;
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
        {"caf???", "caf\u00e9", false},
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
        {"run/checkpoint-500/model.bin", "auto"},
        {".venv/lib/site-packages/six.py", "package"},
        {"dist-packages/", "package"},
        {"web/node_modules/a/", "package"},
        {"site-packages", "auto"},
        {".local/share/uv/python/cpython-3.12/", "package"},
        {"src/uv/python/", "auto"},
        {"libuv/python/", "auto"},
        {"python/", "auto"},
        {"site-packages/torch/distributed/checkpoint/", "package"},
        {"checkpoints/site-packages/", "package"},
        {"site-packages/a/__pycache__/a.pyc", "cache"},
        {"a/__pycache__/a.pyc.140", "cache"},
        {"a/__pycache__/results.csv", "auto"},
        {"a/__pycache__/a.pyc.bak", "auto"},
        {"a/b.pyc", "auto"},
        {"site-packages/__pycache__/f.nbi", "package"},
        {"site-packages/.lock", "auto"},
        {".triton/", "auto"},
        {"torchinductor_ana/", "auto"},
        {"ana/.cache/pip/http/", "cache"},
        {"ana/.cache/pip/notes/", "auto"},
        {".npm/_cacache/content-v2/node_modules/", "cache"},
        {".mypy_cache/3.11/a.json", "cache"},
        {".mypy_cache/mine/", "auto"},
        {".ruff_cache/0.6.9/1", "cache"},
        {".cache/rattler/cache/pkgs/zlib-1.3-h0/", "cache"},
        {"project/archive-v2/", "auto"},
        {".conda/pkgs/zlib-1.3-h0/", "auto"},
        {"src/pip/", "auto"},
        {"nix/pkgs/", "auto"},
        {".cache/huggingface/", "auto"},
};

START_TEST(built_in_rules)
{
	ck_assert_str_eq(mode_name(walk(built_in[_i].path).mode), built_in[_i].mode);
}
END_TEST

#define UV (MARKER_CACHEDIR_TAG | MARKER_UV_SDISTS)
#define TOP 2

/* Judges a path of folders, the first of which has `markers`. Each folder's id is its depth, plus one. */
static struct policy walk_marked(const char *path, unsigned markers)
{
	struct policy policy = rules_root(rules);

	for (const char *end = path; *end; end += *end == '/', markers = 0) {
		end += strcspn(end, "/");
		auto_free char *part = xprintf("%.*s", (int)(end - path), path);

		policy = rules_step(rules, policy, &(struct subject){part, true, policy.id + 1, markers});
	}
	return policy;
}

static const struct {
	const char *path, *mode;
	uint64_t tree;
	unsigned markers;
	bool installers_only;
} marked[] = {
        {"venv", "auto", TOP, MARKER_PYVENV, false},
        {"venv/bin", "package", TOP, MARKER_PYVENV, true},
        {"venv/lib/python3/site-packages/a/node_modules", "package", TOP, MARKER_PYVENV, false},
        {"venv/results", "auto", 0, MARKER_PYVENV, false},
        {"venv/src/node_modules", "package", TOP + 2, MARKER_PYVENV, false},
        {"conda/conda-meta", "package", TOP, MARKER_CONDA_META, true},
        {"conda/envs", "auto", 0, MARKER_CONDA_META, false},
        {"conda/pkgs", "auto", 0, MARKER_CONDA_META, false},
        {"project/bin", "auto", 0, 0, false},
        {"leased/data", "auto", TOP, MARKER_LEASE, false},
        {"store/archive-v12/x/site-packages", "cache", 0, UV, false},
        {"store/.tmpAb3dEf", "cache", 0, UV, false},
        {"store/environments-v2", "auto", 0, UV, false},
        {"store/archive-v2-old", "auto", 0, UV, false},
        {"store", "auto", 0, UV, false},
        {"target/archive-v2", "auto", 0, MARKER_CACHEDIR_TAG, false},
        {"pkgs/zlib-1.3-h0", "cache", 0, MARKER_CONDA_URLS, false},
        {"pkgs/mine", "auto", 0, MARKER_CONDA_URLS, false},
        {"crawl/zlib-1.3-h0", "auto", 0, MARKER_CONDA_URLS, false},
};

START_TEST(markers_show_the_owner)
{
	struct policy policy = walk_marked(marked[_i].path, marked[_i].markers);

	ck_assert_str_eq(mode_name(policy.mode), marked[_i].mode);
	ck_assert_uint_eq(policy.tree, marked[_i].tree);
	ck_assert_int_eq(policy.installers_only, marked[_i].installers_only);
}
END_TEST

/* A node that absorbs nothing must still wait for other nodes' leases. */
START_TEST(through_means_it_and_still_knows_trees)
{
	if (_i)
		rules_forbid_absorbing(rules);
	else
		rules_set_mode(rules, RANK_DEFAULT, MODE_THROUGH);
	struct policy policy = walk_marked(marked[1].path, marked[1].markers);

	ck_assert(policy.mode == MODE_THROUGH && policy.tree == TOP && !policy.installers_only);
	ck_assert_int_eq(walk("site-packages/a").mode, MODE_THROUGH);
	ck_assert_int_eq(walk("a/__pycache__/a.pyc").mode, MODE_THROUGH);
	ck_assert_int_eq(walk_marked("store/archive-v0", UV).mode, MODE_THROUGH);
}
END_TEST

static const struct {
	const char *line;
	bool is_installer;
} commands[] = {
        {"/usr/bin/uv sync", true},
        {"/v/bin/python3.11 /v/bin/pip3.11 install a", true},
        {"python -I -W ignore -m pip install a", true},
        {"python -Im pip", true},
        {"python -mpip", true},
        {"/c/bin/python /c/bin/conda create", true},
        {"micromamba create", true},
        {"python train.py pip", false},
        {"python -m pipeline", false},
        {"python -c pip", false},
        {"python -W", false},
        {"python", false},
        {"uvicorn app", false},
        {"cp pip /v/bin", false},
        {"", false},
};

START_TEST(installers_are_known_by_their_command_line)
{
	char arguments[128] = "";
	size_t size = stpcpy(arguments, commands[_i].line) - arguments;

	for (char *rest = arguments; strsep(&rest, " ");)
		continue;
	ck_assert_int_eq(builtin_is_installer(arguments, size + !!size), commands[_i].is_installer);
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
	ck_assert_int_eq(walk("models/site-packages/").mode, MODE_PACKAGE);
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
	tcase_add_loop_test(tests, markers_show_the_owner, 0, ARRAY_SIZE(marked));
	tcase_add_loop_test(tests, through_means_it_and_still_knows_trees, 0, 2);
	tcase_add_loop_test(tests, installers_are_known_by_their_command_line, 0, ARRAY_SIZE(commands));
	tcase_add_test(tests, built_in_rules_outrank_the_default);
	tcase_add_test(tests, the_last_match_wins_at_any_depth);
	tcase_add_test(tests, mode_and_cache_data_are_ranked_apart);
	suite_add_tcase(suite, tests);
	return suite;
}
