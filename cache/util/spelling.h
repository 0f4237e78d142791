/* Finds the word that someone meant to type. */
#pragma once

/* Returns the entry of the NULL-terminated `words` that is fewest edits from `typed`, whatever the letter case. */
const char *nearest_word(const char *typed, const char *const *words);
