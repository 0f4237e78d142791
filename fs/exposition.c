#include "fs/exposition.h"
#include "cache/inode/status.h"
#include "cache/share/share.h"
#include "cache/util/version.h"
#include "fs/trace.h"

#include <inttypes.h>
#include <string.h>

#define FAMILY_START "# HELP "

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

static void write_histogram(FILE *out, const char *name, const char *label, const struct histogram *histogram)
{
	uint64_t count = 0;

	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
		count += histogram->counts[i];
		fprintf(out, "soakfs_%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", name, label,
		        (double)histogram_bounds[i] / SECOND, count);
	}
	count += histogram->counts[HISTOGRAM_BOUNDS];
	fprintf(out, "soakfs_%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, label, count);
	fprintf(out, "soakfs_%s_sum{%s} %.15g\n", name, label, (double)histogram->sum / SECOND);
	fprintf(out, "soakfs_%s_count{%s} %" PRIu64 "\n", name, label, count);
}

static void write_times(FILE *out, const struct trace *trace, const char *label)
{
	write_family(out, "share_call_duration_seconds", "histogram", "System calls made on the share.");
	write_histogram(out, "share_call_duration_seconds", label, &share_call_times);
	write_family(out, "request_duration_seconds", "histogram", "Calls that programs have made on the mount.");
	for (enum call_kind kind = 0; kind < CALL_KINDS; kind++) {
		auto_free char *labels = xprintf("%s,call=\"%s\"", label, call_kind_names[kind]);

		write_histogram(out, "request_duration_seconds", labels, trace_times(trace, kind));
	}
}

static uint64_t local_bytes(const struct status *status)
{
	uint64_t total = 0;

	VEC_FOREACH (usage, status->users)
		total += usage->local_bytes;
	return total;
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
	        {"absorbing", "Whether changes may be absorbed.", status->is_absorbing},
	        {"leases", "Trees whose lease this node holds.", status->leases.count},
	        {"lease_waits", "Users who wait here for another node's lease, counted for each tree.",
	         status->waits.count},
	        {"cache_used_bytes", "Content on the cache disk.", status->cache_used},
	        {"cache_limit_bytes", "The limit on that.", status->cache_size},
	        {"cache_local_bytes", "The part of it that is in local folders.", local_bytes(status)},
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
	write_family(out, "build_info", "gauge", "The serving daemon's version, commit and engine.");
	fprintf(out, "soakfs_build_info{%s,version=\"" SOAKFS_VERSION "\",commit=\"%s\",engine=\"%s\"} 1\n", label,
	        soakfs_commit, status->engine);
}

char *exposition_of(const struct server *server)
{
	struct status status;
	char *text;
	size_t size;

	cache_status(server->cache, ROOT_INO, ALL_USERS, &status);
	auto_free char *label = label_of(status.mount);
	FILE *out = open_text(&text, &size);

	write_metrics(out, &status, label);
	write_times(out, server->trace, label);
	fclose(out);
	status_clear(&status);
	return text;
}

struct family {
	const char *help, *type;
	VEC(const char *) samples;
};
typedef VEC(struct family) family_list;

/* During an upgrade, daemons may differ in what they have and in how they describe it. */
static struct family *family_for(family_list *families, const char *help)
{
	size_t length = strlen(FAMILY_START) + strcspn(help + strlen(FAMILY_START), " ") + 1;

	VEC_FOREACH (family, *families)
		if (strncmp(family->help, help, length) == 0)
			return family;
	VEC_PUSH(*families, (struct family){.help = help, .type = ""});
	return &families->items[families->count - 1];
}

char *exposition_merge(char **texts, size_t count)
{
	family_list families = {0};
	char *merged;
	size_t size;
	FILE *out = open_text(&merged, &size);

	for (size_t i = 0; i < count; i++) {
		struct family *family = NULL;

		for (char *rest = texts[i], *line; (line = strsep(&rest, "\n")) && *line;) {
			if (strncmp(line, FAMILY_START, strlen(FAMILY_START)) == 0)
				family = family_for(&families, line);
			else if (family && *line == '#')
				family->type = line;
			else if (family)
				VEC_PUSH(family->samples, line);
		}
	}
	VEC_FOREACH (family, families) {
		fprintf(out, "%s\n%s\n", family->help, family->type);
		VEC_FOREACH (sample, family->samples)
			fprintf(out, "%s\n", *sample);
		free(family->samples.items);
	}
	free(families.items);
	fclose(out);
	return merged;
}
