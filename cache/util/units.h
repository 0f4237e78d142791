/* Sizes and durations as people write them, for the config file and the command line. */
#pragma once

#include <stdint.h>

/*
 * Both return -EINVAL for text that they cannot read and -ERANGE for a value that is too large. Letter case and a
 * space before the unit do not matter, and the locale plays no part.
 */

/* Bytes, from "4096", "10G", "10 GiB" or "1.5GB". Every unit is a power of 1024. The result fits in an off_t. */
int parse_size(const char *text, uint64_t *ret);
/* Nanoseconds, from "500ms", "2 min", "1m30s" or bare seconds. At most 100 years, so adding a clock is safe. */
int parse_duration(const char *text, int64_t *ret);

/* Writes "512 B", "1.5 GiB" or "88 MiB" and returns `buffer`. */
const char *format_size(uint64_t bytes, char buffer[static 32]);
