#include "tests/simshare/control.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/simshare/identity.h"
#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

#define SEPARATORS " \n"

static bool next_number(char **rest, int64_t *ret_number)
{
	const char *word = strtok_r(NULL, SEPARATORS, rest);
	char *end;

	if (!word)
		return false;
	*ret_number = strtoll(word, &end, 10);
	return *end == '\0';
}

static bool add_fault(char **rest)
{
	const char *name = strtok_r(NULL, SEPARATORS, rest);
	int kind = name ? wire_kind_named(name) : -EINVAL;
	struct fault fault = {.kind = kind};
	int64_t error;

	if (kind < 0 || !next_number(rest, &error) || !next_number(rest, &fault.uid) ||
	    !next_number(rest, &fault.times) || !next_number(rest, &fault.after))
		return false;
	/* The kernel rejects a reply with any other error. */
	if (error <= 0 || error >= 512)
		return false;
	fault.error = error;
	wire_add_fault(fault);
	return true;
}

static bool change_setting(const char *name, char **rest)
{
	int64_t value;

	if (!next_number(rest, &value) || value < 0)
		return false;
	if (!strcmp(name, "latency"))
		wire_set_latency(value);
	else if (!strcmp(name, "iops"))
		wire_set_iops(value);
	else if (!strcmp(name, "link-limit"))
		names_set_link_limit(value);
	else if (!strcmp(name, "hang"))
		wire_set_hung(value);
	else if (!strcmp(name, "refuse-flock"))
		locks_refuse_flock(value);
	else if (!strcmp(name, "root-squash"))
		identity_squash_root(value);
	else
		return false;
	return true;
}

static bool obey(char *line, FILE *answer)
{
	char *rest;
	const char *command = strtok_r(line, SEPARATORS, &rest);

	if (!command)
		return false;
	if (!strcmp(command, "counts"))
		wire_print_counts(answer);
	else if (!strcmp(command, "bytes"))
		wire_print_bytes(answer);
	else if (!strcmp(command, "reset-counts"))
		wire_reset_counts();
	else if (!strcmp(command, "clear-faults"))
		wire_clear_faults();
	else if (!strcmp(command, "fail"))
		return add_fault(&rest);
	else
		return change_setting(command, &rest);
	return true;
}

static void *serve(void *commands)
{
	int fd = fileno(commands);
	char line[256];

	dprintf(fd, "ok\n");
	while (fgets(line, sizeof(line), commands)) {
		char text[1024] = "";
		FILE *answer = fmemopen(text, sizeof(text), "w");
		bool understood;

		if (!answer)
			break;
		understood = obey(line, answer);
		fclose(answer);
		dprintf(fd, "%s%s\n", understood ? "ok" : "error", text);
	}
	kill(getpid(), SIGTERM);
	return NULL;
}

int control_start(int fd)
{
	FILE *commands = fdopen(fd, "r");
	pthread_t thread;
	int error;

	if (!commands)
		return -errno;
	error = pthread_create(&thread, NULL, serve, commands);
	return error ? -error : -pthread_detach(thread);
}
