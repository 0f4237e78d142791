/* A progress bar on standard error, if that is a terminal. Zero-initialise it. */
#pragma once

#include "cache/util/util.h"

struct progress_bar {
	int64_t started, drawn;
	uint64_t first_done;
};

bool progress_is_shown(void);
/* Draws it, unless that was done just now. With a `total` of 0, which is unknown, there is only the text. */
void progress_show(struct progress_bar *bar, uint64_t done, uint64_t total, const char *format, ...)
        __attribute__((format(printf, 4, 5)));
/* Wipes it, so that a message can follow. It may be shown again. */
void progress_clear(struct progress_bar *bar);

/* Writes "8 s", "12 min" or "3.5 h" and returns `buffer`. */
const char *format_estimate(double seconds, char buffer[static 32]);
