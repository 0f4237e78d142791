/* The queue's rows, and the holds that each puts on inodes, names and folders. */
#include "cache/batch.h"
#include "cache/policy.h"
#include "cache/queue/internal.h"

#include <string.h>

#define STORED_SIZE offsetof(struct entry, seq)

/* The stored form of a user's totals. */
struct totals {
	uint64_t entries, ordering, files, bytes, last_seq;
};

static struct user *will_change(struct cache *cache, struct user *user)
{
	if (!user->is_unsaved)
		VEC_PUSH(cache->unsaved_users, user);
	user->is_unsaved = true;
	return user;
}

struct user *user_find(struct cache *cache, uint32_t uid)
{
	return (struct user *)map_get(&cache->users, (uint64_t)uid + 1);
}

struct user *user_get(struct cache *cache, uint32_t uid)
{
	struct user *user = user_find(cache, uid);

	if (!user) {
		user = xcalloc(1, sizeof(*user));
		user->uid = uid;
		map_set(&cache->users, (uint64_t)uid + 1, (uintptr_t)user);
	}
	return user;
}

void entry_decode(const struct scan *scan, struct entry *entry, struct entry_text *text)
{
	size_t size = MIN(scan->size - MIN(scan->size, STORED_SIZE), sizeof(text->bytes) - 1);

	scan_copy(scan, entry, STORED_SIZE);
	*(char *)mempcpy(text->bytes, (const char *)scan->value + STORED_SIZE, size) = '\0';
	entry->seq = scan->key.b;
	entry->name = text->bytes;
	entry->from_name = text->bytes + MIN(strlen(text->bytes) + 1, size);
}

static bool entry_from(struct cache *cache, uint32_t uid, uint64_t seq, struct entry *entry, struct entry_text *text)
{
	struct scan scan;

	index_scan(&scan, KEY(QUEUE, .a = uid, .b = seq), false);
	if (!index_next(cache->index, &scan))
		return false;
	entry_decode(&scan, entry, text);
	return true;
}

bool entry_get(struct cache *cache, uint32_t uid, uint64_t seq, struct entry *entry, struct entry_text *text)
{
	return entry_from(cache, uid, seq, entry, text) && entry->seq == seq;
}

bool entry_first(struct cache *cache, uint32_t uid, struct entry *entry, struct entry_text *text)
{
	bool found = entry_from(cache, uid, 0, entry, text);

	if (!found && user_get(cache, uid)->entries)
		index_is_damaged(cache->index);
	return found;
}

static void entry_put(struct cache *cache, struct user *user, struct entry *entry)
{
	char row[STORED_SIZE + sizeof(struct entry_text)];
	char *end = stpcpy(stpcpy(mempcpy(row, entry, STORED_SIZE), entry->name) + 1, entry->from_name);

	entry->seq = will_change(cache, user)->last_seq = cache_next_number(cache);
	index_put(cache->index, KEY(QUEUE, .a = user->uid, .b = entry->seq), row, end - row);
}

bool entry_restricts(const struct entry *entry)
{
	return entry->kind == ENTRY_CHANGE &&
	       (entry->set & SET_UID || (entry->set & SET_MODE && (entry->mode & 0700) != 0700));
}

void inode_charge(struct cache *cache, struct inode *inode)
{
	uint64_t due =
	        inode->pending && inode->nlink && inode->flags & INODE_OWN && S_ISREG(inode->mode) ? inode->size : 0;

	if (due != inode->charged)
		will_change(cache, user_get(cache, inode->pending_uid))->bytes += due - inode->charged;
	inode->charged = due;
}

static void hold_inode(struct cache *cache, struct user *user, uint64_t ino, uint64_t seq)
{
	struct inode *inode = inode_get(cache, ino);
	if (!inode)
		return;
	if (!inode->pending++) {
		inode->pending_uid = user->uid;
		inode->first_seq = seq;
		user->files++;
	}
	inode->last_seq = seq;
	inode_charge(cache, inode);
}

