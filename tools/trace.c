#include "tools/client.h"
#include "tools/command.h"

#define INTERVAL (100 * MILLISECOND)

enum exit_code run_trace(const struct arguments *arguments)
{
	auto_close int folder = client_open(arguments->path);
	int64_t start = monotonic_now();
	uint64_t ticket = 0;

	for (; folder >= 0; sleep_for(INTERVAL)) {
		struct control control = {.command = CONTROL_TRACE,
		                          .uid = arguments->uid,
		                          .timeout = arguments->slower_than,
		                          .ticket = ticket};
		auto_free char *text = NULL;

		if (client_ask(folder, arguments->path, &control, &text) < 0)
			break;
		if (!ticket)
			printf("%-15s %10s %5s %6s %7s %-9s %-7s %s\n", "END (UTC)", "MS", "SHARE", "UID", "THREAD",
			       "CALL", "RESULT", "PATH");
		ticket = control.ticket;
		if (fputs(text, stdout) == EOF || fflush(stdout) == EOF)
			break;
		if (monotonic_now() - start >= arguments->timeout)
			return EXIT_DONE;
	}
	return EXIT_FAILED;
}
