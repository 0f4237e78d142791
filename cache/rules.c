#include "cache/rules.h"

#include <string.h>

#include "cache/pattern.h"

enum {
	RANK_THROUGH = RANK_DEFAULT + 1,
	RANK_PACKAGE,
	RANK_CACHE,
	RANK_FIRST_OWN,
};

struct rule {
	struct pattern *pattern;
	enum mode mode;
	bool cache_data;
	bool sets_mode, sets_cache_data;
};

struct rules {
	struct rule root;
	VEC(struct rule) own; /* by rising rank */
};

const char *const mode_names[] = {
        [MODE_AUTO] = "auto",       [MODE_BACK] = "back",   [MODE_PACKAGE] = "package", [MODE_CACHE] = "cache",
        [MODE_THROUGH] = "through", [MODE_LOCAL] = "local", [MODE_BYPASS] = "bypass",   NULL,
};

const char *mode_name(enum mode mode)
{
	return mode_names[mode];
}

/* The built-in rules are code and not patterns: with constant words, most tests compile to one comparison. */

static inline bool starts_with(const struct split_path *path, const char *word)
{
	return path->name_length >= strlen(word) && memcmp(path->name, word, strlen(word)) == 0;
}

static inline bool is_named(const struct split_path *path, const char *word)
{
	return path->name_length == strlen(word) && starts_with(path, word);
}

static inline bool parent_is_named(const struct split_path *path, const char *word)
{
	size_t length = strlen(word);

	if ((size_t)(path->name - path->start) <= length)
		return false;

	const char *parent = path->name - 1 - length;

	return (parent == path->start || parent[-1] == '/') && memcmp(parent, word, length) == 0;
}

static bool is_checkpoint_folder(const struct split_path *path)
{
	return starts_with(path, "checkpoint") || strstr(path->name, "-checkpoint") || strstr(path->name, "ckpt");
}

static bool is_package_folder(const struct split_path *path, unsigned markers)
{
	return (markers & MARKER_CONDA_ENV) || is_named(path, "site-packages") || is_named(path, "dist-packages") ||
	       is_named(path, "node_modules") || (is_named(path, "python") && parent_is_named(path, "uv"));
}

static bool is_cache_folder(const struct split_path *path, unsigned markers)
{
	if (markers & MARKER_UV_CACHE)
		return true;
	if (is_named(path, "pkgs"))
		return (markers & MARKER_CONDA_CACHE) || parent_is_named(path, ".conda");
	if (is_named(path, "pip") || is_named(path, "uv"))
		return parent_is_named(path, ".cache");
	return is_named(path, "__pycache__") || is_named(path, ".triton") || starts_with(path, "torchinductor_");
}

static bool ends_with(const struct split_path *path, const char *word)
{
	return path->name_length > strlen(word) && strcmp(path->name + path->name_length - strlen(word), word) == 0;
}

/* Container images, and Hugging Face's blobs, which are in a folder such as models--google--t5. */
static bool is_bulk_data(const struct split_path *path, bool is_folder)
{
	if (!is_folder)
		return ends_with(path, ".sqsh") || ends_with(path, ".sif");
	if (!is_named(path, "blobs") || path->name == path->start)
		return false;
	const char *slash = memrchr(path->start, '/', path->name - 1 - path->start);
	const char *parent = slash ? slash + 1 : path->start;

	return strncmp(parent, "models--", 8) == 0 || strncmp(parent, "datasets--", 10) == 0 ||
	       strncmp(parent, "spaces--", 8) == 0;
}

static void offer_mode(struct verdict *verdict, enum mode mode, uint32_t rank)
{
	if (rank > verdict->mode_rank) {
		verdict->mode = mode;
		verdict->mode_rank = rank;
	}
}

