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
	write_lines(out, "           ", &status->queued);
	if (!status->is_absorbing)
		fputs("absorbing: off\n", out);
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
	VEC_FOREACH (usage, status->users)
		fprintf(out,
		        "user:      uid %" PRIu32 " has %" PRIu64
		        " files (%s) queued, %s in local folders, and %" PRIu64 " files open\n",
		        usage->uid, usage->pending_files, format_size(usage->pending_bytes, size),
		        format_size(usage->local_bytes, used), usage->open_files);
	write_lines(out, "pack:      ", &status->packs);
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

static void write_users(FILE *out, const struct status *status)
{
	fputs("  \"users\": [", out);
	VEC_FOREACH (usage, status->users)
		fprintf(out,
		        "%s\n    {\"uid\": %" PRIu32 ", \"pending_files\": %" PRIu64 ", \"pending_bytes\": %" PRIu64
		        ", \"local_bytes\": %" PRIu64 ", \"open_files\": %" PRIu64 "}",
		        usage == status->users.items ? "" : ",", usage->uid, usage->pending_files, usage->pending_bytes,
		        usage->local_bytes, usage->open_files);
	fputs(status->users.count ? "\n  ],\n" : "],\n", out);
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
	write_list(out, "packs", &status->packs);
	write_list(out, "queued", &status->queued);
	write_users(out, status);
	fputs("  \"mount\": ", out);
	write_string(out, status->mount);
	fprintf(out, ",\n  \"absorbing\": %s,\n", status->is_absorbing ? "true" : "false");
	fprintf(out, "  \"engine\": \"%s\"\n}\n", status->engine);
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
