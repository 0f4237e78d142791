#include "tools/client.h"
#include "tools/watch.h"

#include <stdio.h>

enum exit_code run_status(const struct arguments *arguments)
{
	struct control control = {.command = arguments->json ? CONTROL_STATUS_JSON : CONTROL_STATUS,
	                          .uid = arguments->uid};

	auto_free char *text = NULL;

	if (arguments->watch)
		return watch_status(arguments);
	if (client_run(arguments->path, &control, &text) < 0)
		return EXIT_FAILED;
	fputs(text, stdout);
	return EXIT_DONE;
}
