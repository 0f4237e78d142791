#include <string.h>

#include "tools/client.h"

#define POLL (10 * MILLISECOND)

static void explain(const char *path, int error, const char *complaint)
{
	fputs(complaint, stderr);
	if (error == -EACCES)
		say("only root can restart %s, and not from inside a container", path);
	else if (error == -EPIPE)
		say("the supervisor of %s has gone; unmount, and mount again", path);
	else
		say("the daemon of %s goes on as it was: %s", path,
		    error == -ENOEXEC ? "this program cannot take over" : strerror(-error));
}

enum exit_code run_restart(const struct arguments *arguments)
{
	struct control control = {.command = CONTROL_RESTART, .uid = ALL_USERS};
	auto_free char *text = NULL;

	if (client_run(arguments->path, &control, &text) < 0)
		return EXIT_FAILED;
	if (control.result < 0) {
		explain(arguments->path, control.result, text);
		return EXIT_FAILED;
	}
	for (uint32_t old = control.pid; control.pid == old; sleep_for(POLL)) {
		auto_free char *nothing = NULL;

		control = (struct control){.command = CONTROL_MORE, .uid = ALL_USERS};
		if (client_run(arguments->path, &control, &nothing) < 0)
			return EXIT_FAILED;
	}
	return EXIT_DONE;
}
