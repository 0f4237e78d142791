/* When the store is reclaimed. */
#include "cache/queue/space.h"
#include "tests/unit/idle.h"
#include "tests/unit/suite.h"

/* Above the mark at which the cache counts as full. */
#define FULL_MIBS 15

static extent_list pinned;

static void tear_down(void)
{
	free(pinned.items);
}

static void store_mibs(unsigned count)
{
	auto_free char *bytes = xcalloc(1, MIB);

	while (count--)
		ck_assert_int_eq(store_append(idle_cache->store, TIER_BULK, bytes, MIB, 0, &pinned), 0);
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
	store_unpin(idle_cache->store, pinned.items, pinned.count);
	disk_fault = refill;
	ck_assert_int_eq(RUN(idle_cache, NULL, space_reclaim(op)), 0);
	ck_assert_uint_eq(store_used(idle_cache->store) / MIB, FULL_MIBS);
	ck_assert(space_is_worth_reclaiming(idle_cache));
}

START_TEST(round_that_frees_nothing_is_not_repeated_until_the_store_grows)
{
	store_mibs(FULL_MIBS);
	ck_assert_int_eq(RUN(idle_cache, NULL, space_reclaim(op)), 0);
	ck_assert(!space_is_worth_reclaiming(idle_cache));
	store_mibs(1);
	ck_assert(space_is_worth_reclaiming(idle_cache));
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("space");
	TCase *cases = tcase_create("space");

	tcase_add_checked_fixture(cases, idle_setup, idle_teardown);
	tcase_add_checked_fixture(cases, NULL, tear_down);
	tcase_add_test(cases, store_that_is_refilled_during_a_round_gets_another);
	tcase_add_test(cases, round_that_frees_nothing_is_not_repeated_until_the_store_grows);
	suite_add_tcase(suite, cases);
	return suite;
}
