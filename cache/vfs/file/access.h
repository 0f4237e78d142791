/* Decides how the kernel reaches an open file's content: through its pages, directly, or by passthrough. */
#pragma once

#include "cache/inode/handle.h"
#include "cache/vfs/file/file.h"

/* Makes the handle of a file that has been opened. It takes over `fd`, which may be -1. */
void handle_new(struct op *op, uint64_t ino, int flags, int fd, struct policy policy, struct opened *ret_opened);
/*
 * Returns 0 unless this open writes and the file is passed through as another user, who might not be allowed to. Then
 * it gives the file's names a new inode, and returns -ESTALE so that the kernel looks them up again.
 */
int handle_leave_passthrough(struct op *op, struct inode *inode, int flags);
/* Ends passthrough if this is the file's last handle. It may let the lock go. */
void handle_end_passthrough(struct op *op, struct handle *handle);
