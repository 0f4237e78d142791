#include "cache/config/rules.h"

#include <string.h>

#include "cache/config/builtin.h"
#include "cache/config/pattern.h"

#define RANK_FIRST_OWN (RANK_BUILT_IN + 1)

struct rule {
	struct pattern *pattern;
	enum mode mode;
	bool cache_data;
	bool sets_mode, sets_cache_data;
};

struct rules {
	bool absorbs;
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

static void apply_own(const struct rules *rules, struct policy *policy, const struct split_path *path, bool is_folder)
{
	for (size_t i = rules->own.count; i-- > 0;) {
		const struct rule *rule = &rules->own.items[i];
		uint32_t rank = RANK_FIRST_OWN + i;
		bool wins_mode = rule->sets_mode && rank > policy->rule_rank;
		bool wins_cache_data = rule->sets_cache_data && rank > policy->cache_data_rank;

		if (!(wins_mode || wins_cache_data) || !pattern_matches(rule->pattern, path, is_folder))
			continue;
		if (wins_mode) {
			policy->rule_mode = rule->mode;
			policy->rule_rank = rank;
		}
		if (wins_cache_data) {
			policy->cache_data = rule->cache_data;
			policy->cache_data_rank = rank;
		}
	}
}

static bool is_cache_zone(enum zone zone)
{
	return zone == ZONE_CACHE || zone == ZONE_CONDA_CACHE;
}

/* People keep their own files in a venv's top folder, and the lock that installers take there is no part of a tree. */
static bool leaves_tree(const struct policy *parent, const char *name, bool is_folder)
{
	if (parent->zone == ZONE_PREFIX_TOP)
		return !is_folder || !builtin_is_prefix_part(name);
	return parent->is_top && !is_folder && strcmp(name, ".lock") == 0;
}

/* The outermost match is the tree or the cache. */
static void enter_folder(struct policy *policy, const struct policy *parent, const struct split_path *path)
{
	uint32_t length = path->name + path->name_length - path->start;
	bool is_packages = !is_cache_zone(policy->zone) && builtin_is_packages(path);
	bool is_outside = !policy->tree && policy->zone == ZONE_NONE;

	if (is_packages || policy->rule_mode == MODE_PACKAGE) {
		policy->zone = ZONE_PACKAGES;
		policy->is_top = !policy->tree;
		policy->packages = is_packages && !policy->packages ? policy->id : policy->packages;
		policy->package_top = policy->package_top ? policy->package_top : length;
	} else if (is_outside && (policy->zone = builtin_cache_zone(path, parent->markers))) {
		policy->cache = parent->id;
	} else if (is_outside && policy->markers & TREE_MARKERS) {
		policy->zone = policy->markers & PREFIX_MARKERS ? ZONE_PREFIX_TOP : ZONE_NONE;
		policy->is_top = true;
		policy->package_top = policy->markers & MARKER_CONDA_META ? length : 0;
	}
	if (policy->is_top)
		policy->tree = policy->id;
}

static void choose_mode(const struct rules *rules, struct policy *policy)
{
	enum mode mode = policy->rule_mode;
	bool has_built_in = mode == MODE_AUTO || (policy->rule_rank == RANK_DEFAULT && mode != MODE_THROUGH);

	if ((has_built_in && is_cache_zone(policy->zone)) ||
	    (policy->is_bytecode && (has_built_in || mode == MODE_PACKAGE)))
		mode = MODE_CACHE;
	else if (has_built_in && (policy->zone == ZONE_PACKAGES || policy->zone == ZONE_PREFIX))
		mode = MODE_PACKAGE;
	policy->installers_only = mode == MODE_PACKAGE && policy->zone == ZONE_PREFIX;
	policy->mode_rank = mode == policy->rule_mode ? policy->rule_rank : RANK_BUILT_IN;
	policy->mode = rules->absorbs || mode == MODE_LOCAL || mode == MODE_BYPASS ? mode : MODE_THROUGH;
	policy->installers_only &= rules->absorbs;
}

struct policy rules_root(const struct rules *rules)
{
	struct policy policy = {.rule_mode = rules->root.mode, .cache_data = rules->root.cache_data, .id = ROOT_ID};

	if (policy.rule_mode == MODE_PACKAGE) {
		policy.zone = ZONE_PACKAGES;
		policy.is_top = true;
		policy.tree = ROOT_ID;
	}
	policy.cache = policy.rule_mode == MODE_CACHE ? ROOT_ID : 0;
	choose_mode(rules, &policy);
	return policy;
}

struct policy rules_step(const struct rules *rules, struct policy parent, const struct subject *subject)
{
	const char *slash = strrchr(subject->path, '/'), *name = slash ? slash + 1 : subject->path;
	struct split_path path = {.start = subject->path, .name = name, .name_length = strlen(name)};
	struct policy policy = parent;

	policy.id = subject->id;
	policy.markers = subject->markers;
	policy.is_top = false;
	if (builtin_is_bulk_data(&path, subject->is_folder) && policy.cache_data_rank < RANK_BUILT_IN) {
		policy.cache_data = true;
		policy.cache_data_rank = RANK_BUILT_IN;
	}
	apply_own(rules, &policy, &path, subject->is_folder);
	if (leaves_tree(&parent, name, subject->is_folder)) {
		policy.zone = ZONE_NONE;
		policy.tree = policy.packages = policy.package_top = 0;
	} else if (parent.zone == ZONE_PREFIX_TOP) {
		policy.zone = ZONE_PREFIX;
	}
	if (subject->is_folder)
		enter_folder(&policy, &parent, &path);
	if (policy.rule_mode == MODE_CACHE && !policy.cache)
		policy.cache = parent.id;
	/* In a tool's cache, bytecode is a part of some entry. */
	policy.is_bytecode = !is_cache_zone(policy.zone) && policy.rule_mode != MODE_CACHE &&
	                     builtin_is_bytecode(parent.is_bytecode ? "__pycache__" : "", name, subject->is_folder);
	choose_mode(rules, &policy);
	return policy;
}

struct rules *rules_new(void)
{
	struct rules *rules = xcalloc(1, sizeof(*rules));

	rules->root.mode = MODE_AUTO;
	rules->absorbs = true;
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

void rules_forbid_absorbing(struct rules *rules)
{
	rules->absorbs = false;
}
