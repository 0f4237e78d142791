#include "tools/progress.h"

#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CELLS 20
#define USUAL_COLUMNS 80
#define REDRAW (100 * MILLISECOND)

bool progress_is_shown(void)
{
	const char *terminal = getenv("TERM");

	return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

const char *format_estimate(double seconds, char buffer[static 32])
{
	if (seconds < 100)
		snprintf(buffer, 32, "%.0f s", MAX(seconds, 1));
	else if (seconds < 6000)
		snprintf(buffer, 32, "%.0f min", seconds / 60);
	else
		snprintf(buffer, 32, "%.1f h", seconds / 3600);
	return buffer;
}

/* A line that wraps cannot be drawn over. */
static void draw(const char *line)
{
	struct winsize window = {0};

	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1, line);
}

static char *with_bar(const struct progress_bar *bar, uint64_t done, uint64_t total, const char *text)
{
	double elapsed = (double)(bar->drawn - bar->started) / SECOND;
	char cells[CELLS + 1] = "", left[32] = "";

	for (size_t i = 0; i < CELLS; i++)
		cells[i] = i < done * CELLS / total ? '#' : '-';
	if (done > bar->first_done && done < total && elapsed >= 1)
		format_estimate(elapsed * (total - done) / (done - bar->first_done), left);
	return xprintf("[%s] %3u%% %s%s%s%s", cells, (unsigned)(done * 100 / total), text, *left ? ", " : "", left,
	               *left ? " left" : "");
}

void progress_show(struct progress_bar *bar, uint64_t done, uint64_t total, const char *format, ...)
{
	int64_t now = monotonic_now();
	va_list arguments;
	char text[256];

	/* The estimate counts from when there was first a total to work towards. */
	if (total && !bar->started)
		*bar = (struct progress_bar){.started = now, .first_done = done};
	if ((bar->drawn && now - bar->drawn < REDRAW) || !progress_is_shown())
		return;
	bar->drawn = now;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	auto_free char *line = total ? with_bar(bar, MIN(done, total), total, text) : xstrdup(text);

	draw(line);
}

void progress_clear(struct progress_bar *bar)
{
	if (bar->drawn)
		draw("");
	bar->drawn = 0;
}
