/* Decides when each user's next batch is cut (I5), and serves the calls that cannot wait for that. */
#include "cache/queue/internal.h"

#include <string.h>

#define TICK (50 * MILLISECOND)
/* How long a cut that would cross another batch's paths waits before it is planned again. */
#define CROSSED_PAUSE (500 * MILLISECOND)
/* Each running batch has its own threads and buffers. Batches that a call waits for are not counted. */
#define ORDERED_LANE_LIMIT 4
/* Batches that are shipped and wait for their turn. Past the first few, only max_delay or a flush cuts another. */
#define EAGER_FOLLOWERS 2
#define FOLLOWER_LIMIT 256
#define MEMORY_PER_ENTRY 400

static bool is_due(struct cache *cache, const struct user *user, int64_t now)
{
	struct entry_text text;
	struct entry first;

	if (!entry_first(cache, user->uid, &first, &text))
		return false;
	return first.seq <= MAX(user->urgent_seq, user->durable_seq) || user->error || user->bytes > cache->size / 2 ||
	       now - user->last_delaying >= cache->config->delay ||
	       now - MAX(first.time, cache->born) >= cache->config->max_delay;
}

static bool cut(struct op *op, struct user *user, void (*select)(struct op *, struct selection *), enum lane_kind kind)
{
	struct selection selection = {.user = user};

	select(op, &selection);
	bool started = selection.seqs.count && lane_cut(op, &selection, kind);

	if (selection.seqs.count && !started)
		user->retry_at = cache_now(op->cache) + CROSSED_PAUSE;
	free(selection.seqs.items);
	return started;
}

/* A user's batches that have not ended. */
struct census {
	struct lane *ready;              /* the next that can run */
	unsigned count, ordered_running; /* the second is of all users */
	uint64_t entries;
	int64_t last_cut;
	bool is_publishing, all_shipped;
};

static struct census take_census(struct cache *cache, const struct user *user)
{
	struct census census = {.all_shipped = true};
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link) {
		census.ordered_running += lane->running && lane->row.kind == LANE_ORDERED;
		if (lane->user != user || (lane->ended && !lane->running))
			continue;
		bool is_first = lane_first(lane) == lane;

		census.count++;
		census.entries += lane->batch->seqs.count;

		census.last_cut = MAX(census.last_cut, lane->cut_time);
		census.is_publishing |= lane->running && is_first;
		census.all_shipped &=
		        !lane->is_outdated && (lane->row.shipping == SHIPPING_DONE || !lane->batch->steps.count);
		if (is_first && !lane->running && (!census.ready || lane->attempt < census.ready->attempt))
			census.ready = lane;
	}
	return census;
}

/* Cuts a batch behind those that are being published, so that it can be shipped meanwhile. */
static void cut_follower(struct op *op, struct user *user, const struct census *census)
{
	struct cache *cache = op->cache;
	struct selection selection = {.user = user, .follows = true};
	int64_t now = cache_now(cache);
	bool is_quiet = now - user->last_delaying >= cache->config->delay && census->count <= EAGER_FOLLOWERS;
	bool is_awaited = user->durable_seq;

	if (!census->all_shipped || user->entries <= census->entries || now < user->next_follower ||
	    census->count > FOLLOWER_LIMIT || census->entries * MEMORY_PER_ENTRY > cache->config->memory / 4)
		return;
	if (!is_awaited && (user->error || !(is_quiet || now - census->last_cut >= cache->config->max_delay)))
		return;
	select_ordered(op, &selection);
	if (!selection.seqs.count || selection.seqs.items[0] > user->durable_seq)
		user->durable_seq = 0;
	if (!selection.seqs.count || !lane_cut(op, &selection, LANE_ORDERED))
		user->next_follower = now + CROSSED_PAUSE;
	free(selection.seqs.items);
}

