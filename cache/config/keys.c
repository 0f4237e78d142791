#include "cache/config/internal.h"

#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cache/config/ini.h"
#include "cache/util/spelling.h"
#include "cache/util/units.h"

int loader_refuse(struct loader *loader, const char *format, ...)
{
	char cause[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	if (loader->option)
		loader->message = xprintf("option " TYPED ": %s", loader->option, cause);
	else
		loader->message = xprintf("%s:%u: %s", loader->file, ini_line(loader->ini), cause);
	return -EINVAL;
}

/* Words */

bool is_word(const char *typed, const char *word)
{
	for (; *word; typed++, word++)
		if (tolower((unsigned char)*typed) != *word && !(*word == '_' && (*typed == '-' || *typed == ' ')))
			return false;
	return !*typed;
}

int loader_refuse_word(struct loader *loader, const char *what, const char *typed, const char *const *words)
{
	auto_free char *list = xstrdup(words[0]);

	for (size_t i = 1; words[i]; i++) {
		auto_free char *shorter = list;

		list = xprintf("%s, %s", shorter, words[i]);
	}
	return loader_refuse(loader, "unknown %s " TYPED "; did you mean \"%s\"? The choices are: %s", what, typed,
	                     nearest_word(typed, words), list);
}

/* Returns the value's index in `words`. */
static int choose(struct loader *loader, const struct config_key *key, const char *value, const char *const *words)
{
	for (int i = 0; words[i]; i++)
		if (is_word(value, words[i]))
			return i;

	auto_free char *what = xprintf("%s value", key->name);

	return loader_refuse_word(loader, what, value, words);
}

/* Paths */

char *tidy_path(const char *path)
{
	char *tidy = xcalloc(strlen(path) + 2, 1), *end = tidy;

	for (const char *step = path; *step;) {
		size_t length = strcspn(step, "/");

		if (length > 1 || (length == 1 && *step != '.')) {
			if (step > path)
				*end++ = '/';
			end = mempcpy(end, step, length);
		}
		step += length + (step[length] == '/');
	}
	if (end == tidy)
		*end = '/';
	return tidy;
}

char *relative_pattern(const char *mount_path, const char *typed)
{
	auto_free char *tidy = tidy_path(typed);
	size_t length = strlen(mount_path);
	const char *rest = tidy;

	if (typed[0] == '/' && strncmp(tidy, mount_path, length) == 0 && (!tidy[length] || tidy[length] == '/'))
		rest += length;
	if (!*rest || strcmp(rest, "/") == 0)
		return xstrdup("/");
	return xprintf("%s%s", rest, typed[strlen(typed) - 1] == '/' ? "/" : "");
}

/* Values */

static void *field_of(const struct loader *loader, const struct config_key *key)
{
	return (char *)loader->config + key->offset;
}

struct path_section *loader_rule(const struct loader *loader)
{
	return &loader->config->sections.items[loader->rule];
}

static int set_folder(struct loader *loader, const struct config_key *key, const char *value)
{
	char **field = field_of(loader, key);

	if (value[0] != '/')
		return loader_refuse(loader,
		                     "%s " TYPED " is not an absolute path; write it in full, starting with \"/\"",
		                     key->name, value);
	free(*field);
	*field = tidy_path(value);
	return 0;
}

static int refuse_number(struct loader *loader, const struct config_key *key, const char *value, int error,
                         const char *expected)
{
	return loader_refuse(loader, "%s " TYPED " is %s; write %s", key->name, value,
	                     error == -ERANGE ? "too large" : "not valid", expected);
}

static int set_size(struct loader *loader, const struct config_key *key, const char *value)
{
	uint64_t *field = field_of(loader, key);
	int error = parse_size(value, field);
	char given[32], minimum[32];

	if (error < 0)
		return refuse_number(loader, key, value, error, "a number and K, M, G or T, such as 512M or 1.5G");
	if (*field < key->minimum)
		return loader_refuse(
		        loader, "%s " TYPED " (%s) is too small; give at least %s, or leave it out for the default",
		        key->name, value, format_size(*field, given), format_size(key->minimum, minimum));
	return 0;
}

static int set_duration(struct loader *loader, const struct config_key *key, const char *value)
{
	int error = parse_duration(value, field_of(loader, key));

	if (error < 0)
		return refuse_number(loader, key, value, error,
		                     "a number and ms, s, min, h or d, such as 500ms or 1.5s");
	if (*(const int64_t *)field_of(loader, key) < (int64_t)key->minimum)
		return loader_refuse(loader, "%s is too short; make it at least %llus", key->name,
		                     (unsigned long long)key->minimum / SECOND);
	return 0;
}

static int set_count(struct loader *loader, const struct config_key *key, const char *value)
{
	uint64_t *field = field_of(loader, key);
	char *end;

	*field = strtoull(value, &end, 10);
	if (!isdigit((unsigned char)value[0]) || *end)
		return refuse_number(loader, key, value, -EINVAL, "a whole number in digits alone, such as 2000");
	if (*field > UINT32_MAX)
		return refuse_number(loader, key, value, -ERANGE, "a smaller number");
	return 0;
}

static int set_clients(struct loader *loader, const struct config_key *key, const char *value)
{
	int r = set_count(loader, key, value);
	uint64_t clients = *(uint64_t *)field_of(loader, key);

	if (r < 0 || (clients >= 1 && clients <= 32))
		return r;
	return refuse_number(loader, key, value, clients ? -ERANGE : -EINVAL, "a number from 1 to 32");
}

static const char *const engine_names[] = {
        [ENGINE_AUTO] = "auto", [ENGINE_IO_URING] = "io_uring", [ENGINE_THREADS] = "threads", NULL};

static int set_engine(struct loader *loader, const struct config_key *key, const char *value)
{
	int engine = choose(loader, key, value, engine_names);

	if (engine < 0)
		return engine;
	loader->config->engine = engine;
	return 0;
}

bool has_dots(const char *path)
{
	auto_free char *padded = xprintf("/%s/", path);

	return strstr(padded, "/../");
}

static int add_bypassed(struct loader *loader)
{
	const char *pattern = loader_rule(loader)->pattern;

	if (!loader->rule)
		return loader_refuse(loader, "the whole mount cannot be bypassed; the closest mode is \"through\"");
	auto_free char *tidy = tidy_path(pattern);

	if (!strchr(tidy, '/') || strpbrk(tidy, "*?[\\") || has_dots(tidy))
		return loader_refuse(loader,
		                     "bypass needs one literal folder, not " TYPED "; write it like [path /datasets]",
		                     pattern);
	VEC_PUSH(loader->config->bypassed, xstrdup(tidy + (*tidy == '/')));
	return 0;
}

static int set_mode(struct loader *loader, const struct config_key *key, const char *value)
{
	int mode = choose(loader, key, value, mode_names);

	if (mode < 0 || (mode == MODE_BYPASS && add_bypassed(loader) < 0))
		return -EINVAL;
	loader_rule(loader)->mode = mode;
	loader_rule(loader)->sets_mode = true;
	return 0;
}

static int choose_yes(struct loader *loader, const struct config_key *key, const char *value)
{
	static const char *const pairs[] = {"yes", "no", "true", "false", "on", "off", "1", "0", NULL};
	int index = choose(loader, key, value, pairs);

	return index < 0 ? index : index % 2 == 0;
}

static int set_flag(struct loader *loader, const struct config_key *key, const char *value)
{
	int yes = choose_yes(loader, key, value);

	*(bool *)field_of(loader, key) = yes > 0;
	return MIN(yes, 0);
}

static int set_cache_data(struct loader *loader, const struct config_key *key, const char *value)
{
	int yes = choose_yes(loader, key, value);

	loader_rule(loader)->cache_data = yes > 0;
	loader_rule(loader)->sets_cache_data = true;
	return MIN(yes, 0);
}

static int set_state_dir(struct loader *loader, const struct config_key *key, const char *value)
{
	auto_free char *relative = relative_pattern(loader->mount_path, value);
	auto_free char *tidy = tidy_path(relative);
	const char *path = tidy + (*tidy == '/');

	if (!*path || has_dots(path))
		return loader_refuse(loader, "%s " TYPED " is not a folder inside the share; write it like .soakfs",
		                     key->name, value);
	free(loader->config->state_dir);
	loader->config->state_dir = xstrdup(path);
	return 0;
}

int config_parse_address(const char *text, struct addrinfo **ret_address)
{
	/* A name is not looked up, since a mount must not wait for DNS. */
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
	const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
	auto_free char *host = colon ? xprintf("%.*s", (int)(colon - text), text) : xstrdup("localhost");
	bool has_brackets = *host == '[' && host[strlen(host) - 1] == ']';
	char *end;
	unsigned long number = strtoul(port, &end, 10);

	if (!isdigit((unsigned char)*port) || *end || !number || number > UINT16_MAX ||
	    has_brackets != !!strchr(host, ':'))
		return -EINVAL;
	if (has_brackets)
		host[strlen(host) - 1] = '\0';
	const char *address = is_word(host, "localhost") ? "127.0.0.1" : *host ? host + has_brackets : "0.0.0.0";

	return getaddrinfo(address, port, &hints, ret_address) ? -EINVAL : 0;
}

static int set_listen(struct loader *loader, const struct config_key *key, const char *value)
{
	bool is_off = is_word(value, "off") || is_word(value, "no") || is_word(value, "false");
	struct addrinfo *address = NULL;

	if (!is_off && config_parse_address(value, &address) < 0)
		return refuse_number(loader, key, value, -EINVAL,
		                     "an IP address and a port, such as 127.0.0.1:9477 or [::1]:9477, or off");
	if (address)
		freeaddrinfo(address);
	free(loader->config->listen);
	loader->config->listen = is_off ? NULL : xstrdup(value);
	return 0;
}

/* Writing values. Each reads back exactly. */

static void write_text(FILE *out, const void *field)
{
	const char *text = *(char *const *)field;

	if (text)
		ini_write(out, text);
	else
		fputs("off", out);
}

static void write_size(FILE *out, const void *field)
{
	uint64_t size = *(const uint64_t *)field;
	const char *unit = " KMGTP";

	for (; size && size % KIB == 0 && unit[1]; unit++)
		size /= KIB;
	fprintf(out, "%" PRIu64 "%.*s", size, *unit != ' ', unit);
}

static void write_duration(FILE *out, const void *field)
{
	static const char *const units[] = {"ns", "us", "ms", "s"};
	int64_t duration = *(const int64_t *)field;
	size_t unit = 0;

	for (; duration % 1000 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		duration /= 1000;
	fprintf(out, "%" PRId64 "%s", duration, units[unit]);
}

static void write_count(FILE *out, const void *field)
{
	fprintf(out, "%" PRIu64, *(const uint64_t *)field);
}

static void write_engine(FILE *out, const void *field)
{
	fputs(engine_names[*(const enum engine_kind *)field], out);
}

static void write_flag(FILE *out, const void *field)
{
	fputs(*(const bool *)field ? "yes" : "no", out);
}

/* Keys */

#define FIELD(name) .offset = offsetof(struct config, name)

/* A section's keys stand together. No two keys share a name, which lets an option leave the section out. */
const struct config_key config_keys[] = {
        {"cache", "dir", set_folder, write_text, FIELD(cache_dir)},
        {"cache", "failover_dir", set_folder, write_text, FIELD(failover_dir), .initial = "/run/soakfs"},
        {"cache", "size", set_size, write_size, FIELD(cache_size), .minimum = 16 * MIB},
        {"cache", "min_free", set_size, write_size, FIELD(min_free), .minimum = 1},
        {"cache", "memory", set_size, write_size, FIELD(memory), .initial = "512M", .minimum = 64 * MIB},
        {"cache", "ttl", set_duration, write_duration, FIELD(ttl), .initial = "1s"},
        {"cache", "package_ttl", set_duration, write_duration, FIELD(package_ttl), .initial = "60s"},
        {"flush", "absorb", set_flag, write_flag, FIELD(absorb), .initial = "yes"},
        {"flush", "delay", set_duration, write_duration, FIELD(delay), .initial = "1s"},
        {"flush", "max_delay", set_duration, write_duration, FIELD(max_delay), .initial = "30s"},
        {"flush", "large_file", set_size, write_size, FIELD(large_file), .initial = "64M"},
        {"flush", "iops", set_count, write_count, FIELD(iops), .initial = "0"},
        {"flush", "clients", set_clients, write_count, FIELD(clients), .initial = "8"},
        {"flush", "engine", set_engine, write_engine, FIELD(engine), .initial = "auto"},
        {PATH_SECTION, "mode", set_mode, .initial = "auto"},
        {PATH_SECTION, "cache_data", set_cache_data, .initial = "no"},
        {"share", "state_dir", set_state_dir, write_text, FIELD(state_dir), .initial = ".soakfs"},
        {"share", "lease_timeout", set_duration, write_duration, FIELD(lease_timeout), .initial = "60s",
         .minimum = SECOND},
        {"share", "pack_size", set_size, write_size, FIELD(pack_size), .initial = "20G"},
        {"share", "passthrough", set_flag, write_flag, FIELD(passthrough), .initial = "yes"},
        {"metrics", "listen", set_listen, write_text, FIELD(listen), .initial = "off"},
};
