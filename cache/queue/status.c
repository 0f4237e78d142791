/* Waiting for a queue, and telling users what became of it. */
#include "cache/status.h"

#include "cache/engine.h"
#include "cache/queue/internal.h"

#include <string.h>

#define NOTICE_LIMIT 1000
#define NOTICE_SECONDS (24 * (int64_t)3600)

/* The stored form of a conflict, followed by its path and its cause, each with a NUL. */
struct notice {
	uint32_t uid;
	uint32_t told; /* by a flush */
	int64_t time;  /* seconds since 1970 */
};

static void drop_old_notices(struct cache *cache)
{
	uint64_t count;
	struct scan scan;

	index_get(cache->index, KEY(META, .name = "notices"), &count, sizeof(count));
	index_scan(&scan, KEY(NOTICE), true);
	if (count >= NOTICE_LIMIT && index_next(cache->index, &scan))
		index_delete(cache->index, &scan.key);
	else
		count++;
	index_put(cache->index, KEY(META, .name = "notices"), &count, sizeof(count));
}

void notice_add(struct cache *cache, uint32_t uid, uint64_t folder, const char *name, const char *cause)
{
	struct notice notice = {.uid = uid, .time = wall_now().tv_sec};
	auto_free char *path = inode_path(cache, folder, name);
	size_t size = sizeof(notice) + strlen(path) + strlen(cause) + 2;
	auto_free char *row = xrealloc(NULL, size);

	say("conflict at %s/%s: %s", cache->path, path, cause);
	stpcpy(stpcpy(mempcpy(row, &notice, sizeof(notice)), path) + 1, cause);
	drop_old_notices(cache);
	index_put(cache->index, KEY(NOTICE, .a = cache_next_number(cache)), row, size);
}

void problem_add(const struct cache *cache, problem_list *list, uint32_t uid, const char *path, const char *cause)
{
	VEC_PUSH(*list, (struct problem){uid, xprintf("%s%s%s", cache->path, *path ? "/" : "", path), xstrdup(cause)});
}

/* With `under`, takes only those that no flush has told, and marks them. */
static void list_notices(struct cache *cache, uint32_t uid, const char *under, problem_list *list)
{
	struct notice notice;
	struct scan scan;

	SCAN_FOREACH (scan, cache->index, KEY(NOTICE), true) {
		size_t size = scan.size;
		auto_free char *row = xcalloc(1, size + sizeof(notice) + 2);
		const char *path = row + sizeof(notice);

		scan_copy(&scan, row, size);
		memcpy(&notice, row, sizeof(notice));
		if ((uid != ALL_USERS && notice.uid != uid) ||
		    (under && (notice.told || !path_is_under(path, under))) ||
		    (notice.told && wall_now().tv_sec - notice.time > NOTICE_SECONDS))
			continue;
		problem_add(cache, list, notice.uid, path, path + strlen(path) + 1);
		if (under) {
			notice.told = true;
			memcpy(row, &notice, sizeof(notice));
			index_put(cache->index, &scan.key, row, size);
		}
	}
}

static void clear_problems(problem_list *list)
{
	VEC_FOREACH (problem, *list) {
		free(problem->path);
		free(problem->cause);
	}
	free(list->items);
}

void status_clear(struct status *status)
{
	clear_problems(&status->errors);
	clear_problems(&status->conflicts);
	clear_problems(&status->warnings);
	*status = (struct status){0};
}

static void add_user(struct cache *cache, const struct user *user, struct status *status)
{
	struct entry_text text;
	struct entry first;
	const struct lane *lane;

	status->pending_files += user->files;
	status->pending_bytes += user->bytes;
	if (entry_first(cache, user->uid, &first, &text))
		status->age = MAX(status->age, cache_now(cache) - MAX(first.time, cache->born));
	LIST_FOREACH (lane, &cache->lanes, link) {
		status->shipped_batches += lane->user == user && !lane->ended && lane->row.shipping == SHIPPING_DONE;
		status->prepared_files += lane->user == user ? lane->begun : 0;
	}
	if (user->error)
		problem_add(cache, &status->errors, user->uid, user->culprit,
		            user->error == -EBADMSG ? "its content in the cache is damaged" : strerror(-user->error));
}

static bool concerns(const struct user *user, uint32_t uid)
{
	return uid == ALL_USERS || user->uid == uid;
}