static void serve(struct op *op, struct user *user)
{
	struct cache *cache = op->cache;
	struct census census = take_census(cache, user);
	int64_t now = cache_now(cache);

	if (user->is_discarding)
		return;
	if (census.count)
		cut_follower(op, user, &census);
	if (census.ready && census.ready->is_outdated && !census.ready->result) {
		lane_run(census.ready);
		return;
	}
	if (census.is_publishing || now < user->retry_at ||
	    (census.count ? !census.ready : census.ordered_running >= ORDERED_LANE_LIMIT || !is_due(cache, user, now)))
		return;
	if ((user->error == -ENOSPC || user->error == -EDQUOT) && !user->relieved) {
		user->relieved = true;
		if (cut(op, user, select_removals, LANE_EXPRESS))
			return;
	}
	if (census.ready)
		lane_run(census.ready);
	else
		cut(op, user, select_ordered, LANE_ORDERED);
}

static void free_ended(struct cache *cache)
{
	for (struct lane *lane = LIST_FIRST(&cache->lanes), *next; lane; lane = next) {
		next = LIST_NEXT(lane, link);
		if (lane->ended && !lane->running && !lane->waiters)
			lane_free(lane);
	}
}

static void *cut_thread(void *argument)
{
	struct cache *cache = argument;
	struct op op;

	op_begin(&op, cache, NULL);
	while (!cache->stopping) {
		op.error = 0;
		free_ended(cache);
		MAP_FOREACH (slot, cache->users)
			serve(&op, (struct user *)slot->value);
		op_wait_on(&op, &cache->cut_due, queue_is_empty(cache) && LIST_EMPTY(&cache->lanes) ? FOREVER : TICK);
	}
	op_end(&op, 0);
	return NULL;
}

/* Makes sure that an attempt starts after this call, and waits for its end. */
static int await_lane(struct op *op, struct lane *lane, uint64_t since)
{
	/* An attempt that only shipped it, or waited for its turn, does not count. */
	if (!lane->running && !lane->result)
		since = MAX(since, lane->attempt);
	lane->waiters++;
	while (!lane->ended && (lane->running || lane->attempt <= since)) {
		if (!lane->running)
			lane_run(lane);
		else
			op_wait(op, FOREVER);
	}
	while (lane->running)
		op_wait(op, FOREVER);
	lane->waiters--;
	return lane->attempt > since ? lane->result : 0;
}

/* One of the user's batches, which is cut now if there is none. */
static struct lane *start_of_queue(struct op *op, struct user *user, uint64_t last_seq)
{
	struct selection selection = {.user = user};
	struct lane *lane;

	user->urgent_seq = MAX(user->urgent_seq, last_seq);
	LIST_FOREACH (lane, &op->cache->lanes, link)
		if (lane->user == user && !lane->ended)
			return lane;
	select_ordered(op, &selection);
	lane = selection.seqs.count ? lane_cut(op, &selection, LANE_ORDERED) : NULL;
	free(selection.seqs.items);
	return lane;
}

/* Returns 1 if there was anything to do. */
static int settle_user(struct op *op, struct user *user, const struct scope *scope, uint64_t since)
{
	struct selection selection = {.user = user};
	struct lane *lane = NULL;

	select_scope(op, scope, since, &selection);
	auto_free uint64_t *seqs = selection.seqs.items;

	if (!selection.seqs.count || user->is_discarding)
		return selection.seqs.count ? -EBUSY : 0;
	/* Only a user's own call may take their changes out of order (I4). */
	bool keeps_order = op->caller.cred && op->caller.cred->uid != user->uid;

	if (keeps_order)
		lane = start_of_queue(op, user, seqs[selection.seqs.count - 1]);
	for (size_t i = 0; i < selection.seqs.count && !lane && !keeps_order; i++)
		lane = lane_holding(op->cache, user->uid, seqs[i]);
	if (!lane && !keeps_order)
		lane = lane_cut(op, &selection, LANE_EXPRESS);
	if (!lane)
		op_wait(op, CROSSED_PAUSE);
	int r = lane ? await_lane(op, lane_first(lane), since) : op->error;

	return r < 0 ? r : 1;
}

