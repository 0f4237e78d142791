#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cache/config/config.h"
#include "tests/unit/suite.h"

#define OPTIONS(...) ((char *[]){__VA_ARGS__, NULL})
#define assert_holds(text, part) ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

static char *file, *message;
static struct config *config;

static void set_up(void)
{
	file = xstrdup(P_tmpdir "/soakfs-config-XXXXXX");

	auto_close int fd = mkstemp(file);

	ck_assert_int_ge(fd, 0);
}

static void forget(void)
{
	config_free(config);
	free(message);
	config = NULL;
	message = NULL;
}

static void tear_down(void)
{
	forget();
	unlink(file);
	free(file);
}

static int load_bytes(const char *bytes, size_t length, char *const *options)
{
	FILE *stream = fopen(file, "we");

	ck_assert_ptr_nonnull(stream);
	ck_assert_uint_eq(fwrite(bytes, 1, length, stream), length);
	ck_assert_int_eq(fclose(stream), 0);
	forget();
	return config_load("/mnt/vast", file, options, &config, &message);
}

static void load(const char *text, char *const *options)
{
	ck_assert_msg(load_bytes(text, strlen(text), options) == 0, "%s", message);
}

static struct policy policy_of(const char *folder)
{
	return rules_step(config->rules, rules_root(config->rules),
	                  &(struct subject){.path = folder, .is_folder = true});
}

START_TEST(defaults)
{
	load("", NULL);
	ck_assert_str_eq(config->cache_dir, "/var/lib/soakfs/mnt-vast");
	ck_assert_uint_eq(config->cache_size, 0);
	ck_assert_uint_eq(config->memory, 512 * MIB);
	ck_assert_int_eq(config->ttl, SECOND);
	ck_assert_int_eq(config->package_ttl, 60 * SECOND);
	ck_assert_int_eq(config->delay, SECOND);
	ck_assert_int_eq(config->max_delay, 30 * SECOND);
	ck_assert_uint_eq(config->large_file, 64 * MIB);
	ck_assert_uint_eq(config->iops, 0);
	ck_assert_int_eq(config->engine, ENGINE_AUTO);
	ck_assert_int_eq(rules_root(config->rules).mode, MODE_AUTO);
	ck_assert(!rules_root(config->rules).cache_data);
}
END_TEST

static const char *default_name(const char *mount_path)
{
	forget();
	ck_assert_int_eq(config_load(mount_path, file, NULL, &config, &message), 0);
	return config->cache_dir + strlen("/var/lib/soakfs/");
}

START_TEST(each_mount_has_its_own_default_dir)
{
	auto_free char *deep = xprintf("/%0200d/%0200d", 0, 0);
	auto_free char *split = xprintf("%0200d-%051d%%/%0149d", 0, 0, 0);

	ck_assert_str_eq(default_name("/mnt//vast/"), "mnt-vast");
	ck_assert_str_eq(default_name("/mnt-vast"), "mnt%2dvast");
	ck_assert_str_eq(default_name("/mnt%2dvast"), "mnt%252dvast");
	ck_assert_str_eq(default_name("/.my share"), "%2emy%20share");
	ck_assert_str_eq(default_name("/"), "-");
	ck_assert_str_eq(default_name(deep), split);
}
END_TEST

START_TEST(every_key)
{
	load("[cache]\ndir = /nvme/c\nsize = 10 GiB\nmemory = 1.5GB\nttl = 500ms\npackage_ttl = 2 min\n"
	     "[flush]\ndelay = 3\nmax_delay = 1h\nlarge_file = 8M\niops = 400\nengine = io_uring\n"
	     "[path /models]\nmode = back\ncache_data = on\n[path /]\nmode = through\n",
	     NULL);
	ck_assert_str_eq(config->cache_dir, "/nvme/c");
	ck_assert_uint_eq(config->cache_size, 10 * GIB);
	ck_assert_uint_eq(config->memory, 1536 * MIB);
	ck_assert_int_eq(config->ttl, 500 * MILLISECOND);
	ck_assert_int_eq(config->package_ttl, 120 * SECOND);
	ck_assert_int_eq(config->delay, 3 * SECOND);
	ck_assert_int_eq(config->max_delay, 3600 * SECOND);
	ck_assert_uint_eq(config->large_file, 8 * MIB);
	ck_assert_uint_eq(config->iops, 400);
	ck_assert_int_eq(config->engine, ENGINE_IO_URING);
	ck_assert_int_eq(policy_of("other").mode, MODE_THROUGH);
	ck_assert_int_eq(policy_of("models").mode, MODE_BACK);
	ck_assert(policy_of("models").cache_data);
}
END_TEST

