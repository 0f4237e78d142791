#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "tools/client.h"

/* The daemon keeps the time once it has been reached, but the way to a subfolder may wait for the share. */
#define GRACE SECOND

static sem_t opened;

static void *give_up(void *argument)
{
	const struct arguments *arguments = argument;
	int64_t end = monotonic_now() + arguments->timeout + GRACE;

	if (TEMP_FAILURE_RETRY(
	            sem_clockwait(&opened, CLOCK_MONOTONIC, &(struct timespec){end / SECOND, end % SECOND})) >= 0)
		return NULL;
	log_line("timed out while opening %s, so the share may hang. Publishing goes on", arguments->path);
	_exit(EXIT_FAILED);
}

static int open_in_time(const struct arguments *arguments)
{
	pthread_t timer;

	sem_init(&opened, 0, 0);
	bool is_timed = arguments->timeout != NO_TIMEOUT && !pthread_create(&timer, NULL, give_up, (void *)arguments);
	int folder = client_open(arguments->path);

	sem_post(&opened);
	if (is_timed)
		pthread_join(timer, NULL);
	return folder;
}

enum exit_code run_flush(const struct arguments *arguments)
{
	auto_close int folder = open_in_time(arguments);
	pid_t daemon;

	return folder < 0 || client_flush(folder, arguments, &daemon) ? EXIT_FAILED : EXIT_DONE;
}