static void apply_built_in(struct verdict *verdict, const struct subject *subject, const struct split_path *path)
{
	bool folder = subject->is_folder;

	if (is_bulk_data(path, folder) && verdict->cache_data_rank < RANK_CACHE) {
		verdict->cache_data = true;
		verdict->cache_data_rank = RANK_CACHE;
	}

	if (folder && is_cache_folder(path, subject->markers))
		offer_mode(verdict, MODE_CACHE, RANK_CACHE);
	else if (folder && is_package_folder(path, subject->markers))
		offer_mode(verdict, MODE_PACKAGE, RANK_PACKAGE);
	else if (is_named(path, ".locks") || (folder && !subject->below_burst && is_checkpoint_folder(path)))
		offer_mode(verdict, MODE_THROUGH, RANK_THROUGH);
}

struct verdict rules_root(const struct rules *rules)
{
	return (struct verdict){
	        .mode = rules->root.mode,
	        .cache_data = rules->root.cache_data,
	        .mode_rank = RANK_DEFAULT,
	        .cache_data_rank = RANK_DEFAULT,
	};
}

struct verdict rules_step(const struct rules *rules, struct verdict parent, const struct subject *subject)
{
	const char *slash = strrchr(subject->path, '/'), *name = slash ? slash + 1 : subject->path;
	struct split_path path = {.start = subject->path, .name = name, .name_length = strlen(name)};
	struct verdict verdict = parent;

	apply_built_in(&verdict, subject, &path);
	for (size_t i = rules->own.count; i-- > 0;) {
		const struct rule *rule = &rules->own.items[i];
		uint32_t rank = RANK_FIRST_OWN + i;
		bool wins_mode = rule->sets_mode && rank > verdict.mode_rank;
		bool wins_cache_data = rule->sets_cache_data && rank > verdict.cache_data_rank;

		if (!(wins_mode || wins_cache_data) || !pattern_matches(rule->pattern, &path, subject->is_folder))
			continue;
		if (wins_mode)
			offer_mode(&verdict, rule->mode, rank);
		if (wins_cache_data) {
			verdict.cache_data = rule->cache_data;
			verdict.cache_data_rank = rank;
		}
	}
	if (!verdict.package_top && verdict.mode == MODE_PACKAGE && subject->is_folder)
		verdict.package_top = name + path.name_length - subject->path;
	return verdict;
}

unsigned rules_marker(const char *name, bool is_folder)
{
	static const char archive[] = "archive-v";

	if (!is_folder)
		return strcmp(name, "urls.txt") == 0 ? MARKER_CONDA_CACHE : 0;
	if (strcmp(name, "conda-meta") == 0)
		return MARKER_CONDA_ENV;
	if (strncmp(name, archive, strlen(archive)) != 0)
		return 0;

	const char *version = name + strlen(archive);

	return *version && !version[strspn(version, "0123456789")] ? MARKER_UV_CACHE : 0;
}

struct rules *rules_new(void)
{
	struct rules *rules = xcalloc(1, sizeof(*rules));

	rules->root.mode = MODE_AUTO;
	return rules;
}

void rules_free(struct rules *rules)
{
	if (!rules)
		return;
	VEC_FOREACH (rule, rules->own)
		pattern_free(rule->pattern);
	free(rules->own.items);
	free(rules);
}

uint32_t rules_add(struct rules *rules, struct pattern *pattern)
{
	VEC_PUSH(rules->own, (struct rule){.pattern = pattern});
	return RANK_FIRST_OWN + rules->own.count - 1;
}

static struct rule *rule_at(struct rules *rules, uint32_t rank)
{
	return rank == RANK_DEFAULT ? &rules->root : &rules->own.items[rank - RANK_FIRST_OWN];
}

void rules_set_mode(struct rules *rules, uint32_t rank, enum mode mode)
{
	struct rule *rule = rule_at(rules, rank);

	rule->mode = mode;
	rule->sets_mode = true;
}

void rules_set_cache_data(struct rules *rules, uint32_t rank, bool cache_data)
{
	struct rule *rule = rule_at(rules, rank);

	rule->cache_data = cache_data;
	rule->sets_cache_data = true;
}
