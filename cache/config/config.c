#include "cache/config/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cache/config/ini.h"
#include "cache/config/pattern.h"
#include "cache/util/spelling.h"
#include "cache/util/units.h"

#define DEFAULT_ROOT "/var/lib/soakfs"
#define SHARE_SECTION "share"
#define PATH_SECTION "path"
/* Quotes what the user typed, cut short so that a huge line cannot push the advice out of a message. */
#define TYPED "\"%.200s\""

struct setting {
	const struct key *key;
	const char *value;
};

struct loader {
	struct config *config;
	char *mount_path;
	/* Where the text at hand came from: an option if that is set, or else the line that `ini` read last. */
	const char *file, *option;
	struct ini *ini;
	const char *section;
	size_t rule;             /* the [path] section at hand, in the config's list */
	bool in_share;           /* the section at hand is the last of the config's `shares` */
	VEC(struct setting) own; /* from those that are about this mount */
	void *seen;              /* a search tree of struct sighting */
	char *message;
};

struct key {
	const char *section, *name;
	int (*set)(struct loader *loader, const struct key *key, const char *value);
	void (*write)(FILE *out, const void *field); /* NULL for the keys of [path] */
	size_t offset;
	const char *initial;
	uint64_t minimum;
};

struct sighting {
	const struct key *key;
	unsigned line;
	char pattern[];
};

__attribute__((format(printf, 2, 3))) static int refuse(struct loader *loader, const char *format, ...)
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

/* Ignores letter case, and takes "max-delay" and "max delay" for "max_delay". */
static bool is_word(const char *typed, const char *word)
{
	for (; *word; typed++, word++)
		if (tolower((unsigned char)*typed) != *word && !(*word == '_' && (*typed == '-' || *typed == ' ')))
			return false;
	return !*typed;
}

static int refuse_word(struct loader *loader, const char *what, const char *typed, const char *const *words)
{
	auto_free char *list = xstrdup(words[0]);

	for (size_t i = 1; words[i]; i++) {
		auto_free char *shorter = list;

		list = xprintf("%s, %s", shorter, words[i]);
	}
	return refuse(loader, "unknown %s " TYPED "; did you mean \"%s\"? The choices are: %s", what, typed,
	              nearest_word(typed, words), list);
}

/* Returns the value's index in `words`. */
static int choose(struct loader *loader, const struct key *key, const char *value, const char *const *words)
{
	for (int i = 0; words[i]; i++)
		if (is_word(value, words[i]))
			return i;

	auto_free char *what = xprintf("%s value", key->name);

	return refuse_word(loader, what, value, words);
}

/* Paths */

/* Drops trailing and repeated slashes and "." steps. A path that starts with "." comes to start with a slash. */
static char *tidy_path(const char *path)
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

/*
 * Slashes become dashes, and a real dash is escaped, so the mount's path can be read back from the name. A name
 * too long for one folder goes on in a subfolder of one that ends in "%", as no whole name does.
 */
static char *cache_name(const char *mount_path)
{
	auto_free char *name = xcalloc(strlen(mount_path) + 1, sizeof("%/%00"));
	char *end = name, *step = name;

	for (const char *at = mount_path + (strlen(mount_path) > 1); *at; at++) {
		unsigned char c = *at;

		if (end - step > NAME_MAX - (int)strlen("%00%"))
			step = end = stpcpy(end, "%/");
		if (c == '/')
			*end++ = '-';
		else if (c == '-' || c == '%' || c <= ' ' || c == 0x7f || (c == '.' && end == step))
			end += sprintf(end, "%%%02x", c);
		else
			*end++ = *at;
	}
	return xstrdup(name);
}

/* Takes the mount's own path off the front of an absolute pattern. */
static char *relative_pattern(const char *mount_path, const char *typed)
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

static void *field_of(const struct loader *loader, const struct key *key)
{
	return (char *)loader->config + key->offset;
}

static struct path_section *rule_of(const struct loader *loader)
{
	return &loader->config->sections.items[loader->rule];
}

static int set_folder(struct loader *loader, const struct key *key, const char *value)
{
	char **field = field_of(loader, key);

	if (value[0] != '/')
		return refuse(loader, "%s " TYPED " is not an absolute path; write it in full, starting with \"/\"",
		              key->name, value);
	free(*field);
	*field = tidy_path(value);
	return 0;
}

