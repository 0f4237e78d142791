#include "cache/remote/errand.h"

#include <string.h>

#define PATIENCE SECOND
/* A call whose rows keep going stale asks by itself in the end. An errand starts with none left. */
#define ERRAND_LIMIT 16

struct errand {
	struct cache *cache;
	const struct cred *cred;
	question *ask;
	uint64_t ino;
	int result;
	bool done, overdue; /* whoever comes last frees it */
	char name[];
};

static int ask_once(struct op *op, const struct errand *errand)
{
	op->errands = ERRAND_LIMIT;
	return errand->ask(op, errand->ino, errand->name);
}

static void *run_errand(void *argument)
{
	struct errand *errand = argument;
	struct cache *cache = errand->cache;
	int r = RUN(cache, &(struct caller){.cred = errand->cred}, ask_once(op, errand));

	cache_lock(cache);
	errand->result = r;
	errand->done = true;
	cache->overdue_errands -= errand->overdue;
	if (errand->overdue)
		free(errand);
	cache_thread_ends(cache);
	cache_unlock(cache);
	return NULL;
}

bool errand_is_wise(const struct op *op, const struct inode *inode)
{
	return inode && op->errands < ERRAND_LIMIT && (inode->busy || inode->pending || inode->ino == ROOT_INO);
}

int errand_send(struct op *op, question *ask, uint64_t ino, const char *name)
{
	struct cache *cache = op->cache;

	if (cache->overdue_errands || op->takes_stale)
		return 0;
	struct errand *errand = xcalloc(1, sizeof(*errand) + strlen(name) + 1);

	*errand = (struct errand){.cache = cache, .cred = op->caller.cred, .ask = ask, .ino = ino};
	memcpy(errand->name, name, strlen(name));
	op->errands++;
	if (cache_start_thread(cache, run_errand, errand) < 0) {
		free(errand);
		return -ERESTART;
	}
	op_stand_back(op);
	for (int64_t end = monotonic_now() + PATIENCE; !errand->done && monotonic_now() < end;)
		op_wait(op, MAX(end - monotonic_now(), 0));
	if (!errand->done) {
		errand->overdue = op->takes_stale = true;
		cache->overdue_errands++;
		return -ERESTART;
	}
	int r = errand->result;

	free(errand);
	return r < 0 ? r : -ERESTART;
}
