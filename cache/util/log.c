#include "cache/util/log.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "cache/util/utf8.h"

#define LONGEST_MESSAGE 8192
#define ESCAPE_SIZE 4
#define LONGEST_CHARACTER 4
#define WINDOW (60 * SECOND)
#define LINES_PER_WINDOW 20
#define KINDS 64

/* A kind is one call of say() in the source. */
struct kind {
	const char *format;
	int64_t window_start;
	unsigned said, left_out;
};

static _Atomic bool use_syslog, is_limited;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kind kinds[KINDS]; /* guarded by lock; the last takes all that find no room */

bool is_printable(uint32_t point)
{
	return point >= ' ' && (point < 0x7f || point >= 0xa0) && (point < 0x2028 || point > 0x202e) &&
	       (point < 0x2066 || point > 0x2069) && point < UTF8_STRAY_BYTE;
}

/* Moves one character from `*text` to `out`, and returns the new end of that. */
static char *copy_printable(char *out, const char **text)
{
	const char *byte = *text;

	if (is_printable(utf8_next(text)))
		return mempcpy(out, byte, *text - byte);
	for (; byte < *text; byte++)
		out += sprintf(out, "\\x%02x", (unsigned char)*byte);
	return out;
}

void write_printable(FILE *out, const char *text)
{
	char character[LONGEST_CHARACTER * ESCAPE_SIZE + 1];

	while (*text)
		fwrite(character, 1, copy_printable(character, &text) - character, out);
}

/* It allocates nothing, since it also reports that memory has run out. */
static void write_line(const char *message, unsigned left_out)
{
	char line[LONGEST_MESSAGE * ESCAPE_SIZE + 64], *end = line;

	while (*message)
		end = copy_printable(end, &message);
	*end = '\0';
	if (left_out)
		sprintf(end, " (and %u like it, left out before)", left_out);
	if (use_syslog)
		syslog(LOG_WARNING, "%s", line);
	else
		fprintf(stderr, "soakfs: %s\n", line);
}

static bool is_admitted(const char *format, unsigned *ret_left_out)
{
	struct kind *kind = kinds;
	int64_t now = monotonic_now();

	pthread_mutex_lock(&lock);
	while (kind->format && kind->format != format && kind < kinds + KINDS - 1)
		kind++;
	if (!kind->format || now - kind->window_start >= WINDOW) {
		*ret_left_out = kind->left_out;
		*kind = (struct kind){.format = format, .window_start = now};
	}
	bool has_room = kind->said < LINES_PER_WINDOW;

	kind->said += has_room;
	kind->left_out += !has_room;
	pthread_mutex_unlock(&lock);
	return has_room;
}

void log_line(const char *format, ...)
{
	char message[LONGEST_MESSAGE];
	unsigned left_out = 0;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (!is_limited || is_admitted(format, &left_out))
		write_line(message, left_out);
}

void log_limit_rate(void)
{
	is_limited = true;
}

void log_finish(void)
{
	unsigned left_out = 0;

	pthread_mutex_lock(&lock);
	for (struct kind *kind = kinds; kind < kinds + KINDS; kind++) {
		left_out += kind->left_out;
		kind->left_out = 0;
	}
	pthread_mutex_unlock(&lock);
	if (left_out) {
		char message[64];

		snprintf(message, sizeof(message), "%u more messages like those above were left out", left_out);
		write_line(message, 0);
	}
}

/* A container seldom has a syslog. A file can stand in, but a pipe or a terminal could stall the daemon. */
static bool keeps_standard_error(void)
{
	struct stat status;

	return access("/dev/log", F_OK) < 0 && fstat(STDERR_FILENO, &status) >= 0 && S_ISREG(status.st_mode);
}

void log_to_syslog(void)
{
	int null = open("/dev/null", O_RDWR);

	openlog("soakfs", LOG_PID, LOG_DAEMON);
	use_syslog = !keeps_standard_error();
	for (int fd = STDIN_FILENO; fd <= (use_syslog ? STDERR_FILENO : STDOUT_FILENO); fd++)
		dup2(null, fd);
	if (null > STDERR_FILENO)
		close(null);
}