static int refuse_number(struct loader *loader, const struct key *key, const char *value, int error,
                         const char *expected)
{
	return refuse(loader, "%s " TYPED " is %s; write %s", key->name, value,
	              error == -ERANGE ? "too large" : "not valid", expected);
}

static int set_size(struct loader *loader, const struct key *key, const char *value)
{
	uint64_t *field = field_of(loader, key);
	int error = parse_size(value, field);
	char given[32], minimum[32];

	if (error < 0)
		return refuse_number(loader, key, value, error, "a number and K, M, G or T, such as 512M or 1.5G");
	if (*field < key->minimum)
		return refuse(loader,
		              "%s " TYPED " (%s) is too small; give at least %s, or leave it out for the default",
		              key->name, value, format_size(*field, given), format_size(key->minimum, minimum));
	return 0;
}

static int set_duration(struct loader *loader, const struct key *key, const char *value)
{
	int error = parse_duration(value, field_of(loader, key));

	if (error < 0)
		return refuse_number(loader, key, value, error,
		                     "a number and ms, s, min, h or d, such as 500ms or 1.5s");
	if (*(const int64_t *)field_of(loader, key) < (int64_t)key->minimum)
		return refuse(loader, "%s is too short; make it at least %llus", key->name,
		              (unsigned long long)key->minimum / SECOND);
	return 0;
}

static int set_count(struct loader *loader, const struct key *key, const char *value)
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

static const char *const engine_names[] = {
        [ENGINE_AUTO] = "auto", [ENGINE_IO_URING] = "io_uring", [ENGINE_THREADS] = "threads", NULL};

static int set_engine(struct loader *loader, const struct key *key, const char *value)
{
	int engine = choose(loader, key, value, engine_names);

	if (engine < 0)
		return engine;
	loader->config->engine = engine;
	return 0;
}

static bool has_dots(const char *path)
{
	auto_free char *padded = xprintf("/%s/", path);

	return strstr(padded, "/../");
}

static int add_bypassed(struct loader *loader)
{
	const char *pattern = rule_of(loader)->pattern;

	if (!loader->rule)
		return refuse(loader, "the whole mount cannot be bypassed; the closest mode is \"through\"");
	auto_free char *tidy = tidy_path(pattern);

	if (!strchr(tidy, '/') || strpbrk(tidy, "*?[\\") || has_dots(tidy))
		return refuse(loader, "bypass needs one literal folder, not " TYPED "; write it like [path /datasets]",
		              pattern);
	VEC_PUSH(loader->config->bypassed, xstrdup(tidy + (*tidy == '/')));
	return 0;
}

static int set_mode(struct loader *loader, const struct key *key, const char *value)
{
	int mode = choose(loader, key, value, mode_names);

	if (mode < 0 || (mode == MODE_BYPASS && add_bypassed(loader) < 0))
		return -EINVAL;
	rule_of(loader)->mode = mode;
	rule_of(loader)->sets_mode = true;
	return 0;
}

static int choose_yes(struct loader *loader, const struct key *key, const char *value)
{
	static const char *const pairs[] = {"yes", "no", "true", "false", "on", "off", "1", "0", NULL};
	int index = choose(loader, key, value, pairs);

	return index < 0 ? index : index % 2 == 0;
}

static int set_flag(struct loader *loader, const struct key *key, const char *value)
{
	int yes = choose_yes(loader, key, value);

	*(bool *)field_of(loader, key) = yes > 0;
	return MIN(yes, 0);
}

static int set_cache_data(struct loader *loader, const struct key *key, const char *value)
{
	int yes = choose_yes(loader, key, value);

	rule_of(loader)->cache_data = yes > 0;
	rule_of(loader)->sets_cache_data = true;
	return MIN(yes, 0);
}

