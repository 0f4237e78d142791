#include <string.h>

#include "tools/client.h"

#define POLL (10 * MILLISECOND)

static void explain(const char *path, int error, bool is_reload)
{
	if (error == -EACCES)
		log_line("only root can %s %s, and not from inside a container", is_reload ? "reload" : "restart",
		         path);
	else if (error == -EPIPE)
		log_line("the supervisor of %s has gone; unmount, and mount again", path);
	else if (error == -ENOEXEC && is_reload)
		log_line("%s keeps its old settings", path);
	else
		log_line("the daemon of %s goes on as it was: %s", path,
		         error == -ENOEXEC ? "this program cannot take over" : strerror(-error));
}

/* The next daemon reads the config afresh, so no part of a running one has to cope with a change. */
static enum exit_code replace_daemon(const struct arguments *arguments, enum control_command command)
{
	struct control control = {.command = command, .uid = ALL_USERS};
	auto_free char *text = NULL;

	if (client_run(arguments->path, &control, &text) < 0)
		return EXIT_FAILED;
	fputs(text, stderr);
	if (control.result < 0) {
		explain(arguments->path, control.result, command == CONTROL_RELOAD);
		return command == CONTROL_RELOAD && control.result == -ENOEXEC ? EXIT_MISUSED : EXIT_FAILED;
	}
	for (uint32_t old = control.pid; control.pid == old; sleep_for(POLL)) {
		auto_free char *nothing = NULL;

		control = (struct control){.command = CONTROL_MORE, .uid = ALL_USERS};
		if (client_run(arguments->path, &control, &nothing) < 0)
			return EXIT_FAILED;
	}
	return EXIT_DONE;
}

enum exit_code run_restart(const struct arguments *arguments)
{
	return replace_daemon(arguments, CONTROL_RESTART);
}

enum exit_code run_reload(const struct arguments *arguments)
{
	return replace_daemon(arguments, CONTROL_RELOAD);
}
