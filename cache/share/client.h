/* Further clients of an NFS share. Each makes one name at a time in a folder. */
#pragma once

#include "cache/share/share.h"

/*
 * Mounts the share that is open as `share` and known as `path` once more, with caches of its own and where nobody sees
 * it. Returns its top folder; closing the last descriptor unmounts it. -EOPNOTSUPP: that cannot be done safely here.
 */
int share_client_open(int share, const char *path);
