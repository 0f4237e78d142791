#include "cache/util/lock.h"

#include <assert.h>

static _Thread_local unsigned held; /* a bit for each rank */
static _Thread_local bool is_blocking_allowed;

void lock_take(pthread_mutex_t *mutex, enum lock_rank rank)
{
	assert(held < 1U << rank);
	pthread_mutex_lock(mutex);
	held |= 1U << rank;
}

void lock_release(pthread_mutex_t *mutex, enum lock_rank rank)
{
	held &= ~(1U << rank);
	pthread_mutex_unlock(mutex);
}

void cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t longest)
{
	int64_t end = monotonic_now() + longest;

	if (longest == FOREVER)
		pthread_cond_wait(condition, mutex);
	else
		pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC,
		                       &(struct timespec){end / SECOND, end % SECOND});
}

void assert_may_block(void)
{
	assert(is_blocking_allowed || !(held & 1U << LOCK_CACHE));
}

bool blocking_allow(void)
{
	bool was_allowed = is_blocking_allowed;

	is_blocking_allowed = true;
	return was_allowed;
}

void blocking_restore(const bool *was_allowed)
{
	is_blocking_allowed = *was_allowed;
}
