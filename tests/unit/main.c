#include <stdlib.h>

#include "tests/unit/suite.h"

int main(void)
{
	/* Only a hang should run into it: a sanitizer on a busy machine takes a test past the default of 4 s. */
	setenv("CK_DEFAULT_TIMEOUT", "400", 0);
	SRunner *runner = srunner_create(test_suite());

	srunner_run_all(runner, CK_ENV);

	/* A misspelt CK_RUN_CASE must not pass by running nothing. */
	int passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;

	srunner_free(runner);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