static const char *const spellings[] = {
        "[cache]\ndir=/a b#c",
        "\ufeff[cache]\r\ndir = /a b#c\r\n",
        "[cache]\rdir = /a b#c\r",
        "\t[ CACHE ]\n\n  \tDir\t=\t/a b#c//  \n",
        "; caf\xe9\n[cache]# [x]\n#dir = /x\ndir = /a b#c ; it's \"here\"\n",
        "[cache]\ndir = \"/a b#c\"# comment\n",
        "[cache]\n'dir' = '/a b#c/'\n",
        "[cache]\ndir\u00a0=\u00a0\u201c/a b#c\u201d\u00a0\n",
        "[cache]\n[flush]\n[cache]\ndir: /a b#c\n",
};

START_TEST(as_people_type_it)
{
	load(spellings[_i], NULL);
	ck_assert_str_eq(config->cache_dir, "/a b#c");
}
END_TEST

static const struct {
	const char *header, *inside, *outside;
} headers[] = {
        {"[PATH /Scratch/]", "Scratch", "scratch"},
        {"[path /mnt/vast/scratch]", "scratch", "a/scratch"},
        {"[path //mnt/vast//scratch/.]", "scratch", "a/scratch"},
        {"[path /mnt/vast2]", "mnt/vast2", "2"},
        {"[path ./scratch]", "scratch", "a/scratch"},
        {"[path scratch/]", "a/scratch", "a"},
        {"[ path  /mes donn\u00e9es ] ; x", "mes donn\u00e9es", "mes"},
        {"[path \"/a] #b \"]", "a] #b ", "a"},
        {"[path /run[0-9]] # see [cache]", "run1", "run"},
};

START_TEST(rule_headers)
{
	auto_free char *text = xprintf("%s\nMode = LOCAL\n", headers[_i].header);

	load(text, NULL);
	ck_assert_int_eq(policy_of(headers[_i].inside).mode, MODE_LOCAL);
	ck_assert_int_eq(policy_of(headers[_i].outside).mode, MODE_AUTO);
}
END_TEST

START_TEST(the_mount_path_is_the_default_rule)
{
	load("[path /mnt/vast/]\nmode = back\ncache-data = True\n", NULL);
	ck_assert_int_eq(rules_root(config->rules).mode, MODE_BACK);
	ck_assert(rules_root(config->rules).cache_data);
}
END_TEST

START_TEST(long_lines_are_kept_whole)
{
	auto_free char *path = xprintf("%0250d/%0250d", 1, 2);
	auto_free char *text = xprintf("#%0100000d\n[path /%s]\nmode =%100000s\n", 0, path, "local");

	load(text, NULL);
	ck_assert_int_eq(policy_of(path).mode, MODE_LOCAL);
	path[strlen(path) - 1] = '\0';
	ck_assert_int_eq(policy_of(path).mode, MODE_AUTO);
}
END_TEST

static const struct {
	const char *text;
	unsigned line;
	const char *advice;
} mistakes[] = {
        {"[cahce]", 1, "unknown section \"cahce\"; did you mean \"cache\"?"},
        {"[cache]\r\n\r\nszie = 1G", 3, "unknown key \"szie\"; did you mean \"size\"?"},
        {"[cache]\nmem = 1G", 2, "did you mean \"memory\"?"},
        {"[path a]\nmode = writeback", 2, "did you mean \"back\"?"},
        {"[path a]\ncache_data = ture", 2, "did you mean \"true\"?"},
        {"[flush]\nengine = uring", 2, "did you mean \"io_uring\"?"},
        {"[cache]\ndelay = 1", 2, "in a [flush] section"},
        {"mode = back", 1, "in a [path PATTERN] section"},
        {"[cache]\nttl = 1\n[flush]\n[cache]\nTTL = 1", 5, "repeated: line 2"},
        {"[path /a]\nmode = back\n[path /mnt/vast/a]\nmode = local", 4, "repeated: line 2"},
        {"[cache]\nsize = 1,5G", 2, "size \"1,5G\" is not valid"},
        {"[cache]\nsize = 200", 2, "(200 B) is too small; give at least 16 MiB"},
        {"[cache]\nmemory = 63M", 2, "at least 64 MiB"},
        {"[cache]\nsize = 99999P", 2, "too large"},
        {"[cache]\nttl = -1s", 2, "not valid"},
        {"[cache]\nttl = # none", 2, "no value"},
        {"[cache]\ndir = cache", 2, "not an absolute path"},
        {"[flush]\nclients = 0", 2, "from 1 to 32"},
        {"[flush]\nclients = 33", 2, "too large"},
        {"[flush]\niops = -1", 2, "whole number"},
        {"[flush]\niops = 1,000", 2, "whole number"},
        {"[cache]\ndir = \"/a", 2, "quote is not closed"},
        {"[cache]\ndir = \"/a\" b", 2, "after the closing quote"},
        {"[cache]\nsize 1G", 2, "KEY = VALUE"},
        {"[cache", 1, "must end with"},
        {"[cache /a]", 1, "write [cache]"},
        {"[path]", 1, "needs a pattern"},
        {"[path !a]", 1, "\"!\" patterns are not supported"},
        {"[path ~/a]", 1, "not expanded"},
        {"[path /caf\xe9]", 1, "not UTF-8"},
        {"[path /a\033]", 1, "control character"},
        {"[share]\nstate_dir = ../x", 2, "not a folder inside the share"},
        {"[Metrics]\nlisten = node7:9477", 2, "an IP address and a port"},
        {"[path /a*]\nmode = Bypass", 2, "one literal folder"},
        {"[path a]\nmode = bypass", 2, "one literal folder"},
        {"[path /]\nmode = bypass", 2, "whole mount"},
};

