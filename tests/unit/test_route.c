/* Whether a new name goes through, stays local, or is absorbed, and into which kind of queue. */
#include <unistd.h>

#include "cache/queue/queue.h"
#include "tests/unit/calls.h"
#include "tests/unit/suite.h"

#define VENV "share:mkdir v; share:touch v/pyvenv.cfg; share:mkdir v/bin; share:mkdir v/site-packages; "

static const struct {
	const char *rules, *script, *path, *route;
} cases[] = {
        {"", "touch f", "f", "through"},
        {"", "mkdir site-packages", "site-packages", "through"},
        {"", "share:mkdir site-packages; touch site-packages/f", "site-packages/f", "tree"},
        {"", "mkdir node_modules; mkdir node_modules/d", "node_modules/d", "tree"},
        {"", VENV "touch v/site-packages/f", "v/site-packages/f", "tree"},
        {"", VENV "touch v/bin/script", "v/bin/script", "through"},
        {"", VENV "touch v/notes", "v/notes", "through"},
        {"", "mkdir __pycache__; touch __pycache__/m.cpython-311.pyc", "__pycache__/m.cpython-311.pyc", "cache"},
        {"", "share:mkdir __pycache__; touch __pycache__/notes", "__pycache__/notes", "through"},
        {"", "share:mkdir archive-v0; touch archive-v0/f", "archive-v0/f", "through"},
        {"[path /]\nmode = through\n", "mkdir site-packages; touch site-packages/f", "site-packages/f", "through"},
        {"[path /]\nmode = back\n", "touch f", "f", "back"},
        {"[path /]\nmode = back\n", "mkdir p; mkdir p/node_modules; touch p/node_modules/f", "p/node_modules/f",
         "back"},
        {"[path /d]\nmode = back\n", "share:mkdir d; share:touch f; mv f d/f", "d/f", "through"},
        {"[path /d]\nmode = package\n", "share:mkdir d; touch d/f", "d/f", "tree"},
        {"[path *.log]\nmode = local\n", "touch run.log", "run.log", "local"},
        {"absorb = no\n[path /]\nmode = back\n", "touch f", "f", "through"},
};

static const char *route_of(uint64_t ino, const char *path)
{
	static const char *const kinds[] = {[QUEUE_BACK] = "back", [QUEUE_TREE] = "tree", [QUEUE_CACHE] = "cache"};
	bool is_on_share = faccessat(idle_share, path, F_OK, 0) == 0;
	struct op op;

	op_begin(&op, idle_cache, NULL);
	const struct queue *queue = queue_of(idle_cache, inode_get(idle_cache, ino));
	const char *route = is_on_share ? "through" : queue ? kinds[queue_kind(queue)] : "local";

	op_end(&op, 0);
	return route;
}

START_TEST(names_take_the_route_of_their_rule)
{
	idle_setup_with(cases[_i].rules);
	run_steps(cases[_i].script);
	uint64_t ino = ino_at(cases[_i].path);

	ck_assert_uint_ne(ino, 0);
	ck_assert_str_eq(route_of(ino, cases[_i].path), cases[_i].route);
	idle_teardown();
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("route");
	TCase *tests = tcase_create("route");

	tcase_add_loop_test(tests, names_take_the_route_of_their_rule, 0, ARRAY_SIZE(cases));
	suite_add_tcase(suite, tests);
	return suite;
}
