/* What watch.c and waiter.c share. The cache's lock guards it. */
#pragma once

#include "cache/lease/mark.h"
#include "cache/remote/watch.h"

struct watch {
	uint64_t top, packages;
	struct version versions[2]; /* of those two */
	int64_t first_seen;         /* when they were first seen to have those */
	int64_t began, ended;       /* the last check */
	int64_t changed;            /* when a check last found a change */
	int64_t unsettled_until;    /* a plain node's installer may be at work until then */
	int64_t used;
	bool is_busy;    /* a call is checking, or a thread is waiting for a lease */
	bool is_suspect; /* it has changed, whatever its version says */

	/* What the kernel has been told lasts until these times. */
	int64_t cached_until, open_until, stale_until;
	int64_t passage_until;     /* it may keep the entrance for a streak */
	int64_t no_passage_before; /* the kernel tries an open only twice, so a change must not meet a passage again
	                              soon */
	bool is_check_queued;

	/* Another node's lease. `mark.origin` is 0 if the last check found none. */
	struct mark mark;
	int64_t heard;   /* when its beat was first seen */
	int64_t cleared; /* a call that had asked by then need not wait for it */
	int64_t waited;  /* how long that took */
	int failure;     /* why this node could not take over from that beat */
	uint32_t uid;    /* of the last caller that has met it */
	bool has_warned;
};

/* Takes in a mark that was read from `began` until now. Returns whether the holder has been silent for too long. */
bool watch_hear(struct cache *cache, struct watch *watch, const struct mark *mark, int64_t began);
/* Starts a thread that waits for the lease in `watch->mark`, as `cred`. It takes over `top`, and ends `is_busy`. */
int waiter_start(struct cache *cache, struct watch *watch, const struct cred *cred, int top, int64_t began);
