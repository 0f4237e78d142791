/* Which entries a batch takes, and the steps that it makes of them. */
#include <string.h>

#include "cache/queue/internal.h"
#include "tests/unit/calls.h"
#include "tests/unit/suite.h"

#define LONG_QUEUE 3000

/* Such as "put d, put f inner". */
static char *describe(const struct batch *batch)
{
	static const char *const verbs[] = {"put", "move", "remove", "update"};
	char *text;
	size_t size;
	FILE *out = open_text(&text, &size);

	VEC_FOREACH (step, batch->steps) {
		fprintf(out, "%s%s", step == batch->steps.items ? "" : ", ", verbs[step->kind]);
		if (step->kind == STEP_MOVE || step->kind == STEP_REMOVE)
			fprintf(out, " %s", batch_text(batch, step->from_name));
		if (step->kind == STEP_MOVE || step->kind == STEP_PUT)
			fprintf(out, " %s", batch_text(batch, step->name));
		fprintf(out, "%s%s", step->victim == NONE ? "" : " replacing",
		        step->flags & STEP_INNER ? " inner" : "");
	}
	fclose(out);
	return text;
}

static struct selection begin(struct op *op)
{
	op_begin(op, idle_cache, NULL);
	return (struct selection){.queue = LIST_FIRST(&idle_cache->queues->all)};
}

static const struct {
	const char *script;
	const char *synced; /* the file that a call waits for, or NULL for the whole queue */
	const char *steps;
} cases[] = {
        {"touch a; touch b", NULL, "put a, put b"},
        {"touch a; mv a b; rm b", NULL, ""},
        {"touch a; mv a b", NULL, "put b"},
        {"share:touch old; touch a; mv a old", NULL, "put old replacing"},
        {"share:touch old; mv old new", NULL, "move old new"},
        {"share:touch old; rm old; touch old", NULL, "remove old, put old"},
        {"mkdir d; touch d/f; mv d e", NULL, "put e, put f inner"},
        {"mkdir d; touch a; touch d/f", NULL, "put d, put a, put f"},
        {"share:touch old; mkdir d; mv old d/f", NULL, "put d, move old f"},
        {"share:mkdir d; share:touch d/f; rm d/f; rmdir d", NULL, "remove f, remove d"},
        {"touch a; ln a b; rm a", NULL, "put b"},
        {"touch a; touch b; touch c", "b", "put b"},
        {"touch a; touch b; mv a c", "c", "put c"},
        {"share:touch old; rm old; touch a; touch old", "old", "remove old, put old"},
        {"share:touch old; mv old kept; touch a; touch b; mv b old", "old", "move old kept, put old"},
        {"touch a; mkdir d; touch d/f; touch d/g", "d/f", "put d, put f inner, put g inner"},
        {"share:mkdir d; mv d e; touch a; touch e/f", "e/f", "move d e, put f"},
};

START_TEST(entries_collapse_into_steps)
{
	struct op op;

	run_steps(cases[_i].script);
	uint64_t synced = cases[_i].synced ? ino_at(cases[_i].synced) : 0;
	struct selection selection = begin(&op);

	selection_begin(&op, &selection);
	if (synced)
		select_scope(&op, &(struct scope){.inos = {synced}}, UINT64_MAX, &selection);
	else
		select_ordered(&op, &selection);
	struct batch *batch = plan_batch(&op, &selection);
	auto_free char *steps = describe(batch);

	batch_free(batch);
	selection_end(&op, &selection);
	op_end(&op, 0);
	ck_assert_str_eq(steps, cases[_i].steps);
}

static void queue_many(void)
{
	run_steps("touch first");
	for (unsigned i = 0; i < LONG_QUEUE; i++) {
		auto_free char *step = xprintf("touch %u", i);

		run_steps(step);
	}
}

START_TEST(one_file_is_found_without_reading_the_queue)
{
	struct op op;

	queue_many();
	uint64_t ino = ino_at("1500");
	struct selection selection = begin(&op);

	selection_begin(&op, &selection);
	select_scope(&op, &(struct scope){.inos = {ino}}, UINT64_MAX, &selection);
	ck_assert_uint_eq(selection.seqs.count, 1);
	ck_assert_uint_lt(selection.rows, 10);
	selection_end(&op, &selection);
	op_end(&op, 0);
}

static const struct {
	const char *script;
	bool disturbs;
} intrusions[] = {{"touch later", false}, {"mv first moved", true}, {"rm first", true}, {"ln first second", true}};

START_TEST(plan_comes_to_nothing_if_its_files_change_meanwhile)
{
	struct op op;

	queue_many();
	struct selection selection = begin(&op);

	selection_begin(&op, &selection);
	select_ordered(&op, &selection);
	/* The owner's calls would wait. */
	selection.read_set.uid++;
	op_step_out(&op);
	run_steps(intrusions[_i].script);
	op_return(&op);
	struct batch *batch = plan_batch(&op, &selection);

	selection_end(&op, &selection);
	op_end(&op, 0);
	ck_assert_uint_eq(batch ? batch->steps.count : 0, intrusions[_i].disturbs ? 0 : LONG_QUEUE + 1);
	batch_free(batch);
}

Suite *test_suite(void)
{
	Suite *suite = suite_create("plan");
	TCase *tests = tcase_create("plan");

	tcase_add_checked_fixture(tests, idle_setup, idle_teardown);
	tcase_add_loop_test(tests, entries_collapse_into_steps, 0, ARRAY_SIZE(cases));
	tcase_add_test(tests, one_file_is_found_without_reading_the_queue);
	tcase_add_loop_test(tests, plan_comes_to_nothing_if_its_files_change_meanwhile, 0, ARRAY_SIZE(intrusions));
	suite_add_tcase(suite, tests);
	return suite;
}
