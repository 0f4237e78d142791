/*
 * Covers the shares that an automounter mounts, as they appear. A cover over the automounter's own folder would hide
 * its mounts and hang it, so one process watches the mount table, and starts a supervisor for each share.
 */
#pragma once

#include "tools/command.h"

/* Whether a canonical path is an automounter's folder, or on a share that one has mounted. */
bool is_automounted(const char *path);
/* The canonical path if it is the first of those, or else NULL. The caller frees it. */
char *automount_root(const char *typed);

/* Watches until it is stopped. `ready`, unless it is -1, gets a byte once the shares that are there now are covered. */
enum exit_code automount_watch(const struct arguments *arguments, const char *path, int ready);
bool automount_is_watched(const char *path);
/* These end the watching, and leave the covers as they are. The first returns whether there was any. */
bool automount_stop(const char *path);
void automount_stop_all(void);
