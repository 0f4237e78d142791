/* Work that no caller waits for, on a pool of threads, oldest first. They start when needed and end when idle. */
#pragma once

#include "cache/inode/state.h"

struct work;
typedef void work_function(struct op *op, const struct work *work);

struct work {
	work_function *run;
	const struct cred *cred;
	void *subject;
	uint64_t a, b, c;
};

struct work_queue *work_queue_new(void);
/* The cache must be stopping. */
void work_queue_free(struct cache *cache);
/* Runs it with an op of its own. When the cache stops it still runs, and should return at once. */
void work_add(struct cache *cache, struct work work);
/* The same, ahead of all that is waiting. */
void work_add_first(struct cache *cache, struct work work);
size_t work_backlog(const struct cache *cache);
