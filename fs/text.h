/* A status, written out for people and for programs. The caller frees the text. */
#pragma once

#include "cache/inode/status.h"

char *text_of_status(const struct status *status);
/* A line for each error and each conflict. */
char *text_of_problems(const struct status *status);
char *json_of_status(const struct status *status);
