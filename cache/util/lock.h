/*
 * The order in which a thread takes mutexes, and what it may not do with one. Builds with assertions check both.
 * Mutexes that are not listed are leaves: nothing else is taken or waited for under them.
 */
#pragma once

#include <pthread.h>

#include "cache/util/util.h"

enum lock_rank {
	LOCK_CACHE,      /* the rows, the queues and all else in struct cache */
	LOCK_CHECKPOINT, /* writing to the index's files, other than by appending to the journal */
	LOCK_STORE_SYNC, /* one sync of the store at a time */
	LOCK_STORE,      /* the table of segments */
};

void lock_take(pthread_mutex_t *mutex, enum lock_rank rank);
void lock_release(pthread_mutex_t *mutex, enum lock_rank rank);

#define FOREVER ((int64_t)-1)
/* Waits for `longest` at most, by the monotonic clock. */
void cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t longest);

/* Before a call on the share, or a sync: this thread must not have LOCK_CACHE. */
void assert_may_block(void);
/* That does not hold while nobody is served yet or any more, or while the index moves off a failed disk. */
bool blocking_allow(void);
void blocking_restore(const bool *was_allowed);
#define ALLOW_BLOCKING __attribute__((cleanup(blocking_restore), unused)) bool was_allowed_ = blocking_allow()
