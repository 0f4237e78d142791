#include "cache/config/internal.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "cache/config/ini.h"
#include "cache/config/pattern.h"

struct sighting {
	const struct config_key *key;
	unsigned line;
	char pattern[];
};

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

static int enter_section(struct loader *loader, const char *typed)
{
	const char *names[KEY_COUNT + 1] = {0};
	size_t count = 0;

	for (const struct config_key *key = config_keys; key < config_keys + KEY_COUNT; key++) {
		if (is_word(typed, key->section)) {
			loader->section = key->section;
			return 0;
		}
		if (!count || strcmp(names[count - 1], key->section) != 0)
			names[count++] = key->section;
	}
	return loader_refuse_word(loader, "section", typed, names);
}

static bool in_section(const struct loader *loader, const struct config_key *key)
{
	return !loader->section || strcmp(loader->section, key->section) == 0;
}

/* Returns NULL once it has refused. */
static const struct config_key *find_key(struct loader *loader, const char *typed)
{
	const char *names[KEY_COUNT + 1] = {0};
	size_t count = 0;

	for (const struct config_key *key = config_keys; key < config_keys + KEY_COUNT; key++) {
		if (!is_word(typed, key->name)) {
			if (in_section(loader, key))
				names[count++] = key->name;
			continue;
		}
		if (!in_section(loader, key) || (!loader->section && !loader->option && !loader->in_share))
			loader_refuse(loader, "key \"%s\" is out of place; put it in a [%s%s] section", key->name,
			              key->section, strcmp(key->section, PATH_SECTION) == 0 ? " PATTERN" : "");
		else
			return key;
		return NULL;
	}
	loader_refuse_word(loader, "key", typed, names);
	return NULL;
}

/* Also takes SECTION.KEY, which then becomes the section at hand; "path" means `[path /]`. */
static const struct config_key *find_full_key(struct loader *loader, char *typed)
{
	if (strchr(typed, '.')) {
		loader->rule = 0;
		if (enter_section(loader, ini_unwrap(strsep(&typed, "."))) < 0)
			return NULL;
	}
	return find_key(loader, ini_unwrap(typed));
}

static int set_key(struct loader *loader, const struct config_key *key, const char *value)
{
	if (!*value)
		return loader_refuse(loader, "%s has no value; give one, or leave the key out for the default",
		                     key->name);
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

static int refuse_repeat(struct loader *loader, const struct config_key *key)
{
	auto_free char *pattern = loader->in_share ? xprintf("\n%s", share_of(loader)->path)
	                                           : xstrdup(key->write ? "" : loader_rule(loader)->pattern);
	struct sighting *sighting = xcalloc(1, sizeof(*sighting) + strlen(pattern) + 1);

	sighting->key = key;
	sighting->line = ini_line(loader->ini);
	memcpy(sighting->pattern, pattern, strlen(pattern) + 1);

	struct sighting **first = tsearch(sighting, &loader->seen, compare_sightings);

	if (first && *first == sighting)
		return 0;
	free(sighting);
	if (!first)
		return loader_refuse(loader, "out of memory");
	return loader_refuse(loader, "key \"%s\" is repeated: line %u sets it already; remove one of the two",
	                     key->name, (*first)->line);
}

static int start_rule(struct loader *loader, const char *typed)
{
	struct pattern *pattern;
	const char *cause;

	if (!*typed)
		return loader_refuse(loader,
		                     "[path] needs a pattern; write [path /scratch], or [path /] for the whole mount");
	if (strncmp(typed, "~/", 2) == 0)
		return loader_refuse(loader, "bad pattern " TYPED ": \"~\" is not expanded; write the path in full",
		                     typed);
	auto_free char *relative = relative_pattern(loader->mount_path, typed);

	loader->rule = 0;
	if (strcmp(relative, "/") == 0)
		return 0;
	if (pattern_compile(relative, &pattern, &cause) < 0)
		return loader_refuse(loader, "bad pattern " TYPED ": %s", typed, cause);
	pattern_free(pattern);
	loader->rule = loader->config->sections.count;
	VEC_PUSH(loader->config->sections, (struct path_section){.pattern = xstrdup(relative)});
	return 0;
}

static int start_share(struct loader *loader, const char *typed)
{
	if (*typed != '/' || has_dots(typed) || strpbrk(typed, "*?"))
		return loader_refuse(loader, TYPED " is not where a share is mounted; write it like [share /mnt/vast]",
		                     typed);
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
	for (const struct config_key *key = config_keys; key < config_keys + KEY_COUNT; key++)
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
		return loader_refuse(loader,
		                     TYPED
		                     " could be for one share or for all; write it as \"%.200s\" for this one, or move "
		                     "it out of [share %.200s]",
		                     item->word, strchr(item->word, '.') + 1, share->path);
	const struct config_key *key = find_full_key(loader, item->word);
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
		return loader_refuse(loader, "unexpected " TYPED " in the section header; write [%s]", item->text,
		                     loader->section);
	return 0;
}

static int load_setting(struct loader *loader, const struct ini_item *item)
{
	const char *section = loader->section;
	size_t rule = loader->rule;
	const struct config_key *key = find_full_key(loader, item->word);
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
	return result < 0 ? loader_refuse(loader, "%s", cause) : 0;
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
		return loader_refuse(loader, "there is no \"=\"; write KEY=VALUE, such as size=10G");
	const struct config_key *key = find_full_key(loader, name);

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
	for (const struct config_key *key = config_keys; key < config_keys + KEY_COUNT; key++) {
		const void *field = (const char *)config + key->offset;

		if (!key->write)
			continue;
		if (key == config_keys || strcmp(key[-1].section, key->section) != 0)
			fprintf(out, "%s[%s]\n", key == config_keys ? "" : "\n", key->section);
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
