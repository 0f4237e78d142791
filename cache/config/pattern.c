#include "cache/config/pattern.h"

#include <ctype.h>
#include <string.h>

#include "cache/util/utf8.h"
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

static const struct {
	const char *name;
	int (*test)(int);
} classes[] = {
        {"[:alnum:]", isalnum}, {"[:alpha:]", isalpha}, {"[:blank:]", isblank}, {"[:cntrl:]", iscntrl},
        {"[:digit:]", isdigit}, {"[:graph:]", isgraph}, {"[:lower:]", islower}, {"[:print:]", isprint},
        {"[:punct:]", ispunct}, {"[:space:]", isspace}, {"[:upper:]", isupper}, {"[:xdigit:]", isxdigit},
};

static uint32_t next_unescaped(const char **cursor)
{
	if ((*cursor)[0] == '\\' && (*cursor)[1])
		++*cursor;
	return utf8_next(cursor);
}

/* These three return 1 if `character` is a member and 0 if not, and move past what they read; or -EINVAL. */
static int read_class(const char **cursor, uint32_t character)
{
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		size_t length = strlen(classes[i].name);

		if (strncmp(*cursor, classes[i].name, length) == 0) {
			*cursor += length;
			return character < 0x80 && classes[i].test((int)character);
		}
	}
	return -EINVAL;
}

static int read_range(const char **cursor, uint32_t character)
{
	uint32_t low = next_unescaped(cursor), high = low;

	if ((*cursor)[0] == '-' && (*cursor)[1] && (*cursor)[1] != ']') {
		++*cursor;
		high = next_unescaped(cursor);
	}
	return low > high ? -EINVAL : character >= low && character <= high;
}

static int read_set(const char **cursor, uint32_t character)
{
	const char *at = *cursor + 1;
	bool negated = *at == '!' || *at == '^', found = false;

	at += negated;
	do {
		if (!*at)
			return -EINVAL;

		int member = at[0] == '[' && at[1] == ':' ? read_class(&at, character) : read_range(&at, character);

		if (member < 0)
			return member;
		found |= member;
	} while (*at != ']');
	*cursor = at + 1;
	return found != negated;
}

/* Matches one character against anything but a star. */
static bool accepts(const char **cursor, uint32_t character)
{
	if (**cursor == '[')
		return read_set(cursor, character) > 0;
	if (**cursor == '?') {
		++*cursor;
		return true;
	}
	return next_unescaped(cursor) == character;
}

/* Only the latest star is ever retried: it can take up whatever an earlier one could. */
static bool wildcard_matches(const char *text, const char *name, const char *end)
{
	const char *retry_text = NULL, *retry_name = NULL;

	while (name < end) {
		if (*text == '*') {
			retry_text = ++text;
			retry_name = name;
			if (!*text)
				return true;
		} else if (!*text || !accepts(&text, utf8_next(&name))) {
			if (!retry_text)
				return false;
			utf8_next(&retry_name);
			text = retry_text;
			name = retry_name;
		}
	}
	return !text[strspn(text, "*")];
}

static bool step_matches(const struct step *step, const char *name, size_t length)
{
	if (step->kind == STEP_LITERAL)
		return length == step->length && memcmp(name, step->text, length) == 0;
	return wildcard_matches(step->text, name, name + length);
}

/* The same walk one level up, over names that each end in a slash, with `**` for the star. */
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

/* Returns why the step could never match, or NULL. */
static const char *step_fault(const char *text)
{
	if (strcmp(text, ".") == 0 || strcmp(text, "..") == 0)
		return "\".\" and \"..\" cannot be part of a pattern; write the path from the top of the mount";
	while (*text) {
		if (text[0] == '\\' && !text[1])
			return "a backslash has nothing to escape; write \\\\ for a backslash in a name";
		if (*text != '[')
			next_unescaped(&text);
		else if (read_set(&text, 0) < 0)
			return "a \"[\" starts no valid set; write one such as [a-z] or [[:digit:]], or \\[ for a "
			       "bracket";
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
