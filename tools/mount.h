/* Starting a mount, for the commands that have more to do afterwards. */
#pragma once

#include "tools/command.h"

/*
 * Starts a supervisor over the canonical `path`, and returns its pid once the mount serves, or says what is wrong and
 * returns -1. A mount that is not lasting logs to standard error, and publishes and ends if this process does.
 */
pid_t mount_start(const struct arguments *arguments, struct config *config, const char *path, bool is_lasting);

/* Whether soakfs is at work on this path already. It clears a dead mount away. */
bool is_served(const char *typed);

typedef VEC(char *) word_list;
/* A command line with the same settings, which works from any folder. With a `path` it is complete, and ends in NULL.
 */
word_list mount_command(const struct arguments *arguments, const char *name, const char *path);
void words_free(word_list *words);
