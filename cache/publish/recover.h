/* Publishes the shipped batches of nodes that are lost. It needs no cache. */
#pragma once

#include <stdio.h>

#include "cache/config/config.h"

struct recovery {
	int root; /* the share */
	const char *path, *state_dir;
	enum engine_kind engine;
	uint32_t uid;    /* or ALL_USERS */
	uint64_t origin; /* this node's cache, whose shipped batches are left alone; or 0 */
	uint64_t only;   /* just the shipped batches of this origin, whose lease the caller has taken over; or 0 */
	int top;         /* with `only`: their tree */
	int64_t older_than;
	bool (*interrupted)(void *context);
	void *context;

	FILE *report; /* gets a line for each batch and each conflict */
	unsigned published, failed, in_use, conflicts;
	int error; /* of the last failure */
};

/* -EREMOTEIO: a batch was skipped or met a conflict. */
int recover(struct recovery *recovery);
