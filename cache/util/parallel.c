#include "cache/util/parallel.h"

#include <pthread.h>
#include <stdatomic.h>

struct run {
	int (*work)(void *context, size_t index);
	void *context;
	size_t count;
	atomic_size_t next;
	atomic_int error;
};

static void *take_turns(void *argument)
{
	struct run *run = argument;

	for (size_t index; !run->error && (index = run->next++) < run->count;) {
		int r = run->work(run->context, index);

		if (r < 0)
			atomic_compare_exchange_strong(&run->error, &(int){0}, r);
	}
	return NULL;
}

int parallel_for(unsigned threads, size_t count, int (*work)(void *context, size_t index), void *context)
{
	struct run run = {.work = work, .context = context, .count = count};
	auto_free pthread_t *others = xcalloc(threads, sizeof(*others));
	unsigned started = 0;

	while (started + 1 < MIN(threads, count) && !pthread_create(&others[started], NULL, take_turns, &run))
		started++;
	take_turns(&run);
	while (started)
		pthread_join(others[--started], NULL);
	return run.error;
}
