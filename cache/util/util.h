/* Small helpers that every module uses: scoped resources, time, growing arrays and messages. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Unlike those of <sys/param.h>, these evaluate each argument once. */
#undef MIN
#undef MAX
#define MIN(a, b) PICK(a, <, b, __COUNTER__)
#define MAX(a, b) PICK(a, >, b, __COUNTER__)
#define PICK(a, order, b, number) PICK_NUMBERED(a, order, b, number)
#define PICK_NUMBERED(a, order, b, number)                                                                             \
	({                                                                                                             \
		__typeof__(1 ? (a) : (b)) a_##number = (a), b_##number = (b);                                          \
		a_##number order b_##number ? a_##number : b_##number;                                                 \
	})

#define KIB ((uint64_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
/* Durations and times are signed nanoseconds. */
#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

void closep(const int *fd);
void freep(void *pointer);
#define auto_close __attribute__((cleanup(closep)))
#define auto_free __attribute__((cleanup(freep)))

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

/* Turns a system call's result into a negative errno. */
static inline int64_t checked(int64_t result)
{
	return result < 0 ? -errno : result;
}

/* These abort when memory runs out: the journal makes that as safe as any other crash. */
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xprintf(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Joins two paths, either of which may be empty. */
char *path_join(const char *folder, const char *name) __attribute__((returns_nonnull));
/* Whether `path` is `folder` or lies beneath it. Every path is beneath "". */
bool path_is_under(const char *path, const char *folder);

/* Never zero. */
uint64_t random_id(void);

int64_t monotonic_now(void);
struct timespec wall_now(void);
void sleep_for(int64_t duration);

/* A growing array. Zero-initialise it, and free `items`. */
#define VEC(type)                                                                                                      \
	struct {                                                                                                       \
		__typeof__(type) *items;                                                                               \
		size_t count, room;                                                                                    \
	}
#define VEC_RESERVE(vec, more) vec_reserve(&(vec).items, &(vec).room, (vec).count + (more), sizeof(*(vec).items))
#define VEC_PUSH(vec, ...) (VEC_RESERVE(vec, 1), (vec).items[(vec).count++] = (__VA_ARGS__))
#define VEC_FOREACH(item, vec)                                                                                         \
	for (__typeof__(*(vec).items) *(item) = (vec).items; (item) && (item) < (vec).items + (vec).count; (item)++)
void vec_reserve(void *items, size_t *room, size_t wanted, size_t item_size);

struct bytes {
	const void *data;
	size_t size;
};

typedef VEC(char) byte_list;
typedef VEC(uint64_t) number_list;

/* As open_memstream(), but it cannot fail. */
FILE *open_text(char **ret_text, size_t *ret_size) __attribute__((returns_nonnull));
/* Escapes control characters: users choose names, and root reads them on a terminal. */
void write_printable(FILE *out, const char *text);
/* Writes one line to standard error, or to syslog after log_to_syslog(), which closes the standard streams. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_to_syslog(void);
