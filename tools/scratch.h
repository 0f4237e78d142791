/* A user's own folder on local disk, for `run`. These say what goes wrong, and the caller frees what they return. */
#pragma once

#include "cache/util/util.h"

/* A cache for the share at `path` that no other run is using, and none will while `*ret_lock` is open. */
char *scratch_claim_cache(const char *path, int *ret_lock);
/* Points the installers at local disk, through the environment, and says where. `named` is a folder, or NULL. */
int scratch_redirect_tools(const char *path, const char *named);
