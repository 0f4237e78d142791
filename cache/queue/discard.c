/* Drops a queue that cannot be published, once it is saved. The mount then shows the share as it is. */
#include <inttypes.h>
#include <string.h>

#include "cache/content.h"
#include "cache/place.h"
#include "cache/queue/export.h"

#define POLL (100 * MILLISECOND)

static struct lane *last_lane(struct cache *cache, const struct user *user, bool running)
{
	struct lane *lane, *last = NULL;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->user == user && (running ? lane->running : !lane->ended) &&
		    (!last || lane->row.order > last->row.order))
			last = lane;
	return last;
}

static void cancel_lanes(struct cache *cache, const struct user *user, bool cancelled)
{
	struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->user == user)
			lane->is_cancelled = cancelled;
}

static int stop_lanes(struct op *op, const struct user *user)
{
	int r = 0;

	cancel_lanes(op->cache, user, true);
	while (r >= 0 && last_lane(op->cache, user, true)) {
		op_wait(op, POLL);
		r = op->caller.interrupted && op->caller.interrupted(op->caller.request) ? -EINTR : 0;
	}
	cancel_lanes(op->cache, user, false);
	return r;
}

static int withdraw(struct op *op, struct lane *lane, FILE *report)
{
	lane->op = op;
	lane->waiters++;
	int r = shipment_hold(lane);

	if (r == HOLDING_OURS)
		shipment_clear(lane);
	if (r == HOLDING_THEIRS || r < 0 || shipment_remove(lane) < 0)
		fprintf(report, "a copy of some of the queue stays in the state folder, where `soakfs recover` would "
		                "publish it\n");
	shipment_close(lane);
	r = lane_forget(lane);
	lane->waiters--;
	lane->op = NULL;
	return r;
}

static void set_shown(struct cache *cache, uint64_t folder, const char *text, uint64_t ino)
{
	struct name name = name_get(cache, folder, text);

	name.shown = ino;
	name_put(cache, folder, text, &name);
	cache_invalidate_name(cache, folder, text);
}

/* From the top down, or a folder could come to be beneath itself on the way. */
static void bring_home(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);
	char name[NAME_MAX + 1], shown_as[NAME_MAX + 1];
	uint64_t folder;

	if (!inode || !is_folder(inode) || !home_of(cache, ino, 0, &folder, name))
		return;
	bring_home(cache, folder);
	if (name_get(cache, folder, name).shown == ino)
		return;
	memcpy(shown_as, inode->name, sizeof(shown_as));
	if (name_get(cache, inode->parent, shown_as).shown == ino)
		set_shown(cache, inode->parent, shown_as, 0);
	set_shown(cache, folder, name, ino);
}

/* Makes an inode whose last entry has gone what the share has of it, or nothing. */
static void revert(struct cache *cache, uint64_t ino)
{
	struct inode *inode = inode_get(cache, ino);

	if (!inode || inode->pending)
		return;
	inode->nlink = !inode->homes ? 0 : is_folder(inode) ? 2 : inode->homes;
	inode->checked = inode->acls_checked = 0;
	if (inode->homes && inode->flags & INODE_OWN) {
		content_drop(cache, inode);
		inode->flags &= ~(INODE_OWN | INODE_OVERDUE | INODE_WRITING | INODE_CHOWNED);
		inode->size = inode->seen.size;
		inode->mtime = inode->seen.mtime;
		if (live_find(cache, ino))
			live_find(cache, ino)->stale_pages = true;
	}
	cache_invalidate(cache, ino);
}

static int drop_entries(struct op *op, struct user *user)
{
	struct cache *cache = op->cache;
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	for (int retires = 0; retires <= 1 && !op->error; retires++) {
		SCAN_FOREACH (scan, cache->index, KEY(QUEUE, .a = user->uid), false) {
			entry_decode(&scan, &entry, &text);
			if (retires) {
				entry_retire(cache, user, entry.seq);
				revert(cache, entry.ino);
				revert(cache, entry.victim);
			} else if (entry.kind == ENTRY_MOVE) {
				bring_home(cache, entry.ino);
			}
			if (op_commit(op) < 0)
				break;
		}
	}
	user->error = user->backoff = user->retry_at = 0;
	return op->error;
}

static int drop(struct op *op, struct user *user, uint64_t last_saved, FILE *report)
{
	uint64_t count = user->entries;
	int r = 0;

	for (struct lane *lane; r >= 0 && user->last_seq <= last_saved && (lane = last_lane(op->cache, user, false));)
		r = withdraw(op, lane, report);
	if (r >= 0 && user->last_seq > last_saved) {
		fprintf(report,
		        "uid %" PRIu32
		        " has made more changes meanwhile, so the queue is kept; stop them and try again\n",
		        user->uid);
		return -EAGAIN;
	}
	if (r >= 0 && (r = drop_entries(op, user)) >= 0)
		fprintf(report, "dropped %" PRIu64 " changes of uid %" PRIu32 "\n", count, user->uid);
	return r;
}

int cache_discard(struct cache *cache, const struct caller *caller, uint32_t uid, int to, FILE *report)
{
	VEC(struct user *) users = {0};
	struct op op;
	int r = 0;

	op_begin(&op, cache, caller);
	uint64_t last_saved = cache->next_number;

	MAP_FOREACH (slot, cache->users) {
		struct user *user = (struct user *)slot->value;

		if ((uid == ALL_USERS || uid == user->uid) && user->entries && !user->is_discarding) {
			user->is_discarding = true;
			VEC_PUSH(users, user);
		}
	}
	VEC_FOREACH (user, users)
		r = r < 0 ? r : stop_lanes(&op, *user);
	if (r >= 0)
		r = export_queue(&op, uid, to, report);
	/* Damaged content is one reason to discard, and the report names what was lost. */
	r = r == -EBADMSG ? 0 : r;
	VEC_FOREACH (user, users) {
		r = r < 0 ? r : drop(&op, *user, last_saved, report);
		(*user)->is_discarding = false;
	}
	free(users.items);
	cache->lanes_ended++;
	cache_wake(cache);
	pthread_cond_signal(&cache->cut_due);
	return op_end(&op, r < 0 ? r : op_sync(&op));
}
