/*
 * Whose name the backing folder is changed in.
 *
 * The kernel checks permissions before it sends a request, since only it knows the caller's groups: /proc shows the
 * wrong ones for an io_uring personality. A thread therefore takes the caller's uid and gid but keeps its
 * capabilities. The exception is a squashed root, whom the kernel lets through and the backing folder has to judge.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

/* Call before any thread starts. */
int identity_init(void);
void identity_squash_root(bool on);

/* These act on the calling thread alone. */
void identity_assume(fuse_req_t req);
void identity_assume_umask(fuse_req_t req);
/* Returns whether the thread had its capabilities before. */
bool identity_set_capable(bool capable);
