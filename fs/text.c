#include "fs/text.h"

#include "cache/util/log.h"
#include "cache/util/units.h"
#include "cache/util/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char *written_by(void (*write)(FILE *, const struct status *), const struct status *status)
{
	char *text;
	size_t size;
	FILE *out = open_text(&text, &size);
	write(out, status);
	fclose(out);
	return text;
}

static void write_lines(FILE *out, const char *lead, const problem_list *problems)
{
	VEC_FOREACH (problem, *problems) {
		fputs(lead, out);
		write_printable(out, problem->path);
		fprintf(out, " (uid %" PRIu32 "): ", problem->uid);
		write_printable(out, problem->cause);
		fputc('\n', out);
	}
}

static void write_problems(FILE *out, const struct status *status)
{
	write_lines(out, "cannot publish ", &status->errors);
	write_lines(out, "conflict at ", &status->conflicts);
}

/* Each would have kept its caller waiting for one round trip at least. */
static uint64_t round_trips_saved(const struct status *status)
{
	return status->absorbed + status->hits;
}

static void write_text(FILE *out, const struct status *status)
{
	char size[32], used[32];

	if (status->pending_files)
		fprintf(out, "queued:    %" PRIu64 " files, %s, the oldest for %.1f s\n", status->pending_files,
		        format_size(status->pending_bytes, size), (double)status->age / SECOND);
	else
		fputs("queued:    nothing\n", out);
	fprintf(out, "changes:   %" PRIu64 " absorbed, %" PRIu64 " through, %" PRIu64 " names published\n",
	        status->absorbed, status->through, status->published);
	fprintf(out, "lookups:   %" PRIu64 " answered here, %" PRIu64 " by the share\n", status->hits, status->misses);
	fprintf(out, "share:     %" PRIu64 " calls, of %.2f ms on average; %" PRIu64 " round trips saved\n",
	        status->share_calls, (double)status->share_time / MILLISECOND / MAX(status->share_calls, 1),
	        round_trips_saved(status));
	fprintf(out, "cache:     %s of %s\n", format_size(status->cache_used, used),
	        format_size(status->cache_size, size));
	fprintf(out, "daemon:    pid %d, engine %s\n", getpid(), status->engine);
	if (status->shipped_batches)
		fprintf(out, "shipped:   %" PRIu64 " batches are safe on the share, and being published\n",
		        status->shipped_batches);
	if (status->foreign_batches)
		fprintf(out,
		        "others:    %" PRIu64 " batches of other nodes are unpublished; %" PRIu64
		        " wait for `soakfs recover`\n",
		        status->foreign_batches, status->abandoned_batches);
	write_lines(out, "lease:     ", &status->leases);
	write_lines(out, "waiting:   ", &status->waits);
	write_lines(out, "frozen:    ", &status->frozen);
	write_problems(out, status);
	write_lines(out, "warning: ", &status->warnings);
}

/* A byte that is not UTF-8 becomes a lone surrogate, as in Python's os.fsdecode(). JSON is read on terminals too. */
static void write_string(FILE *out, const char *text)
{
	fputc('"', out);
	while (*text) {
		const char *start = text;
		uint32_t point = utf8_next(&text);

		if (point >= UTF8_STRAY_BYTE)
			fprintf(out, "\\udc%02x", (unsigned char)*start);
		else if (!is_printable(point) || point == '"' || point == '\\')
			fprintf(out, "\\u%04x", point);
		else
			fwrite(start, 1, text - start, out);
	}
	fputc('"', out);
}

static void write_list(FILE *out, const char *name, const problem_list *problems)
{
	fprintf(out, "  \"%s\": [", name);
	VEC_FOREACH (problem, *problems) {
		fprintf(out, "%s\n    {\"uid\": %" PRIu32 ", \"path\": ", problem == problems->items ? "" : ",",
		        problem->uid);
		write_string(out, problem->path);
		fputs(", \"cause\": ", out);
		write_string(out, problem->cause);
		fputc('}', out);
	}
	fputs(problems->count ? "\n  ],\n" : "],\n", out);
}

