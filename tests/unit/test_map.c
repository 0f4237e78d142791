#include "cache/util/map.h"
#include "tests/unit/suite.h"

#define KEYS 300

START_TEST(agrees_with_an_array)
{
	auto_map struct map map = {0};
	uint64_t values[KEYS + 1] = {0};
	unsigned seed = 1;

	for (unsigned step = 1; step <= 20000; step++) {
		uint64_t key = rand_r(&seed) % KEYS + 1;
		size_t count = 0, wrong = 0;

		values[key] = rand_r(&seed) % 2 ? step : 0;
		if (values[key])
			map_set(&map, key << 40, step);
		else
			map_remove(&map, key << 40);
		for (uint64_t other = 1; other <= KEYS; other++) {
			wrong += map_get(&map, other << 40) != values[other];
			count += values[other] != 0;
		}
		ck_assert(!wrong && map.count == count);
	}
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("map");
	TCase *cases = tcase_create("map");

	tcase_add_test(cases, agrees_with_an_array);
	suite_add_tcase(suite, cases);
	return suite;
}
