#include "cache/util/util.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* Names, patterns and the config are UTF-8, whatever the caller's locale. */
__attribute__((constructor)) static void use_utf8(void)
{
	setlocale(LC_CTYPE, "C.UTF-8");
}

void closep(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

void freep(void *pointer)
{
	free(*(void **)pointer);
}

static void *must_have(void *memory)
{
	if (!memory) {
		log_line("out of memory");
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

char *path_join(const char *folder, const char *name)
{
	size_t length = strlen(folder), name_size = strlen(name) + 1;
	char *path = xrealloc(NULL, length + 1 + name_size);
	char *end = mempcpy(path, folder, length);

	if (length && *name)
		*end++ = '/';
	memcpy(end, name, name_size);
	return path;
}

bool path_is_under(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return !length || (strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]));
}

uint64_t random_id(void)
{
	uint64_t id = 0;

	while (getrandom(&id, sizeof(id), 0) != sizeof(id) || !id)
		continue;
	return id;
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

FILE *open_text(char **ret_text, size_t *ret_size)
{
	return must_have(open_memstream(ret_text, ret_size));
}
