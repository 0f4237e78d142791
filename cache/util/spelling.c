#include "cache/util/spelling.h"

#include <ctype.h>
#include <string.h>

#include "cache/util/util.h"

/* No valid word is this long, and the limit keeps a huge line cheap. */
#define LONGEST_WORD 32

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Counts insertions, removals, replacements and swaps of two neighbours. */
static unsigned edits_between(const char *a, const char *b)
{
	size_t a_length = strnlen(a, LONGEST_WORD), b_length = strnlen(b, LONGEST_WORD);
	unsigned edits[LONGEST_WORD + 1][LONGEST_WORD + 1] = {0};

	for (unsigned i = 1; i <= LONGEST_WORD; i++)
		edits[i][0] = edits[0][i] = i;
	for (size_t i = 1; i <= a_length; i++)
		for (size_t j = 1; j <= b_length; j++) {
			unsigned best = edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);

			best = MIN(best, edits[i - 1][j] + 1);
			best = MIN(best, edits[i][j - 1] + 1);
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
				best = MIN(best, edits[i - 2][j - 2] + 1);
			edits[i][j] = best;
		}
	return edits[a_length][b_length];
}

const char *nearest_word(const char *typed, const char *const *words)
{
	const char *nearest = NULL;
	unsigned fewest = UINT_MAX;

	for (; *words; words++) {
		/* "mem" and "writeback" are many edits from "memory" and "back", yet plainly mean them. */
		bool related = strlen(typed) >= 3 && (strcasestr(*words, typed) || strcasestr(typed, *words));
		unsigned edits = edits_between(typed, *words);

		if (edits > 1 && !related)
			edits += LONGEST_WORD;
		if (edits < fewest) {
			fewest = edits;
			nearest = *words;
		}
	}
	return nearest;
}
