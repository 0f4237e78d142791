#include "tools/watch.h"

#include <string.h>
#include <unistd.h>

#include "tools/client.h"
#include "tools/progress.h"

#define INTERVAL SECOND
/* Publishing goes in fits, so its rate is taken over this many looks. */
#define HISTORY 10

enum counter {
	ABSORBED,
	THROUGH,
	HITS,
	MISSES,
	CALLS,
	CALL_TIME,
	SAVED,
	COUNTERS,
};

static const char *const fields[COUNTERS] = {
        [ABSORBED] = "absorbed",       [THROUGH] = "through",   [HITS] = "lookup_hits",
        [MISSES] = "lookup_misses",    [CALLS] = "share_calls", [CALL_TIME] = "share_time_us",
        [SAVED] = "round_trips_saved",
};

struct look {
	int64_t time;
	uint64_t pid, left, counters[COUNTERS];
	uint64_t done; /* how far `left` has fallen since the first look, rises aside */
};

struct history {
	struct look looks[HISTORY]; /* the latest first */
	size_t count;
};

static void remember(struct history *history, const char *json)
{
	const struct look *last = history->looks;
	struct look look = {.time = monotonic_now(), .pid = json_number(json, "pid"), .left = files_left(json)};

	for (size_t i = 0; i < COUNTERS; i++)
		look.counters[i] = json_number(json, fields[i]);
	look.done = last->done + last->left - MIN(look.left, last->left);
	/* A new daemon counts from zero. */
	history->count = look.pid == last->pid ? MIN(history->count + 1, HISTORY) : 1;
	memmove(history->looks + 1, history->looks, (HISTORY - 1) * sizeof(look));
	history->looks[0] = look;
}

static void write_publishing(FILE *out, const struct history *history)
{
	const struct look *now = history->looks, *then = now + 1;
	char estimate[32];

	/* The time before publishing began says nothing of its speed. */
	for (const struct look *look = then + 1; look < now + history->count; look++)
		then = look->done < then->done ? look : then;
	double rate = (double)(now->done - then->done) * SECOND / (now->time - then->time);

	if (!now->left)
		fputs("publishing: nothing left to write\n", out);
	else if (rate > 0)
		fprintf(out, "publishing: %.0f files/s, about %s left\n", rate,
		        format_estimate(now->left / rate, estimate));
	else
		fputs("publishing: no estimate yet\n", out);
}

static void write_rates(FILE *out, const struct history *history)
{
	const struct look *now = history->looks, *then = now + 1;
	double rates[COUNTERS];

	for (size_t i = 0; i < COUNTERS; i++)
		rates[i] = (double)(now->counters[i] - then->counters[i]) * SECOND / (now->time - then->time);
	double lookups = rates[HITS] + rates[MISSES];

	write_publishing(out, history);
	fprintf(out, "changes:    %.0f/s absorbed, %.0f/s through\n", rates[ABSORBED], rates[THROUGH]);
	fprintf(out, "lookups:    %.0f/s", lookups);
	if (lookups > 0)
		fprintf(out, ", %.0f%% hits", 100 * rates[HITS] / lookups);
	fprintf(out, "\nshare:      %.0f calls/s", rates[CALLS]);
	if (rates[CALLS] > 0)
		fprintf(out, ", of %.2f ms", rates[CALL_TIME] / rates[CALLS] / 1000);
	fprintf(out, "\nsaved:      %.0f round trips/s\n", rates[SAVED]);
}

/* The folder is not kept open between looks, which would make the mount busy. */
static int ask(const struct arguments *arguments, enum control_command command, char **ret_text)
{
	struct control control = {.command = command, .uid = arguments->uid, .timeout = WITHOUT_SURVEY};

	return client_run(arguments->path, &control, ret_text);
}

static int show_frame(const struct arguments *arguments, const struct history *history)
{
	auto_free char *text = NULL;
	int r = ask(arguments, CONTROL_STATUS, &text);

	if (r < 0)
		return r;
	fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : "", stdout);
	write_printable(stdout, arguments->path);
	puts(", now");
	if (history->count > 1)
		write_rates(stdout, history);
	printf("\nIn all\n%s\n", text);
	return 0;
}

/* No string in it holds a line end. */
static void show_line(const char *json)
{
	for (const char *at = json; *at; at += *at == '\n' ? strspn(at, "\n ") : 1)
		if (*at != '\n')
			putchar(*at);
	putchar('\n');
}

enum exit_code watch_status(const struct arguments *arguments)
{
	struct history history = {0};

	for (;; sleep_for(INTERVAL)) {
		auto_free char *json = NULL;

		if (ask(arguments, CONTROL_STATUS_JSON, &json) < 0)
			return EXIT_FAILED;
		remember(&history, json);
		if (arguments->json)
			show_line(json);
		else if (show_frame(arguments, &history) < 0)
			return EXIT_FAILED;
		if (fflush(stdout) == EOF)
			return EXIT_FAILED;
	}
}
