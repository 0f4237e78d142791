/*
 * A lease on the share: a folder in the tree's top folder, with one empty file in it whose name is the mark.
 *
 * Every change of a mark is a rename, which succeeds only if the mark is still the one that was read. So a holder's
 * heartbeat proves that it has the lease, and a node that takes over from a silent holder proves the silence. A lease
 * folder with no mark is free.
 */
#pragma once

#include "cache/share/share.h"

#define HOST_SIZE 64

/* What another node has asked of the holder. */
enum want {
	WANT_NOTHING,
	WANT_PUBLISHING, /* a hint from a reader that may write; one that may not just waits longer */
	WANT_LEASE,
};

struct mark {
	uint64_t origin; /* of the holder's shipped batches */
	uint64_t holder; /* `origin`, until another node takes over to publish those */
	uint64_t folder; /* the top folder's file id: in a copy of the tree, the lease is void */
	uint32_t uid;
	uint32_t beat;
	uint32_t done;   /* all that was absorbed before this beat reached the share is published */
	uint32_t error;  /* the errno for which the holder cannot publish, or 0 */
	uint32_t wanted; /* enum want */
	char host[HOST_SIZE];
};

/* `top` is a descriptor of the tree's top folder. -ENOENT: it has no lease. */
int mark_read(int top, const struct cred *cred, struct mark *ret_mark);
/* Takes the lease, and fills in the mark's folder and host. -EEXIST: another node has it. */
int mark_make(int top, const struct cred *cred, struct mark *mark);
/* These give -ESRCH if the mark is no longer `mark`. */
int mark_change(int top, const struct cred *cred, const struct mark *mark, const struct mark *next);
int mark_remove(int top, const struct cred *cred, const struct mark *mark);

/* Whether the two tell of the same sign of life. */
bool same_beat(const struct mark *a, const struct mark *b);
/* How long a holder leaves between two beats. */
int64_t beat_interval(int64_t lease_timeout);
