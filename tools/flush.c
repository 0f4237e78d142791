#include "tools/client.h"

enum exit_code run_flush(const struct arguments *arguments)
{
	auto_close int folder = client_open(arguments->path);
	pid_t daemon;

	return folder < 0 || client_flush(folder, arguments, &daemon) ? EXIT_FAILED : EXIT_DONE;
}
