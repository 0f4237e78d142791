/* Which folders of the mount processes and other mounts hold. The kernel tells a daemon nothing of that; /proc does. */
#pragma once

#include "cache/inode/state.h"

enum hold {
	HOLD_USED = 1 << 0,        /* a working folder, or what a bind mount shows */
	HOLD_MOUNT_POINT = 1 << 1, /* in the caller's namespace */
	HOLD_ABOVE_MOUNT = 1 << 2, /* or at one, in any namespace */
	HOLD_BY_CALLER = 1 << 3,   /* it is used by a process of the caller's user */
};

/* Maps inodes to their holds. It lets the lock go. */
void holders_find(struct op *op, struct map *ret_holds);
