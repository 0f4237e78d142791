/*
 * Control at run time, over a connected socket. The server says "ok" once it is mounted. After that each line is a
 * command, answered by a line that starts with "ok" or "error".
 *
 *   latency NANOSECONDS    iops N    link-limit N    (0 lifts any of these)
 *   hang 0|1    refuse-flock 0|1    root-squash 0|1
 *   fail KIND ERRNO UID TIMES AFTER    (-1 for any uid, or for ever)
 *   clear-faults    counts    bytes    reset-counts
 */
#pragma once

/* Serves in the background, and raises SIGTERM when the peer closes, so that no mount outlives a test. */
int control_start(int fd);
