/* The commands' end of the control channel. These say what goes wrong. */
#pragma once

#include "fs/control.h"
#include "tools/command.h"

/* Where the soakfs that a path is on is mounted, even if that is dead, or NULL. The caller frees it. */
char *client_mount_of(const char *path);
/* Opens the folder at `path` or, for anything else, the folder that holds it. */
int client_open(const char *path);
/* Sends `control` and receives the answer in its place. The caller frees the text. */
int client_ask(int folder, const char *path, struct control *control, char **ret_text);
/* Opens `path` and asks once. */
int client_run(const char *path, struct control *control, char **ret_text);
/* A number at the top of the JSON status, or 0 if an older daemon does not give it. */
uint64_t json_number(const char *json, const char *name);
/* Of the queued files, those that the publisher has yet to write. */
uint64_t files_left(const char *json);
/* Waits for the queue, with progress on a terminal. Returns the number of new conflicts. */
int client_flush(int folder, const struct arguments *arguments, pid_t *ret_daemon);
