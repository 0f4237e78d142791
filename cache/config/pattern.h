/* One gitignore pattern. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A path with no slash at either end, split once so that many patterns can look at its last name. */
struct split_path {
	const char *start, *name;
	size_t name_length;
};

struct pattern;

/* Fails with -EINVAL and a static `*ret_cause`. */
int pattern_compile(const char *text, struct pattern **ret_pattern, const char **ret_cause);
void pattern_free(struct pattern *pattern);
/* Tells whether the pattern names this very path. What lies beneath a match is the caller's business. */
bool pattern_matches(const struct pattern *pattern, const struct split_path *path, bool is_folder);