static void write_json(FILE *out, const struct status *status)
{
	const struct {
		const char *name;
		uint64_t value;
	} numbers[] = {
	        {"pending_files", status->pending_files},
	        {"pending_bytes", status->pending_bytes},
	        {"prepared_files", status->prepared_files},
	        {"oldest_pending_ms", status->age / MILLISECOND},
	        {"shipped_batches", status->shipped_batches},
	        {"foreign_batches", status->foreign_batches},
	        {"abandoned_batches", status->abandoned_batches},
	        {"requests", status->requests},
	        {"absorbed", status->absorbed},
	        {"through", status->through},
	        {"published", status->published},
	        {"lookup_hits", status->hits},
	        {"lookup_misses", status->misses},
	        {"share_calls", status->share_calls},
	        {"pack_bytes", status->pack_bytes},
	        {"fetched_bytes", status->fetched_bytes},
	        {"share_time_us", status->share_time / MICROSECOND},
	        {"round_trips_saved", round_trips_saved(status)},
	        {"cache_bytes", status->cache_used},
	        {"cache_limit", status->cache_size},
	        {"pid", getpid()},
	};

	fputs("{\n", out);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		fprintf(out, "  \"%s\": %" PRIu64 ",\n", numbers[i].name, numbers[i].value);
	write_list(out, "errors", &status->errors);
	write_list(out, "conflicts", &status->conflicts);
	write_list(out, "warnings", &status->warnings);
	write_list(out, "leases", &status->leases);
	write_list(out, "waits", &status->waits);
	write_list(out, "frozen", &status->frozen);
	fprintf(out, "  \"engine\": \"%s\"\n}\n", status->engine);
}

static char *label_of(const char *path)
{
	auto_free char *printable = NULL;
	char *label;
	size_t size;
	FILE *out = open_text(&printable, &size);

	write_printable(out, path);
	fclose(out);
	out = open_text(&label, &size);
	fputs("mount=\"", out);
	for (const char *at = printable; *at; at++)
		fprintf(out, "%s%c", *at == '\\' || *at == '"' ? "\\" : "", *at);
	fputc('"', out);
	fclose(out);
	return label;
}

static void write_family(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP soakfs_%s %s\n# TYPE soakfs_%s %s\n", name, help, name, type);
}

static void write_sample(FILE *out, const char *name, const char *label, double value)
{
	fprintf(out, "soakfs_%s{%s} %.15g\n", name, label, value);
}

static void write_metrics(FILE *out, const struct status *status, const char *label)
{
	const struct {
		const char *name, *help;
		double value;
	} numbers[] = {
	        {"queue_files", "Files and folders that are not yet published.", status->pending_files},
	        {"queue_bytes", "Their content.", status->pending_bytes},
	        {"queue_age_seconds", "The age of the oldest queued change.", (double)status->age / SECOND},
	        {"shipped_batches", "Batches that are safe on the share, but not yet published.",
	         status->shipped_batches},
	        {"errors", "Queues that cannot be published.", status->errors.count},
	        {"conflicts", "Conflicts that status lists.", status->conflicts.count},
	        {"warnings", "Warnings that status lists.", status->warnings.count},
	        {"cache_failed_over", "Whether changes go through because the cache disk fails.",
	         status->has_failed_over},
	        {"leases", "Trees whose lease this node holds.", status->leases.count},
	        {"lease_waits", "Users who wait here for another node's lease, counted for each tree.",
	         status->waits.count},
	        {"cache_used_bytes", "Content on the cache disk.", status->cache_used},
	        {"cache_limit_bytes", "The limit on that.", status->cache_size},
	        {"absorbed_total", "Changes of names that were made locally.", status->absorbed},
	        {"through_total", "Changes of names that were made on the share at once.", status->through},
	        {"published_total", "Names published.", status->published},
	        {"lookup_hits_total", "Lookups answered without the share.", status->hits},
	        {"lookup_misses_total", "Lookups that asked the share.", status->misses},
	        {"pack_read_bytes_total", "Content taken into the cache from packs.", status->pack_bytes},
	        {"fetched_bytes_total", "Content taken into the cache from plain files.", status->fetched_bytes},
	};

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		write_family(out, numbers[i].name, strstr(numbers[i].name, "_total") ? "counter" : "gauge",
		             numbers[i].help);
		write_sample(out, numbers[i].name, label, numbers[i].value);
	}
	write_family(out, "share_call_duration_seconds", "summary", "System calls made on the share.");
	write_sample(out, "share_call_duration_seconds_sum", label, (double)status->share_time / SECOND);
	write_sample(out, "share_call_duration_seconds_count", label, status->share_calls);
	write_family(out, "build_info", "gauge", "The serving daemon's version and engine.");
	fprintf(out, "soakfs_build_info{%s,version=\"" SOAKFS_VERSION "\",engine=\"%s\"} 1\n", label, status->engine);
}

char *metrics_of_status(const struct status *status, const char *path)
{
	auto_free char *label = label_of(path);
	char *text;
	size_t size;
	FILE *out = open_text(&text, &size);

	write_metrics(out, status, label);
	fclose(out);
	return text;
}

char *text_of_status(const struct status *status)
{
	return written_by(write_text, status);
}

char *text_of_problems(const struct status *status)
{
	return written_by(write_problems, status);
}

char *json_of_status(const struct status *status)
{
	return written_by(write_json, status);
}