START_TEST(mistakes_are_explained)
{
	auto_free char *place = xprintf("%s:%u: ", file, mistakes[_i].line);

	ck_assert_int_eq(load_bytes(mistakes[_i].text, strlen(mistakes[_i].text), NULL), -EINVAL);
	ck_assert_ptr_null(config);
	assert_holds(message, place);
	assert_holds(message, mistakes[_i].advice);
}
END_TEST

START_TEST(unusable_files)
{
	auto_free char *lines = xcalloc(MIB + 1, 1);

	memset(lines, '\n', MIB + 1);
	ck_assert_int_eq(load_bytes(lines, MIB, NULL), 0);
	ck_assert_int_eq(load_bytes(lines, MIB + 1, NULL), -EFBIG);
	assert_holds(message, "1 MiB");
	ck_assert_int_eq(load_bytes("\xff\xfe#\0\n\0", 6, NULL), -EINVAL);
	assert_holds(message, "UTF-16");
	forget();
	ck_assert_int_eq(unlink(file), 0);
	ck_assert_int_eq(config_load("/mnt/vast", file, NULL, &config, &message), -ENOENT);
	assert_holds(message, file);
}
END_TEST

START_TEST(options_override_the_file)
{
	load("[cache]\nsize = 1G\nttl = 5\n[path /]\nmode = through\n[path /a]\nmode = local\n",
	     OPTIONS("Cache.Size=2G", "max-delay=1", "max_delay=2", "mode=back", "dir='/a.b=c #d'"));
	ck_assert_uint_eq(config->cache_size, 2 * GIB);
	ck_assert_int_eq(config->ttl, 5 * SECOND);
	ck_assert_int_eq(config->max_delay, 2 * SECOND);
	ck_assert_str_eq(config->cache_dir, "/a.b=c #d");
	ck_assert_int_eq(policy_of("b").mode, MODE_BACK);
	ck_assert_int_eq(policy_of("a").mode, MODE_LOCAL);
}
END_TEST

static const struct {
	char *option;
	const char *advice;
} bad_options[] = {
        {"size", "KEY=VALUE"},
        {"size=", "no value"},
        {"dealy=1", "did you mean \"delay\"?"},
        {"flsh.delay=1", "did you mean \"flush\"?"},
        {"cache.delay=1", "[flush]"},
        {"passthrough=maybe", "yes, no"},
        {"metrics.listen=x", "an IP address and a port"},
};

START_TEST(bad_options_are_explained)
{
	ck_assert_int_eq(load_bytes("", 0, OPTIONS(bad_options[_i].option)), -EINVAL);
	assert_holds(message, bad_options[_i].option);
	assert_holds(message, bad_options[_i].advice);
}
END_TEST

Suite *test_suite(void)
{
	Suite *suite = suite_create("config");
	TCase *tests = tcase_create("config");

	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, defaults);
	tcase_add_test(tests, each_mount_has_its_own_default_dir);
	tcase_add_test(tests, every_key);
	tcase_add_loop_test(tests, as_people_type_it, 0, ARRAY_SIZE(spellings));
	tcase_add_loop_test(tests, rule_headers, 0, ARRAY_SIZE(headers));
	tcase_add_test(tests, the_mount_path_is_the_default_rule);
	tcase_add_test(tests, long_lines_are_kept_whole);
	tcase_add_loop_test(tests, mistakes_are_explained, 0, ARRAY_SIZE(mistakes));
	tcase_add_test(tests, unusable_files);
	tcase_add_test(tests, options_override_the_file);
	tcase_add_loop_test(tests, bad_options_are_explained, 0, ARRAY_SIZE(bad_options));
	suite_add_tcase(suite, tests);
	return suite;
}
