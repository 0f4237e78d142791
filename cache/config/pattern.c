#include "cache/config/pattern.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "cache/util/util.h"

enum step_kind {
	STEP_LITERAL,
	STEP_WILDCARD,
	STEP_ANY_DEPTH, /* `**`: any number of names. It is never the last step. */
};

/* What stands between two slashes. */
struct step {
	enum step_kind kind;
	const char *text;
	size_t length;
};

struct pattern {
	char *storage; /* the steps point into it */
	VEC(struct step) steps;
	bool anchored, folders_only;
};

static bool step_matches(const struct step *step, const char *name, size_t length)
{
	if (step->kind == STEP_LITERAL)
		return length == step->length && memcmp(name, step->text, length) == 0;
	char copy[NAME_MAX + 1];

	*(char *)mempcpy(copy, name, MIN(length, (size_t)NAME_MAX)) = '\0';
	return fnmatch(step->text, copy, 0) == 0;
}

/* Walks over names that each end in a slash. Only the latest `**` is ever retried. */
static bool folders_match(const struct step *step, const struct step *last, const char *name, const char *end)
{
	const struct step *retry_step = NULL;
	const char *retry_name = NULL;

	while (name < end) {
		size_t length = strchrnul(name, '/') - name;

		if (step < last && step->kind == STEP_ANY_DEPTH) {
			retry_step = ++step;
			retry_name = name;
			if (step == last)
				return true;
		} else if (step < last && step_matches(step, name, length)) {
			step++;
			name += length + 1;
		} else if (retry_step) {
			step = retry_step;
			name = retry_name = strchrnul(retry_name, '/') + 1;
		} else {
			return false;
		}
	}
	while (step < last && step->kind == STEP_ANY_DEPTH)
		step++;
	return step == last;
}

bool pattern_matches(const struct pattern *pattern, const struct split_path *path, bool is_folder)
{
	const struct step *last = &pattern->steps.items[pattern->steps.count - 1];

	if ((pattern->folders_only && !is_folder) || !step_matches(last, path->name, path->name_length))
		return false;
	return !pattern->anchored || folders_match(pattern->steps.items, last, path->start, path->name);
}

/*
 * The end of the set that starts here, or NULL. fnmatch() takes a bad set for plain text, or matches nothing with it.
 */
static const char *end_of_set(const char *start)
{
	for (const char *end = strchr(start + 2, ']'); end; end = strchr(end + 1, ']')) {
		auto_free char *set = xprintf("%.*s", (int)(end + 1 - start), start);

		for (const char *at = start; at < end; at++)
			if (*at & 0x80)
				return end;
		for (char name[] = " "; *name <= '~'; ++*name)
			if (fnmatch(set, name, 0) == 0)
				return end;
	}
	return NULL;
}

/* Returns why the step could never match, or NULL. */
static const char *step_fault(const char *text)
{
	if (strcmp(text, ".") == 0 || strcmp(text, "..") == 0)
		return "\".\" and \"..\" cannot be part of a pattern; write the path from the top of the mount";
	for (; *text; text++) {
		if (*text == '\\') {
			if (!*++text)
				return "a backslash has nothing to escape; write \\\\ for a backslash in a name";
		} else if (*text == '[' && (!text[1] || !(text = end_of_set(text)))) {
			return "a \"[\" starts no valid set; write one such as [a-z] or [[:digit:]], or \\[ for a "
			       "bracket";
		}
	}
	return NULL;
}

static void add_step(struct pattern *pattern, const char *text)
{
	struct step step = {.kind = STEP_LITERAL, .text = text, .length = strlen(text)};

	if (strcmp(text, "**") == 0)
		step.kind = STEP_ANY_DEPTH;
	else if (strpbrk(text, "*?[\\"))
		step.kind = STEP_WILDCARD;
	VEC_PUSH(pattern->steps, step);
}

static const char *add_steps(struct pattern *pattern)
{
	char *rest;

	if (pattern->storage[0] == '!')
		return "\"!\" patterns are not supported; add a later rule with the mode that you want there, "
		       "or write \\! for a name that starts with \"!\"";
	for (char *text = strtok_r(pattern->storage, "/", &rest); text; text = strtok_r(NULL, "/", &rest)) {
		const char *fault = step_fault(text);

		if (fault)
			return fault;
		add_step(pattern, text);
	}
	if (!pattern->steps.count)
		return "it holds no name; write one such as /scratch";
	/* A final `**` means all that is inside a folder, but not the folder. */
	if (pattern->steps.items[pattern->steps.count - 1].kind == STEP_ANY_DEPTH)
		add_step(pattern, "*");
	return NULL;
}

int pattern_compile(const char *text, struct pattern **ret_pattern, const char **ret_cause)
{
	struct pattern *pattern = xcalloc(1, sizeof(*pattern));

	pattern->storage = xstrdup(text);

	const char *fault = add_steps(pattern);

	if (fault) {
		pattern_free(pattern);
		*ret_cause = fault;
		return -EINVAL;
	}
	pattern->anchored = text[0] == '/' || pattern->steps.count > 1;
	pattern->folders_only = text[strlen(text) - 1] == '/';
	*ret_pattern = pattern;
	return 0;
}

void pattern_free(struct pattern *pattern)
{
	if (!pattern)
		return;
	free(pattern->steps.items);
	free(pattern->storage);
	free(pattern);
}
