/* Inode locks: who is in whose way, and who is woken. */
#include "cache/inode/state.h"
#include "tests/unit/idle.h"
#include "tests/unit/suite.h"

#define INO 7
#define OTHER_INO 8

/* Both calls run on this thread, so the first is away while the second has the mutex. */
START_TEST(lock_is_in_the_way_only_on_its_inode_kind_and_range)
{
	struct op first, second;

	op_begin(&first, idle_cache, NULL);
	ilock_take_range(&first, INO, ILOCK_FETCH, (struct ilock_range){10, 19});
	ck_assert(!ilock_is_theirs(&first, INO, ILOCK_FETCH, ILOCK_WHOLE));
	op_step_out(&first);
	op_begin(&second, idle_cache, NULL);
	ck_assert(ilock_is_theirs(&second, INO, ILOCK_FETCH, (struct ilock_range){19, 19}));
	ck_assert_int_eq(ilock_await_range(&second, INO, ILOCK_FETCH, (struct ilock_range){20, 30}), 0);
	ck_assert_int_eq(ilock_await(&second, OTHER_INO, ILOCK_FETCH), 0);
	ck_assert_int_eq(ilock_await(&second, INO, ILOCK_LIST), 0);
	ck_assert_uint_eq(ilock_first_theirs(&second, INO, ILOCK_FETCH, (struct ilock_range){0, 99}), 10);
	ck_assert_uint_eq(ilock_first_theirs(&second, INO, ILOCK_FETCH, (struct ilock_range){0, 5}), 6);
	op_end(&second, 0);
	op_return(&first);
	op_end(&first, 0);
	ck_assert_int_eq(RUN(idle_cache, NULL, ilock_is_held(idle_cache, INO, ILOCK_FETCH)), 0);
}

START_TEST(path_is_locked_for_one_visit_to_the_share)
{
	struct op op;

	op_begin(&op, idle_cache, NULL);
	ilock_take(&op, INO, ILOCK_MOVE);
	ilock_take(&op, INO, ILOCK_PATH);
	op_go_to_share(&op);
	op_return(&op);
	ck_assert(ilock_is_mine(&op, INO, ILOCK_MOVE));
	ck_assert(ilock_has_none_from(&op, ILOCK_PATH));
	ck_assert(!ilock_has_none_from(&op, ILOCK_LIST));
	op_end(&op, 0);
}

static atomic_int waits;

static int await_listing(struct op *op)
{
	waits += ilock_is_theirs(op, INO, ILOCK_LIST, ILOCK_WHOLE);
	return ilock_await(op, INO, ILOCK_LIST);
}

static void *wait_for_listing(void *unused)
{
	RUN(idle_cache, NULL, await_listing(op));
	return NULL;
}

START_TEST(waiter_is_woken_only_by_the_lock_that_it_waits_for)
{
	pthread_t waiter;
	struct op op;

	op_begin(&op, idle_cache, NULL);
	ilock_take(&op, INO, ILOCK_LIST);
	ck_assert_int_eq(pthread_create(&waiter, NULL, wait_for_listing, NULL), 0);
	while (!waits)
		op_wait(&op, MILLISECOND);
	ilock_take(&op, INO, ILOCK_FETCH);
	ilock_take(&op, OTHER_INO, ILOCK_LIST);
	ilock_release(&op, INO, ILOCK_FETCH);
	ilock_release(&op, OTHER_INO, ILOCK_LIST);
	cache_wake(idle_cache);
	op_wait(&op, 20 * MILLISECOND);
	op_end(&op, 0);
	pthread_join(waiter, NULL);
	ck_assert_int_eq(waits, 1);
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("ilocks");
	TCase *cases = tcase_create("ilocks");

	tcase_add_checked_fixture(cases, idle_setup, idle_teardown);
	tcase_add_test(cases, lock_is_in_the_way_only_on_its_inode_kind_and_range);
	tcase_add_test(cases, path_is_locked_for_one_visit_to_the_share);
	tcase_add_test(cases, waiter_is_woken_only_by_the_lock_that_it_waits_for);
	suite_add_tcase(suite, cases);
	return suite;
}