int queue_publish(struct op *op, const struct scope *scope)
{
	struct cache *cache = op->cache;
	uint64_t since = cache->next_number;
	number_list uids = {0};
	bool waited = false;
	int r = 0;

	op_stand_back(op);
	MAP_FOREACH (slot, cache->users)
		if (((struct user *)slot->value)->entries &&
		    (!scope->uid || *scope->uid == ((struct user *)slot->value)->uid))
			VEC_PUSH(uids, ((struct user *)slot->value)->uid);
	VEC_FOREACH (uid, uids)
		while (r >= 0 && (r = settle_user(op, user_get(cache, *uid), scope, since)) > 0)
			waited = true;
	free(uids.items);
	return r < 0 ? (r == -ERESTART ? -EIO : r) : waited;
}

int queue_settle(struct op *op, const struct scope *scope)
{
	if (op->is_lane)
		return -EAGAIN;
	int r = queue_publish(op, scope);

	/* What the caller ran into is not an entry but a batch that passes by, and that ends by itself. */
	if (!r)
		op_wait(op, TICK);
	return r < 0 ? r : -ERESTART;
}

bool queue_hurry(struct cache *cache)
{
	struct lane *lane;
	bool running = false;

	MAP_FOREACH (slot, cache->users)
		((struct user *)slot->value)->last_delaying = cache->born - cache->config->delay;
	pthread_cond_signal(&cache->cut_due);
	LIST_FOREACH (lane, &cache->lanes, link)
		running |= lane->running;
	return running;
}

static int load_lane(struct cache *cache, uint64_t id, const struct batch_row *row, char **ret_message)
{
	struct batch *batch;
	int r = batch_load(cache->batch_folder, id, &batch);

	if (r >= 0 && (row->progress.done > batch->steps.count || !batch->seqs.count)) {
		batch_free(batch);
		r = -EBADMSG;
	}
	if (r < 0) {
		*ret_message = xprintf("cannot read %s/batches/%016llx, which holds queued changes: %s",
		                       cache->config->cache_dir, (unsigned long long)id,
		                       r == -EPROTONOSUPPORT ? "it is in a newer format" : strerror(-r));
		return r;
	}
	struct lane *lane = lane_new(cache, batch, row);

	lane->saved = lane->attempted = true;
	return 0;
}

int queue_load(struct cache *cache, char **ret_message)
{
	number_list files = {0};
	struct batch_row row;
	struct scan scan;

	queue_recount(cache);
	MAP_FOREACH (slot, cache->users) {
		struct user *user = (struct user *)slot->value;

		user->last_delaying = cache->born;
		user->barrier_seq = user->last_removal = user->last_seq;
	}
	SCAN_FOREACH (scan, cache->index, KEY(BATCH), true) {
		scan_copy(&scan, &row, sizeof(row));
		int r = load_lane(cache, scan.key.a, &row, ret_message);
		if (r < 0)
			return r;
	}
	disk_list(cache->batch_folder, &files);
	VEC_FOREACH (id, files)
		if (!index_get(cache->index, KEY(BATCH, .a = *id), &row, sizeof(row)) &&
		    index_commit(cache->index) >= 0 && !index_broken(cache->index))
			disk_remove(cache->batch_folder, *id);
	free(files.items);
	return 0;
}

void queue_check_batches(struct cache *cache, char **message)
{
	struct batch_row row;
	struct scan scan;

	queue_recount(cache);
	SCAN_FOREACH (scan, cache->index, KEY(BATCH), true) {
		scan_copy(&scan, &row, sizeof(row));
		if (!*message)
			load_lane(cache, scan.key.a, &row, message);
	}
}

int queue_start(struct cache *cache)
{
	int r = -pthread_create(&cache->cut_thread, NULL, cut_thread, cache);

	cache->has_cut_thread = r >= 0;
	return r;
}

void queue_stop(struct cache *cache)
{
	struct lane *lane;

	if (cache->has_cut_thread)
		pthread_join(cache->cut_thread, NULL);
	LIST_FOREACH (lane, &cache->lanes, link) {
		if (lane->joinable)
			pthread_join(lane->thread, NULL);
		lane->joinable = false;
	}
	while (!LIST_EMPTY(&cache->lanes))
		lane_free(LIST_FIRST(&cache->lanes));
	MAP_FOREACH (slot, cache->users) {
		free(((struct user *)slot->value)->culprit);
		free((void *)slot->value);
	}
	map_clear(&cache->users);
	free(cache->unsaved_users.items);
	survey_free(cache->survey);
}
