/*
 * The threads that serve the FUSE device.
 *
 * One thread at a time, the leader, reads requests and answers them, until a request has to wait. So requests that
 * cost no round trip cost no thread switch either, and they take effect in the kernel's order: the RELEASE that
 * follows a close is done before a later unlink asks whether the file is open.
 */
#pragma once

#include <fuse_lowlevel.h>

/* Serves a mounted session in the background, and raises SIGTERM once it is unmounted. */
int loop_start(struct fuse_session *mounted);

/* Lets another thread lead. Call it before anything that can block. */
void loop_step_aside(void);

struct fuse_session *loop_session(void);

/* Call from the INIT handler: libfuse 3.14 has no way to ask for parallel lookups in one folder. */
void loop_ask_for_parallel_lookups(void);
