#include "cache/inode/status.h"
#include "tools/client.h"
#include "tools/command.h"
#include <string.h>

enum exit_code run_absorb(const struct arguments *arguments)
{
	struct control control = {.command = arguments->turns_on ? CONTROL_ABSORB_ON : CONTROL_ABSORB_OFF,
	                          .uid = ALL_USERS};
	auto_free char *text = NULL;

	if (client_run(arguments->path, &control, &text) < 0)
		return EXIT_FAILED;
	if (control.result == -EACCES)
		log_line("only root can turn absorbing on or off under %s, and not from inside a container",
		         arguments->path);
	else if (control.result < 0)
		log_line("cannot store that in the cache of %s: %s", arguments->path, strerror(-control.result));
	if (control.result < 0 || arguments->turns_on)
		return control.result < 0 ? EXIT_FAILED : EXIT_DONE;
	auto_free char *top = client_mount_of(arguments->path);

	return run_flush(&(struct arguments){
	        .path = top ? top : arguments->path, .timeout = arguments->timeout, .uid = ALL_USERS});
}