static int set_state_dir(struct loader *loader, const struct key *key, const char *value)
{
	auto_free char *relative = relative_pattern(loader->mount_path, value);
	auto_free char *tidy = tidy_path(relative);
	const char *path = tidy + (*tidy == '/');

	if (!*path || has_dots(path))
		return refuse(loader, "%s " TYPED " is not a folder inside the share; write it like .soakfs", key->name,
		              value);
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

static int set_listen(struct loader *loader, const struct key *key, const char *value)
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
static const struct key keys[] = {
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

static int enter_section(struct loader *loader, const char *typed)
{
	const char *names[ARRAY_SIZE(keys) + 1] = {0};
	size_t count = 0;

	for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
		if (is_word(typed, key->section)) {
			loader->section = key->section;
			return 0;
		}
		if (!count || strcmp(names[count - 1], key->section) != 0)
			names[count++] = key->section;
	}
	return refuse_word(loader, "section", typed, names);
}

static bool in_section(const struct loader *loader, const struct key *key)
{
	return !loader->section || strcmp(loader->section, key->section) == 0;
}

/* Returns NULL once it has refused. */
static const struct key *find_key(struct loader *loader, const char *typed)
{
	const char *names[ARRAY_SIZE(keys) + 1] = {0};
	size_t count = 0;

	for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
		if (!is_word(typed, key->name)) {
			if (in_section(loader, key))
				names[count++] = key->name;
			continue;
		}
		if (!in_section(loader, key) || (!loader->section && !loader->option && !loader->in_share))
			refuse(loader, "key \"%s\" is out of place; put it in a [%s%s] section", key->name,
			       key->section, strcmp(key->section, PATH_SECTION) == 0 ? " PATTERN" : "");
		else
			return key;
		return NULL;
	}
	refuse_word(loader, "key", typed, names);
	return NULL;
}

/* Also takes SECTION.KEY, which then becomes the section at hand; "path" means `[path /]`. */
static const struct key *find_full_key(struct loader *loader, char *typed)
{
	if (strchr(typed, '.')) {
		loader->rule = 0;
		if (enter_section(loader, ini_unwrap(strsep(&typed, "."))) < 0)
			return NULL;
	}
	return find_key(loader, ini_unwrap(typed));
}

static int set_key(struct loader *loader, const struct key *key, const char *value)
{
	if (!*value)
		return refuse(loader, "%s has no value; give one, or leave the key out for the default", key->name);
	return key->set(loader, key, value);
}

/* The file */

static int compare_sightings(const void *left, const void *right)
{
	const struct sighting *a = left, *b = right;

	return a->key == b->key ? strcmp(a->pattern, b->pattern) : (int)(a->key - b->key);
}

static struct share_section *share_of(const struct loader *loader)
{
	return &loader->config->shares.items[loader->config->shares.count - 1];
}

static int refuse_repeat(struct loader *loader, const struct key *key)
{
	auto_free char *pattern = loader->in_share ? xprintf("\n%s", share_of(loader)->path)
	                                           : xstrdup(key->write ? "" : rule_of(loader)->pattern);
	struct sighting *sighting = xcalloc(1, sizeof(*sighting) + strlen(pattern) + 1);

	sighting->key = key;
	sighting->line = ini_line(loader->ini);
	memcpy(sighting->pattern, pattern, strlen(pattern) + 1);

	struct sighting **first = tsearch(sighting, &loader->seen, compare_sightings);

	if (first && *first == sighting)
		return 0;
	free(sighting);
	if (!first)
		return refuse(loader, "out of memory");
	return refuse(loader, "key \"%s\" is repeated: line %u sets it already; remove one of the two", key->name,
	              (*first)->line);
}

static int start_rule(struct loader *loader, const char *typed)
{
	struct pattern *pattern;
	const char *cause;

	if (!*typed)
		return refuse(loader, "[path] needs a pattern; write [path /scratch], or [path /] for the whole mount");
	if (strncmp(typed, "~/", 2) == 0)
		return refuse(loader, "bad pattern " TYPED ": \"~\" is not expanded; write the path in full", typed);
	auto_free char *relative = relative_pattern(loader->mount_path, typed);

	loader->rule = 0;
	if (strcmp(relative, "/") == 0)
		return 0;
	if (pattern_compile(relative, &pattern, &cause) < 0)
		return refuse(loader, "bad pattern " TYPED ": %s", typed, cause);
	pattern_free(pattern);
	loader->rule = loader->config->sections.count;
	VEC_PUSH(loader->config->sections, (struct path_section){.pattern = xstrdup(relative)});
	return 0;
}

static int start_share(struct loader *loader, const char *typed)
{
	if (*typed != '/' || has_dots(typed) || strpbrk(typed, "*?"))
		return refuse(loader, TYPED " is not where a share is mounted; write it like [share /mnt/vast]", typed);
	VEC_PUSH(loader->config->shares, (struct share_section){tidy_path(typed), xstrdup("")});
	loader->in_share = true;
	loader->section = NULL;
	loader->rule = 0;
	return 0;
}

