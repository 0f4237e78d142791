#include <pthread.h>
#include <unistd.h>

#include "tools/client.h"

/* The daemon keeps the time once it has been reached, but the way to a subfolder may wait for the share. */
#define GRACE SECOND

static void *give_up(void *argument)
{
	const struct arguments *arguments = argument;

	sleep_for(arguments->timeout + GRACE);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	say("timed out while opening %s, so the share may hang. Publishing goes on", arguments->path);
	_exit(EXIT_FAILED);
}

static int open_in_time(const struct arguments *arguments)
{
	pthread_t timer;
	bool is_timed = arguments->timeout != NO_TIMEOUT && !pthread_create(&timer, NULL, give_up, (void *)arguments);
	int folder = client_open(arguments->path);

	if (is_timed) {
		pthread_cancel(timer);
		pthread_join(timer, NULL);
	}
	return folder;
}

enum exit_code run_flush(const struct arguments *arguments)
{
	auto_close int folder = open_in_time(arguments);
	pid_t daemon;

	return folder < 0 || client_flush(folder, arguments, &daemon) ? EXIT_FAILED : EXIT_DONE;
}
