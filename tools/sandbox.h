/* A mount namespace of this process's own, in which any user can mount. Call these before any thread is started. */
#pragma once

#include "cache/util/util.h"

/* Where that takes a user namespace, the user keeps their ids in it. Mounts made outside still show inside. */
int sandbox_enter(void);

struct fuse_trial {
	int error;
	char obstacle[512]; /* after an error: the cause, and what would remove it */
	bool has_passthrough;
};

/* Finds out whether this user could mount FUSE over `path` in a sandbox. It leaves nothing behind. */
struct fuse_trial sandbox_try_fuse(const char *path);
