#include <string.h>

#include "tools/client.h"

enum exit_code run_discard(const struct arguments *arguments)
{
	auto_free char *text = NULL;

	if (!arguments->export) {
		log_line("discard saves the queue first; give a folder for that with --export DIR");
		return EXIT_MISUSED;
	}
	auto_close int folder = client_open(arguments->path);
	auto_close int to = folder < 0 ? folder : open_empty_folder(arguments->export);
	struct control control = {.command = CONTROL_DISCARD, .uid = arguments->uid, .offset = to};

	if (to < 0 || client_ask(folder, arguments->path, &control, &text) < 0)
		return EXIT_FAILED;
	fputs(text, stdout);
	if (control.result == -EXDEV)
		log_line("%s is on the mount itself; give a folder on a local disk", arguments->export);
	else if (control.result < 0)
		log_line("the queue is not dropped: %s", strerror(-control.result));
	return control.result < 0 ? EXIT_FAILED : EXIT_DONE;
}