void cache_status(struct cache *cache, uint32_t uid, struct status *ret_status)
{
	struct op op;

	op_begin(&op, cache, NULL);
	*ret_status = (struct status){.engine = engine_name(cache->engine),
	                              .cache_used = store_used(cache->store),
	                              .cache_size = cache->size,
	                              .absorbed = cache->counters.absorbed,
	                              .through = cache->counters.through,
	                              .published = cache->counters.published,
	                              .hits = cache->counters.hits,
	                              .misses = cache->counters.misses,
	                              .share_calls = share_call_count(),
	                              .share_time = share_call_time(),
	                              .pack_bytes = cache->counters.pack_bytes,
	                              .fetched_bytes = cache->counters.fetched_bytes};
	MAP_FOREACH (slot, cache->users)
		if (concerns((struct user *)slot->value, uid))
			add_user(cache, (struct user *)slot->value, ret_status);
	if (op.error)
		problem_add(cache, &ret_status->errors, 0, "", "the cache has failed; see the log");
	survey_describe(cache, uid, ret_status);
	list_notices(cache, uid, NULL, &ret_status->conflicts);
	op_end(&op, 0);
}

static bool is_in_scope(struct op *op, struct map *known, uint64_t folder, uint64_t scope)
{
	enum {
		OUTSIDE = 1,
		INSIDE
	};

	if (folder && !map_get(known, folder)) {
		map_set(known, folder, inode_is_beneath(op->cache, folder, scope) ? INSIDE : OUTSIDE);
		op_commit(op);
	}
	return map_get(known, folder) == INSIDE;
}

/* The user's last entry that the flush must wait for, or 0. */
static uint64_t last_in_scope(struct op *op, const struct user *user, const struct flush *flush)
{
	auto_map struct map known = {0};
	auto_map struct map above = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;
	uint64_t last = 0;

	if (flush->folder == ROOT_INO && !flush->durable)
		return queue_has_reached(op->cache, user->uid, flush->ticket) ? 0 : flush->ticket;
	for (struct inode *inode = inode_get(op->cache, flush->folder); inode;
	     inode = inode_get(op->cache, inode->parent))
		map_set(&above, inode->ino, true);
	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = user->uid), false) {
		entry_decode(&scan, &entry, &text);
		if (entry.seq > flush->ticket)
			break;
		const struct lane *lane = flush->durable ? lane_holding(op->cache, user->uid, entry.seq) : NULL;

		if (lane && lane->row.shipping == SHIPPING_DONE && !lane->is_outdated)
			continue;
		const struct inode *file = entry.kind == ENTRY_CHANGE ? inode_get(op->cache, entry.ino) : NULL;
		/* A file with several links may have one in the folder. */
		bool linked = file && !is_folder(file) && file->nlink > 1;

		if (linked || map_get(&above, entry.ino) || is_in_scope(op, &known, entry.folder, flush->folder) ||
		    is_in_scope(op, &known, entry.from_folder, flush->folder))
			last = entry.seq;
	}
	return last;
}

static bool is_shipping(struct cache *cache, const struct user *user)
{
	const struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->user == user && lane->running && lane->row.shipping == SHIPPING_BEGUN)
			return true;
	return false;
}

/* Returns -ETIMEDOUT while anything that can still be published is left. */
static int look(struct op *op, const struct flush *flush, bool first, struct status *status)
{
	int r = 0;

	status_clear(status);
	MAP_FOREACH (slot, op->cache->users) {
		struct user *user = (struct user *)slot->value;
		uint64_t last = concerns(user, flush->uid) && user->entries ? last_in_scope(op, user, flush) : 0;
		bool refused = user->error && user->failed_attempt > flush->ticket &&
		               !(flush->durable && is_shipping(op->cache, user));

		if (!last)
			continue;
		if (flush->durable)
			user->durable_seq = MAX(user->durable_seq, last);
		else
			user->urgent_seq = MAX(user->urgent_seq, last);
		if (first) {
			user->wanted_attempt = flush->ticket;
			user->retry_at = user->next_follower = 0;
			pthread_cond_signal(&op->cache->cut_due);
		}
		add_user(op->cache, user, status);
		r = refused && r != -ETIMEDOUT ? -EREMOTEIO : -ETIMEDOUT;
	}
	return r;
}

int cache_flush(struct cache *cache, struct flush *flush, int64_t timeout, struct status *ret_status)
{
	bool first = !flush->ticket;
	struct op op;
	int r;

	*ret_status = (struct status){0};
	op_begin(&op, cache, NULL);
	if (first)
		flush->ticket = ++cache->next_number;
	while ((r = op.error ? op.error : look(&op, flush, first, ret_status)) == -ETIMEDOUT) {
		int64_t left = op.start + timeout - cache_now(cache);
		uint64_t ended = cache->lanes_ended;

		if (left <= 0)
			break;
		for (; left > 0 && ended == cache->lanes_ended; left = op.start + timeout - cache_now(cache))
			op_wait(&op, left);
		first = false;
	}
	if (r != -ETIMEDOUT) {
		auto_free char *under = inode_path(cache, flush->folder, NULL);

		list_notices(cache, flush->uid, under, &ret_status->conflicts);
	}
	return op_end(&op, r);
}
