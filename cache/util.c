#include "cache/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

static _Atomic bool use_syslog;

void close_at_exit(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

void free_at_exit(void *pointer)
{
	free(*(void **)pointer);
}

static void write_line(const char *line)
{
	if (use_syslog)
		syslog(LOG_WARNING, "%s", line);
	else
		fprintf(stderr, "soakfs: %s\n", line);
}

static void *must_have(void *memory)
{
	if (!memory) {
		write_line("out of memory");
		abort();
	}
	return memory;
}

void *xcalloc(size_t count, size_t size)
{
	return must_have(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xrealloc(void *memory, size_t size)
{
	return must_have(realloc(memory, MAX(size, 1)));
}

char *xstrdup(const char *text)
{
	return must_have(strdup(text));
}

char *xprintf(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	return must_have(text);
}

int64_t monotonic_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

struct timespec wall_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now;
}

void sleep_for(int64_t duration)
{
	struct timespec left = {.tv_sec = duration / SECOND, .tv_nsec = duration % SECOND};

	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		continue;
}

void vec_reserve(void *items, size_t *room, size_t wanted, size_t item_size)
{
	void *memory;

	if (wanted <= *room)
		return;
	*room = MAX(wanted, *room * 2 + 4);
	memcpy(&memory, items, sizeof(memory));
	memory = xrealloc(memory, *room * item_size);
	memcpy(items, &memory, sizeof(memory));
}

void say(const char *format, ...)
{
	char line[8192];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	write_line(line);
}

void log_to_syslog(void)
{
	openlog("soakfs", LOG_PID, LOG_DAEMON);
	use_syslog = true;
}