static void hold_name(struct cache *cache, const struct entry *entry, uint32_t uid, uint64_t folder, const char *text,
                      uint64_t shown)
{
	folder_add_busy(cache, folder, uid);
	if (!*text)
		return;
	struct name name = name_get(cache, folder, text);

	name.shown = shown;
	name.pending++;
	name.pending_uid = uid;
	name.flags = (name.flags & ~NAME_BURST) | (entry->flags & ENTRY_BURST ? NAME_BURST : 0);
	name_put(cache, folder, text, &name);
}

void entry_add(struct op *op, const struct cred *cred, struct entry *entry)
{
	struct cache *cache = op->cache;
	struct user *user = user_get(cache, cred->uid);

	entry->cred = cred->id;
	entry->time = op->start;
	entry->name = entry->name ? entry->name : "";
	entry->from_name = entry->from_name ? entry->from_name : "";
	entry_put(cache, user, entry);
	hold_inode(cache, user, entry->ino, entry->seq);
	hold_inode(cache, user, entry->victim, entry->seq);
	hold_name(cache, entry, user->uid, entry->folder, entry->name, entry->ino);
	hold_name(cache, entry, user->uid, entry->from_folder, entry->from_name, 0);
	user->ordering += !!(entry->flags & ENTRY_ORDERS);
	if (entry->flags & ENTRY_DELAYS)
		user->last_delaying = cache_now(cache);
	if (*entry->from_name)
		user->last_removal = entry->seq;
	if (entry_restricts(entry))
		user->barrier_seq = entry->seq;
	if (!user->entries++)
		pthread_cond_signal(&cache->cut_due);
}

void queue_add(struct op *op, struct entry *entry)
{
	entry_add(op, op->caller.cred, entry);
}

/* The last number that a batch with the inode in it can know of, or 0. */
static uint64_t cut_at(struct cache *cache, uint64_t ino)
{
	struct lane *lane;
	uint64_t last = 0;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (!lane->ended && map_get(&lane->inos, ino))
			last = MAX(last, lane->cut_at);
	return last;
}

bool queue_in_flight(struct cache *cache, uint64_t ino)
{
	return cut_at(cache, ino);
}

void queue_file_changed(struct op *op, struct inode *inode, const struct cred *cred)
{
	struct cache *cache = op->cache;

	if (inode->flags & INODE_LOCAL)
		return;
	/* A batch takes a file as it is when it is cut, so any entry that no batch has yet will do. */
	if (inode->nlink && (!inode->pending || inode->last_seq <= cut_at(cache, inode->ino))) {
		struct entry entry = {.kind = ENTRY_CHANGE, .ino = inode->ino, .folder = inode->parent};

		entry.flags = verdict_of(cache, inode).mode == MODE_CACHE ? 0 : ENTRY_ORDERS;
		entry_add(op, cred, &entry);
	}
	inode_charge(cache, inode);
}

void queue_file_closed(struct op *op, struct inode *inode)
{
	struct cache *cache = op->cache;
	struct user *user = inode->pending == 1 ? user_get(cache, inode->pending_uid) : NULL;
	struct entry_text text;
	struct entry entry;

	if (!user || !(inode->flags & INODE_NEW) || inode->flags & INODE_CLOSED || inode->last_seq == user->last_seq ||
	    inode->last_seq <= MAX(user->barrier_seq, MAX(user->urgent_seq, user->durable_seq)) ||
	    queue_in_flight(cache, inode->ino) || !entry_get(cache, user->uid, inode->last_seq, &entry, &text) ||
	    entry.kind != ENTRY_ADD)
		return;
	index_delete(cache->index, KEY(QUEUE, .a = user->uid, .b = entry.seq));
	entry_put(cache, user, &entry);
	inode->first_seq = inode->last_seq = entry.seq;
}

static void release_inode(struct cache *cache, struct user *user, uint64_t ino)
{
	struct inode *inode = inode_get(cache, ino);

	if (!inode || --inode->pending)
		return;
	user->files--;
	inode->flags &= ~INODE_NEW_RIGHTS;
	inode->changed = cache_now(cache);
	inode_charge(cache, inode);
}

