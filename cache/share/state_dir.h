/* The state folder on the share, and each user's private folder in it. */
#pragma once

#include "cache/share/share.h"

/*
 * Opens the folder of `cred`'s user for listing, and gives its owner: where root is squashed, that is not root.
 * -EPERM: it is somebody else's, or open to others.
 */
int state_dir_open(int root, const char *state_dir, const struct cred *cred, bool create, uid_t *ret_owner);

/* Whether the state folder is there, or this process could make it. */
bool state_dir_can_exist(int root, const char *state_dir);

/* Calls `visit` for each user's folder, or for that of `only` alone, with credentials that can read it. */
typedef int state_dir_visitor(void *context, int folder, const struct cred *owner, uint32_t uid);
int state_dir_visit(int root, const char *state_dir, uint32_t only, state_dir_visitor *visit, void *context);

/* Whether a file there is as soakfs makes them, and so is its owner's own work. */
bool state_dir_trusts(const struct statx *status, uid_t owner);
