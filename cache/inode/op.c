#include "cache/inode/op.h"

#include <assert.h>

#include "cache/inode/failover.h"

/* How far ahead of the clock its stored limit is kept. */
#define CLOCK_MARGIN (3600 * SECOND)
#define OTHERS_TURN (100 * MICROSECOND)
#define SIGNAL_POLL (100 * MILLISECOND)

static void will_block(struct op *op)
{
	op->blocked = true;
	if (op->cache->hooks.will_block)
		op->cache->hooks.will_block(op->cache->hooks.context);
}

static void enter(struct op *op)
{
	cache_lock(op->cache);
	while (read_sets_hold_up(op)) {
		will_block(op);
		pthread_cond_wait(&op->cache->changed, &op->cache->lock);
	}
}

void op_begin(struct op *op, struct cache *cache, const struct caller *caller)
{
	*op = (struct op){.cache = cache, .caller = caller ? *caller : (struct caller){0}, .start = cache_now(cache)};
	op->asked = op->start;
	op->works_for = op->caller.cred ? (uint64_t)op->caller.cred->uid + 1 : 0;
	enter(op);
	op->error = index_broken(cache->index);
	if (op->start + CLOCK_MARGIN / 2 > cache->clock_limit) {
		cache->clock_limit = op->start + CLOCK_MARGIN;
		index_put(cache->index, KEY(META, .name = "clock"), &cache->clock_limit, sizeof(cache->clock_limit));
	}
}

int op_commit(struct op *op)
{
	struct cache *cache = op->cache;

	if (cache->dozing && cache->dozing != op) {
		cache->dozing = NULL;
		pthread_cond_signal(&cache->housekeeping_due);
	}
	rows_write_back(cache);
	cache->up->queues_write_back(cache);
	int r = index_commit(cache->index);

	if (r < 0) {
		op->error = op->error ? op->error : r;
		cache->policy_epoch++;
		read_sets_note_subject(cache, NULL);
		cache->up->queues_recount(cache);
	}
	return op->error;
}

int64_t op_end(struct op *op, int64_t result)
{
	struct cache *cache = op->cache;

	/* Packs count toward the user's quota. Delete them, so that the next write has room. */
	if ((result == -EDQUOT || result == -ENOSPC) && op->blocked && op->caller.cred &&
	    op->start > cache->next_room) {
		cache->next_room = op->start + 10 * SECOND;
		op->cache->up->prefetch_make_room(op, op->caller.cred);
	}
	op_commit(op);
	if (op->blocked && op->caller.last_seen)
		*op->caller.last_seen = monotonic_now();
	for (enum ilock kind = 0; kind < ILOCK_KINDS; kind++)
		ilock_release_all(op, kind);
	cache_unlock(cache);
	return op->error && result >= 0 ? op->error : result;
}

void op_step_out(struct op *op)
{
	op_commit(op);
	read_set_pause(op);
	cache_unlock(op->cache);
}

void op_go_to_share(struct op *op)
{
	op_step_out(op);
	will_block(op);
}

void op_return(struct op *op)
{
	enter(op);
	ilock_release_all(op, ILOCK_PATH);
}

/* The mutex is not fair: a thread that takes it again at once would get there before one that has to be woken. */
int op_yield(struct op *op)
{
	struct cache *cache = op->cache;
	unsigned turns = cache->turns;

	op_step_out(op);
	will_block(op);
	if (cache->contenders) {
		do
			sleep_for(OTHERS_TURN);
		while (cache->contenders && cache->turns == turns);
	}
	op_return(op);
	return op->error;
}

void op_wait_on(struct op *op, pthread_cond_t *condition, int64_t longest)
{
	op_commit(op);
	ilock_release_all(op, ILOCK_PATH);
	assert(ilock_has_none_from(op, ILOCK_PATH));
	will_block(op);
	cond_wait(condition, &op->cache->lock, longest);
}

void op_stand_back(struct op *op)
{
	ilock_release_all(op, ILOCK_COPY);
	ilock_release_all(op, ILOCK_MOVE);
	ilock_release_all(op, ILOCK_PATH);
}

int op_wait(struct op *op, int64_t longest)
{
	op_wait_on(op, &op->cache->changed, longest);
	return -ERESTART;
}

int op_wait_killably(struct op *op, int64_t longest)
{
	const struct caller *caller = &op->caller;

	op_stand_back(op);
	op_wait(op, longest == FOREVER ? SIGNAL_POLL : MIN(longest, SIGNAL_POLL));
	/* The kernel tells of any signal, but a program that handles one does not expect `stat` to fail. */
	if (!caller->interrupted || !caller->interrupted(caller->request))
		return -ERESTART;
	return process_is_dying(caller->pid) || process_has_ended(caller->pid) ? -EINTR : -ERESTART;
}

int op_sync(struct op *op)
{
	struct journal journal;
	int r = op_commit(op);
	auto_close int fd = r < 0 ? r : index_journal(op->cache->index, &journal);

	/* Nothing in memory outlives a power cut, and what is queued is on its way to the share. */
	if (fd < 0 || has_failed_over(op->cache))
		return MIN(fd, 0);
	op_step_out(op);
	will_block(op);
	r = store_sync(op->cache->store);
	if (r >= 0)
		r = journal_sync(&journal);
	op_return(op);
	return r < 0 && failover_begin(op, r) == -ERESTART ? 0 : r;
}

int op_checkpoint(struct op *op)
{
	struct cache *cache = op->cache;

	while (cache->is_checkpointing)
		op_wait(op, FOREVER);
	if (op_commit(op) < 0)
		return op->error;
	bool syncs_store = !has_failed_over(cache);

	cache->is_checkpointing = true;
	index_freeze(cache->index);
	op_go_to_share(op);
	int r = index_write_frozen(cache->index, syncs_store);

	op_return(op);
	struct level *written = index_thaw(cache->index, r);

	cache->is_checkpointing = false;
	cache_wake(cache);
	op_step_out(op);
	level_free(written);
	op_return(op);
	return r;
}
