#include "cache/inode/ranges.h"
#include "tests/unit/suite.h"

#define BYTES 12
#define OWNERS 3

static bool is_blocked(short model[OWNERS][BYTES], const struct lock *lock)
{
	for (uint64_t owner = 0; owner < OWNERS; owner++)
		for (uint64_t at = lock->start; at <= lock->last && owner != lock->owner; at++)
			if (model[owner][at] != F_UNLCK && (model[owner][at] == F_WRLCK || lock->type == F_WRLCK))
				return true;
	return false;
}

static short strongest(short model[OWNERS][BYTES], uint64_t at)
{
	short type = F_UNLCK;

	for (int owner = 0; owner < OWNERS; owner++)
		if (model[owner][at] != F_UNLCK && type != F_WRLCK)
			type = model[owner][at];
	return type;
}

START_TEST(agrees_with_a_lock_for_each_byte)
{
	static const short types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
	lock_table table = {0}, taken = {0};
	short model[OWNERS][BYTES];
	unsigned seed = 1;

	for (int i = 0; i < OWNERS * BYTES; i++)
		model[i / BYTES][i % BYTES] = F_UNLCK;
	for (int step = 0; step < 5000; step++) {
		struct lock lock = {.owner = rand_r(&seed) % OWNERS, .start = rand_r(&seed) % BYTES};

		lock.last = lock.start + rand_r(&seed) % (BYTES - lock.start);
		lock.type = types[rand_r(&seed) % ARRAY_SIZE(types)];
		if (lock.type != F_UNLCK) {
			ck_assert_int_eq(!!locks_conflict(&table, &lock), is_blocked(model, &lock));
			if (is_blocked(model, &lock))
				continue;
		}
		locks_cut(&table, &lock, &taken);
		if (lock.type != F_UNLCK)
			VEC_PUSH(table, (struct held_lock){.lock = lock, .handle = 1});
		for (uint64_t at = lock.start; at <= lock.last; at++)
			model[lock.owner][at] = lock.type;
		for (uint64_t at = 0; at < BYTES;) {
			uint64_t last = BYTES - 1;

			for (short type = locks_type_at(&table, false, at, &last); at <= last; at++)
				ck_assert_int_eq(type, strongest(model, at));
		}
	}
	free(table.items);
	free(taken.items);
}

START_TEST(released_lock_blocks_nobody_here_but_stays_on_the_share)
{
	struct held_lock released = {.lock = {.owner = 1, .last = 9, .type = F_WRLCK}};
	lock_table table = {&released, 1, 1};

	ck_assert_ptr_null(locks_conflict(&table, &(struct lock){.owner = 2, .type = F_WRLCK}));
	ck_assert_int_eq(locks_type_at(&table, false, 0, &(uint64_t){9}), F_WRLCK);
	ck_assert_int_eq(locks_type_at(&table, true, 0, &(uint64_t){9}), F_UNLCK);
}

START_TEST(neighbouring_ranges_are_released_in_one_call)
{
	struct held_lock held[] = {{.lock = {.start = 0, .last = 0, .type = F_WRLCK}},
	                           {.lock = {.start = 2, .last = 5, .type = F_RDLCK}},
	                           {.lock = {.start = 7, .last = 7, .type = F_RDLCK}},
	                           {.lock = {.start = 9, .last = 9, .type = F_WRLCK}}};
	lock_table changes;

	locks_difference(&(lock_table){held, 4, 4}, &(lock_table){&held[2], 1, 1}, &changes);
	ck_assert_uint_eq(changes.count, 2);
	ck_assert(changes.items[0].lock.type == F_UNLCK && changes.items[1].lock.type == F_UNLCK);
	ck_assert(changes.items[0].lock.start == 0 && changes.items[0].lock.last == 5);
	ck_assert(changes.items[1].lock.start == 9 && changes.items[1].lock.last == 9);
	free(changes.items);
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("ranges");
	TCase *cases = tcase_create("ranges");

	tcase_add_test(cases, agrees_with_a_lock_for_each_byte);
	tcase_add_test(cases, released_lock_blocks_nobody_here_but_stays_on_the_share);
	tcase_add_test(cases, neighbouring_ranges_are_released_in_one_call);
	suite_add_tcase(suite, cases);
	return suite;
}
