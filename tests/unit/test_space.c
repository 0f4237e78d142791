/* When the store is reclaimed. The cache is not started, so no round runs but those that a test asks for. */
#include "cache/space.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#include <unistd.h>

/* Of a cache of 16 MiB, above the mark at which it counts as full. */
#define FULL_MIBS 15

static struct config *config;
static struct cache *cache;
static extent_list pinned;
static int share;

static void set_up(void)
{
	auto_free char *dir = xprintf("cache.dir=%s/cache", scratch_path);
	auto_free char *path = xprintf("%s/share", scratch_path);
	auto_free char *message = NULL;

	ck_assert_int_eq(mkdirat(scratch, "share", 0755), 0);
	share = openat(scratch, "share", O_PATH | O_DIRECTORY);
	ck_assert_msg(config_load(path, "/dev/null", (char *[]){dir, "cache.size=16M", NULL}, &config, &message) >= 0,
	              "%s", message);
	ck_assert_msg(cache_open(config, path, share, -1, &cache, &message) >= 0, "%s", message);
}

static void tear_down(void)
{
	cache_close(cache);
	config_free(config);
	close(share);
	free(pinned.items);
}

static void store_mibs(unsigned count)
{
	auto_free char *bytes = xcalloc(1, MIB);

	while (count--)
		ck_assert_int_eq(store_append(cache->store, TIER_BULK, bytes, MIB, 0, &pinned), 0);
}

static int refill(void)
{
	disk_fault = NULL;
	store_mibs(FULL_MIBS);
	return 0;
}

START_TEST(store_that_is_refilled_during_a_round_gets_another)
{
	store_mibs(FULL_MIBS);
	store_unpin(cache->store, pinned.items, pinned.count);
	disk_fault = refill;
	ck_assert_int_eq(RUN(cache, NULL, space_reclaim(op)), 0);
	ck_assert_uint_eq(store_used(cache->store) / MIB, FULL_MIBS);
	ck_assert(space_is_worth_reclaiming(cache));
}

START_TEST(round_that_frees_nothing_is_not_repeated_until_the_store_grows)
{
	store_mibs(FULL_MIBS);
	ck_assert_int_eq(RUN(cache, NULL, space_reclaim(op)), 0);
	ck_assert(!space_is_worth_reclaiming(cache));
	store_mibs(1);
	ck_assert(space_is_worth_reclaiming(cache));
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("space");
	TCase *cases = tcase_create("space");

	tcase_add_checked_fixture(cases, scratch_setup, scratch_teardown);
	tcase_add_checked_fixture(cases, set_up, tear_down);
	tcase_add_test(cases, store_that_is_refilled_during_a_round_gets_another);
	tcase_add_test(cases, round_that_frees_nothing_is_not_repeated_until_the_store_grows);
	suite_add_tcase(suite, cases);
	return suite;
}