static void start_config(struct loader *loader)
{
	loader->config = xcalloc(1, sizeof(*loader->config));
	VEC_PUSH(loader->config->sections, (struct path_section){.pattern = xstrdup("/")});
	for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++)
		if (key->initial)
			key->set(loader, key, key->initial);
}

/* It is only tried now, since it outranks what the rest of the file sets for all shares. */
static int load_share_setting(struct loader *loader, const struct ini_item *item)
{
	struct config *config = loader->config;
	struct share_section *share = share_of(loader);
	char *settings;
	size_t size;

	if (strchr(item->word, '.'))
		return refuse(loader,
		              TYPED " could be for one share or for all; write it as \"%.200s\" for this one, or move "
		                    "it out of [share %.200s]",
		              item->word, strchr(item->word, '.') + 1, share->path);
	const struct key *key = find_full_key(loader, item->word);
	int error = key ? refuse_repeat(loader, key) : -EINVAL;

	if (error < 0)
		return error;
	start_config(loader);
	error = set_key(loader, key, item->text);
	config_free(loader->config);
	loader->config = config;
	if (path_is_under(loader->mount_path, share->path))
		VEC_PUSH(loader->own, (struct setting){key, item->text});
	FILE *out = open_text(&settings, &size);

	fprintf(out, "%s%s = ", share->settings, key->name);
	ini_write(out, item->text);
	fputc('\n', out);
	fclose(out);
	free(share->settings);
	share->settings = settings;
	return error;
}

static int load_section(struct loader *loader, const struct ini_item *item)
{
	int error = enter_section(loader, item->word);

	if (error < 0)
		return error;
	loader->in_share = false;
	if (is_word(item->word, SHARE_SECTION) && *item->text)
		return start_share(loader, item->text);
	if (is_word(item->word, PATH_SECTION))
		return start_rule(loader, item->text);
	if (*item->text)
		return refuse(loader, "unexpected " TYPED " in the section header; write [%s]", item->text,
		              loader->section);
	return 0;
}

static int load_setting(struct loader *loader, const struct ini_item *item)
{
	const char *section = loader->section;
	size_t rule = loader->rule;
	const struct key *key = find_full_key(loader, item->word);
	int error = key ? refuse_repeat(loader, key) : -EINVAL;

	if (error >= 0)
		error = set_key(loader, key, item->text);
	loader->section = section;
	loader->rule = rule;
	return error;
}

static int load_file(struct loader *loader, bool must_exist)
{
	int result = ini_open(loader->file, &loader->ini);
	struct ini_item item;
	const char *cause;

	if (result == -ENOENT && !must_exist)
		return 0;
	if (result < 0) {
		loader->message =
		        xprintf("cannot read config file %s: %s; check that this is the file you meant", loader->file,
		                result == -EFBIG ? "it is larger than 1 MiB" : strerror(-result));
		return result;
	}
	while ((result = ini_next(loader->ini, &item, &cause)) > 0) {
		result = item.kind == INI_SECTION ? load_section(loader, &item)
		         : loader->in_share       ? load_share_setting(loader, &item)
		                                  : load_setting(loader, &item);
		if (result < 0)
			return result;
	}
	loader->in_share = false;
	loader->rule = 0;
	VEC_FOREACH (setting, loader->own)
		set_key(loader, setting->key, setting->value);
	return result < 0 ? refuse(loader, "%s", cause) : 0;
}

/* Options */

static int load_option(struct loader *loader, const char *option)
{
	auto_free char *copy = xstrdup(option);
	char *value = copy, *name = strsep(&value, "=");

	loader->option = option;
	loader->section = NULL;
	loader->rule = 0;
	if (!value)
		return refuse(loader, "there is no \"=\"; write KEY=VALUE, such as size=10G");
	const struct key *key = find_full_key(loader, name);

	return key ? set_key(loader, key, ini_unwrap(value)) : -EINVAL;
}

/* Rules */

static uint32_t add_rule(struct rules *rules, const char *text)
{
	struct pattern *pattern = NULL;
	const char *cause;

	/* start_rule() has checked it. */
	pattern_compile(text, &pattern, &cause);
	return rules_add(rules, pattern);
}

