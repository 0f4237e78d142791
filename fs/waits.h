/*
 * Ends the waits of callers that are killed (promise 12). Once the daemon has read a request, the kernel makes its
 * caller wait for the answer whatever signal comes, and a call on a share whose server is down cannot be given up. So
 * a watchdog answers in place of the thread that is stuck. The request is then *abandoned*: it runs on, and the kernel
 * ignores its real answer.
 */
#pragma once

#include "cache/inode/cache.h"
#include "fs/backlog.h"

/* `device` is the one that requests are read from. NULL: there is no thread for the watchdog. */
struct waits *waits_new(int device, struct backlog *backlog);
void waits_free(struct waits *waits);

/* For how long this thread's request has been waiting. */
int64_t waits_so_far(void);
/* For how long the oldest request has been waiting, but for those that wait for a lock. */
int64_t waits_longest(struct waits *waits);

/* These are about the request that this thread serves. */
void waits_begin(struct waits *waits, const void *request);
/* It must follow waits_begin(), and may come without. */
void waits_end(struct waits *waits);
bool waits_is_abandoned(void);
/* The kernel no longer keeps later requests from overtaking an abandoned one, so those that could do harm wait. */
bool waits_is_held_up(struct waits *waits, const void *request);
void waits_await_turn(struct waits *waits);
