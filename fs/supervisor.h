/*
 * The process that owns a mount. It holds the device, the covered share and the descriptors that locks live on, and
 * starts another daemon when one dies. On `restart` it becomes the new program. These say what goes wrong.
 */
#pragma once

#include "cache/config/config.h"

struct supervision {
	const char *path; /* canonical */
	struct config *config;
	char *const *again; /* the command line that takes the mount over, to which a descriptor's number is added */
	bool is_background;
	int ready; /* gets a byte once the mount serves; may be -1 */
};

/* Mounts, and returns when the mount has ended. Call these before any thread is started. */
int supervise(const struct supervision *supervision);
/* Goes on with the mount whose `struct handover` is in the file `fd`. */
int supervise_again(const struct supervision *supervision, int fd);
/* Whether that would work. */
int supervise_check(const struct supervision *supervision, int fd);

/* In the environment of a program that is only to run supervise_check(). */
#define CHECK_VARIABLE "SOAKFS_CHECK_ONLY"