static void make_rules(struct config *config)
{
	struct rules *rules = config->rules = rules_new();

	if (!config->absorb)
		rules_forbid_absorbing(rules);
	VEC_FOREACH (section, config->sections) {
		section->rank = section == config->sections.items ? RANK_DEFAULT : add_rule(rules, section->pattern);
		if (section->sets_mode)
			rules_set_mode(rules, section->rank, section->mode);
		if (section->sets_cache_data)
			rules_set_cache_data(rules, section->rank, section->cache_data);
	}
}

int config_load(const char *mount_path, const char *file, char *const *options, struct config **ret_config,
                char **ret_message)
{
	struct loader loader = {

	        .mount_path = tidy_path(mount_path),
	        .file = file ? file : CONFIG_DEFAULT_FILE,
	};

	start_config(&loader);

	int error = load_file(&loader, file != NULL);

	for (; error == 0 && options && *options; options++)
		error = load_option(&loader, *options);

	tdestroy(loader.seen, free);
	ini_close(loader.ini);
	loader.config->has_default_dir = !loader.config->cache_dir;
	loader.config->cache_name = cache_name(loader.mount_path);
	loader.config->cache_root = xstrdup(loader.config->cache_dir ? loader.config->cache_dir : DEFAULT_ROOT);
	if (loader.config->has_default_dir)
		loader.config->cache_dir = path_join(DEFAULT_ROOT, loader.config->cache_name);
	free(loader.own.items);
	free(loader.mount_path);
	if (error < 0) {
		config_free(loader.config);
		*ret_message = loader.message;
		return error;
	}
	make_rules(loader.config);
	*ret_config = loader.config;
	return 0;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	rules_free(config->rules);
	VEC_FOREACH (path, config->bypassed)
		free(*path);
	free(config->bypassed.items);
	VEC_FOREACH (section, config->sections)
		free(section->pattern);
	free(config->sections.items);
	VEC_FOREACH (share, config->shares) {
		free(share->path);
		free(share->settings);
	}
	free(config->shares.items);
	free(config->cache_root);
	free(config->cache_name);
	free(config->listen);
	free(config->state_dir);
	free(config->cache_dir);
	free(config->failover_dir);
	free(config);
}

/* Showing a config */

void config_write_header(const char *pattern, FILE *out)
{
	fputs("[" PATH_SECTION " ", out);
	ini_write(out, pattern);
	fputc(']', out);
}

static void write_path_section(const struct path_section *section, FILE *out)
{
	fputc('\n', out);
	config_write_header(section->pattern, out);
	fputc('\n', out);
	if (section->sets_mode)
		fprintf(out, "mode = %s\n", mode_name(section->mode));
	if (section->sets_cache_data)
		fprintf(out, "cache_data = %s\n", section->cache_data ? "yes" : "no");
}

void config_write(const struct config *config, FILE *out)
{
	for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
		const void *field = (const char *)config + key->offset;

		if (!key->write)
			continue;
		if (key == keys || strcmp(key[-1].section, key->section) != 0)
			fprintf(out, "%s[%s]\n", key == keys ? "" : "\n", key->section);
		if (field == &config->cache_size && !config->cache_size) {
			fputs("# size: half of the free space\n", out);
		} else if (field == &config->min_free && !config->min_free) {
			fputs("# min_free: a twentieth of the disk, up to 4G\n", out);
		} else if (field == &config->cache_dir && !config->cache_dir) {
			fputs("# dir: in " DEFAULT_ROOT ", named after the mount\n", out);
		} else {
			fprintf(out, "%s = ", key->name);
			key->write(out, field);
			fputc('\n', out);
		}
	}
	VEC_FOREACH (section, config->sections)
		write_path_section(section, out);
	VEC_FOREACH (share, config->shares) {
		fputs("\n[" SHARE_SECTION " ", out);
		ini_write(out, share->path);
		fprintf(out, "]\n%s", share->settings);
	}
}

const struct path_section *config_section(const struct config *config, uint32_t rank)
{
	VEC_FOREACH (section, config->sections)
		if (section->rank == rank)
			return section;
	return NULL;
}

bool config_bypasses(const struct config *config, const char *relative)
{
	VEC_FOREACH (folder, config->bypassed)
		if (path_is_under(relative, *folder))
			return true;
	return false;
}