static void release_name(struct cache *cache, uint64_t folder, const char *text)
{
	if (*text) {
		struct name name = name_get(cache, folder, text);

		if (!--name.pending) {
			name_revert(cache, folder, text, &name);
			name.flags &= ~NAME_BURST;
			name.checked = cache_now(cache);
		}
		name_put(cache, folder, text, &name);
	}
	folder_drop_busy(cache, folder);
}

void entry_retire(struct cache *cache, struct user *user, uint64_t seq)
{
	struct entry_text text;
	struct entry entry;

	if (!entry_get(cache, user->uid, seq, &entry, &text))
		return;
	index_delete(cache->index, KEY(QUEUE, .a = user->uid, .b = seq));
	release_inode(cache, user, entry.ino);
	release_inode(cache, user, entry.victim);
	release_name(cache, entry.folder, entry.name);
	release_name(cache, entry.from_folder, entry.from_name);
	will_change(cache, user)->entries--;
	user->ordering -= !!(entry.flags & ENTRY_ORDERS);
}

void queue_write_back(struct cache *cache)
{
	while (cache->unsaved_users.count) {
		struct user *user = cache->unsaved_users.items[--cache->unsaved_users.count];
		struct totals totals = {user->entries, user->ordering, user->files, user->bytes, user->last_seq};

		index_put(cache->index, KEY(USER, .a = user->uid), &totals, sizeof(totals));
		user->is_unsaved = false;
	}
}

void queue_recount(struct cache *cache)
{
	struct totals totals;
	struct scan scan;

	MAP_FOREACH (slot, cache->users) {
		struct user *user = (struct user *)slot->value;

		user->entries = user->ordering = user->files = user->bytes = 0;
	}
	SCAN_FOREACH (scan, cache->index, KEY(USER), true) {
		struct user *user = user_get(cache, scan.key.a);

		scan_copy(&scan, &totals, sizeof(totals));
		user->entries = totals.entries;
		user->ordering = totals.ordering;
		user->files = totals.files;
		user->bytes = totals.bytes;
		user->last_seq = totals.last_seq;
	}
}

bool queue_orders(struct cache *cache, uint32_t uid)
{
	struct user *user = user_find(cache, uid);

	return user && user->ordering;
}

int queue_refusal(struct cache *cache, uint32_t uid)
{
	struct user *user = user_find(cache, uid);

	if (user && user->is_discarding)
		return -EBUSY;
	/* Any other error is an outage, which absorbing is there to ride out. */
	switch (user ? -user->error : 0) {
	case ENOSPC:
	case EDQUOT:
	case EACCES:
	case EPERM:
	case EROFS:
	case EFBIG:
		return user->error;
	default:
		return 0;
	}
}

bool queue_is_growing(const struct op *op, uint32_t uid)
{
	const struct user *user = user_find(op->cache, uid);

	return user && user->entries && op->start - user->last_delaying < SECOND;
}

bool queue_is_empty(struct cache *cache)
{
	return !queue_has_others(cache, SEVERAL_USERS);
}

bool queue_is_stuck(struct cache *cache)
{
	MAP_FOREACH (slot, cache->users)
		if (((struct user *)slot->value)->error)
			return true;
	return false;
}

bool queue_has_others(struct cache *cache, uint32_t uid)
{
	MAP_FOREACH (slot, cache->users)
		if (((struct user *)slot->value)->entries && ((struct user *)slot->value)->uid != uid)
			return true;
	return false;
}

uint64_t queue_last_seq(struct cache *cache, uint32_t uid)
{
	struct user *user = user_find(cache, uid);

	return user && user->entries ? user->last_seq : 0;
}

bool queue_has_reached(struct cache *cache, uint32_t uid, uint64_t seq)
{
	struct entry_text text;
	struct entry entry;

	return !entry_from(cache, uid, 0, &entry, &text) || entry.seq > seq;
}
