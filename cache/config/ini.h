/* The syntax of an INI file as people type it. It knows no section or key, and limits no line's length. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define INI_LARGEST_FILE ((size_t)1 << 20)

/* `[word text]` or `word = text`, without blanks, quotes or comment. The strings live as long as the reader. */
struct ini_item {
	enum {
		INI_SECTION,
		INI_SETTING,
	} kind;
	char *word, *text;
};

struct ini;

/* Reads the whole file, or fails with -EFBIG once that passes INI_LARGEST_FILE. */
int ini_open(const char *file, struct ini **ret_ini);
void ini_close(struct ini *ini);
/* Returns 1 with an item, 0 at the end, or -EINVAL with a static `*ret_cause`. */
int ini_next(struct ini *ini, struct ini_item *ret_item, const char **ret_cause);
/* The line that ini_next() read last, counted from 1. */
unsigned ini_line(const struct ini *ini);
/* Strips blanks and one pair of quotes, in place, from text that has no comment. */
char *ini_unwrap(char *text);
/* Writes a value or a pattern, in quotes if it would not read back without. */
void ini_write(FILE *out, const char *text);
/* Whether a file can hold this text at all. */
bool ini_can_hold(const char *text);
