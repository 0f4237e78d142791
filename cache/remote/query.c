#include "cache/remote/query.h"
#include "cache/remote/internal.h"

#include <string.h>

#define PATIENCE SECOND
/* A call whose rows keep going stale asks by itself in the end. A timed query starts with none left. */
#define QUERY_LIMIT 16

struct timed_query {
	struct cache *cache;
	const struct cred *cred;
	question *ask;
	uint64_t ino;
	int result;
	bool done, overdue; /* whoever comes last frees it */
	char name[];
};

static int ask_once(struct op *op, const struct timed_query *query)
{
	op->queries = QUERY_LIMIT;
	return query->ask(op, query->ino, query->name);
}

static void *run_query(void *argument)
{
	struct timed_query *query = argument;
	struct cache *cache = query->cache;
	int r = RUN(cache, &(struct caller){.cred = query->cred}, ask_once(op, query));

	cache_lock(cache);
	query->result = r;
	query->done = true;
	cache->remote->overdue_queries -= query->overdue;
	if (query->overdue)
		free(query);
	cache_thread_ends(cache);
	cache_unlock(cache);
	return NULL;
}

bool query_should_be_timed(const struct op *op, const struct inode *inode)
{
	return inode && op->queries < QUERY_LIMIT && (inode->busy || inode->pending || inode->ino == ROOT_INO);
}

int query_send(struct op *op, question *ask, uint64_t ino, const char *name)
{
	struct cache *cache = op->cache;

	if (cache->remote->overdue_queries || op->takes_stale)
		return 0;
	struct timed_query *query = xcalloc(1, sizeof(*query) + strlen(name) + 1);

	*query = (struct timed_query){.cache = cache, .cred = op->caller.cred, .ask = ask, .ino = ino};
	memcpy(query->name, name, strlen(name));
	op->queries++;
	if (cache_start_thread(cache, run_query, query) < 0) {
		free(query);
		return -ERESTART;
	}
	op_stand_back(op);
	for (int64_t end = monotonic_now() + PATIENCE; !query->done && monotonic_now() < end;)
		op_wait(op, MAX(end - monotonic_now(), 0));
	if (!query->done) {
		query->overdue = op->takes_stale = true;
		cache->remote->overdue_queries++;
		return -ERESTART;
	}
	int r = query->result;

	free(query);
	return r < 0 ? r : -ERESTART;
}
