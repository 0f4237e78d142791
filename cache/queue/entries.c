/* The queue's rows, and the holds that each puts on inodes, names and folders. */
#include "cache/batch/batch.h"
#include "cache/inode/policy.h"
#include "cache/queue/internal.h"

#include <string.h>

#define STORED_SIZE sizeof(struct entry_row)
/* Initialises an entry from its row, or the other way. */
#define ENTRY_FIELDS(from)                                                                                             \
	.kind = (from)->kind, .flags = (from)->flags, .cred = (from)->cred, .set = (from)->set, .mode = (from)->mode,  \
	.uid = (from)->uid, .gid = (from)->gid, .writer = (from)->writer, .time = (from)->time, .ino = (from)->ino,    \
	.victim = (from)->victim, .folder = (from)->folder, .from_folder = (from)->from_folder

void entry_decode(const struct scan *scan, struct entry *entry, struct entry_text *text)
{
	size_t size = MIN(scan->size - MIN(scan->size, STORED_SIZE), sizeof(text->bytes) - 1);
	struct entry_row row;

	scan_copy(scan, &row, sizeof(row));
	*entry = (struct entry){ENTRY_FIELDS(&row), .seq = scan->key.b, .name = text->bytes};
	*(char *)mempcpy(text->bytes, (const char *)scan->value + STORED_SIZE, size) = '\0';
	entry->from_name = text->bytes + MIN(strlen(text->bytes) + 1, size);
}

static bool entry_from(struct cache *cache, const struct queue *queue, uint64_t seq, struct entry *entry,
                       struct entry_text *text)
{
	struct scan scan;

	index_scan(&scan, KEY(QUEUE, .a = queue->id, .b = MAX(seq, queue->first_seq)), false);
	if (!index_next(cache->index, &scan))
		return false;
	entry_decode(&scan, entry, text);
	return true;
}

bool entry_get(struct cache *cache, const struct queue *queue, uint64_t seq, struct entry *entry,
               struct entry_text *text)
{
	return entry_from(cache, queue, seq, entry, text) && entry->seq == seq;
}

bool entry_first(struct cache *cache, const struct queue *queue, struct entry *entry, struct entry_text *text)
{
	bool found = entry_from(cache, queue, 0, entry, text);

	if (!found && queue->entries)
		index_is_damaged(cache->index);
	return found;
}

static void entry_store(struct cache *cache, const struct queue *queue, const struct entry *entry)
{
	struct entry_row fixed = {ENTRY_FIELDS(entry)};
	char row[STORED_SIZE + sizeof(struct entry_text)];
	char *end = stpcpy(stpcpy(mempcpy(row, &fixed, STORED_SIZE), entry->name) + 1, entry->from_name);

	index_put(cache->index, KEY(QUEUE, .a = queue->id, .b = entry->seq), row, end - row);
}

static void entry_append(struct cache *cache, struct queue *queue, struct entry *entry)
{
	entry->seq = queue_will_change(cache, queue)->last_seq = cache_next_number(cache);
	if (queue->lease.state && !(entry->flags & ENTRY_DISPOSABLE))
		queue->last_leased = entry->seq;
	entry_store(cache, queue, entry);
}

void entry_rewrite(struct cache *cache, struct queue *queue, struct entry *entry, bool at_end)
{
	struct inode *inodes[] = {inode_get(cache, entry->ino), inode_get(cache, entry->victim)};
	uint64_t old = entry->seq;

	if (!at_end) {
		entry_store(cache, queue, entry);
		return;
	}
	index_delete(cache->index, KEY(QUEUE, .a = queue->id, .b = old));
	entry_append(cache, queue, entry);
	for (size_t i = 0; i < ARRAY_SIZE(inodes); i++) {
		if (inodes[i] && inodes[i]->first_seq == old)
			inodes[i]->first_seq = entry->seq;
		if (inodes[i] && inodes[i]->last_seq == old)
			inodes[i]->last_seq = entry->seq;
	}
}

bool entry_restricts(const struct entry *entry)
{
	return entry->kind == ENTRY_CHANGE &&
	       (entry->set & SET_UID || (entry->set & SET_MODE && (entry->mode & 0700) != 0700));
}

/* Counts an inode in, or out of, the totals of the queue that it names. */
static void count_inode(struct cache *cache, const struct inode *inode, int64_t files, int64_t bytes)
{
	struct queue *queue = queue_by_id(cache, inode->pending_queue);

	if (!queue) {
		index_is_damaged(cache->index);
		return;
	}
	queue_will_change(cache, queue)->files += files;
	queue->bytes += bytes;
}

void inode_charge(struct cache *cache, struct inode *inode)
{
	uint64_t due =
	        inode->pending && inode->nlink && inode->flags & INODE_DIRTY && S_ISREG(inode->mode) ? inode->size : 0;

	if (due != inode->charged)
		count_inode(cache, inode, 0, due - inode->charged);
	inode->charged = due;
}

static void hold_inode(struct cache *cache, const struct queue *queue, uint64_t ino, uint64_t seq)
{
	struct inode *inode = inode_get(cache, ino);

	if (!inode)
		return;
	bool moves = inode->pending && inode->pending_queue != queue->id;

	if (moves) {
		count_inode(cache, inode, -1, -inode->charged);
		inode->charged = 0;
		inode->flags |= INODE_SHARED;
	}
	inode->pending_queue = queue->id;
	if (moves || !inode->pending)
		count_inode(cache, inode, 1, 0);
	if (!inode->pending++)
		inode->first_seq = seq;
	inode->last_seq = seq;
	inode_charge(cache, inode);
}

static void hold_name(struct cache *cache, const struct queue *queue, uint64_t folder, const char *text, uint64_t shown)
{
	folder_add_busy(cache, folder, queue->id);
	if (!*text)
		return;
	struct name_row name = name_get(cache, folder, text);

	name.local_ino = shown;
	name.pending++;
	name.pending_queue = queue->id;
	name_put(cache, folder, text, &name);
}

void queue_add(struct op *op, struct queue *queue, const struct cred *cred, struct entry *entry)
{
	struct cache *cache = op->cache;

	entry->cred = cred->id;
	entry->time = op->start;
	entry->name = entry->name ? entry->name : "";
	entry->from_name = entry->from_name ? entry->from_name : "";
	entry_append(cache, queue, entry);
	hold_inode(cache, queue, entry->ino, entry->seq);
	hold_inode(cache, queue, entry->victim, entry->seq);
	hold_name(cache, queue, entry->folder, entry->name, entry->ino);
	hold_name(cache, queue, entry->from_folder, entry->from_name, 0);
	queue->withdrawals += !!(entry->flags & ENTRY_WITHDRAWS);
	if (entry->flags & ENTRY_DELAYS)
		queue->last_delaying = cache_now(cache);
	if (*entry->from_name)
		queue->last_removal = entry->seq;
	if (entry_restricts(entry))
		queue->barrier_seq = entry->seq;
	if (!queue->entries++)
		pthread_cond_signal(&cache->queues->cut_due);
}

/* The last number that a batch with the inode in it can know of, or 0. */
static uint64_t cut_at(struct cache *cache, uint64_t ino)
{
	struct batch_run *run;
	uint64_t last = 0;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->state != RUN_ENDED && map_get(&run->inos, ino))
			last = MAX(last, run->cut_at);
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

		struct queue *queue = queue_of(cache, inode);

		entry.flags = policy_of(cache, inode).mode == MODE_CACHE ? ENTRY_DISPOSABLE : 0;
		if (!queue_is_of(queue, cred->uid) || !queue->entries)
			queue = queue_get(cache, cred->uid, QUEUE_BACK, 0);
		queue_add(op, queue, cred, &entry);
	}
	struct queue *last = queue_of(cache, inode);

	/* An installer that is writing a large file has not paused. */
	if (last && last->kind == QUEUE_TREE)
		last->last_delaying = last->lease.used = op->start;
	inode_charge(cache, inode);
}

void queue_file_closed(struct op *op, struct inode *inode)
{
	struct cache *cache = op->cache;
	struct queue *queue = inode->pending == 1 ? queue_of(cache, inode) : NULL;
	struct entry_text text;
	struct entry entry;

	if (!queue || !(inode->flags & INODE_UNPUBLISHED) || inode->flags & INODE_CLOSED ||
	    inode->last_seq == queue->last_seq || inode->last_seq <= MAX(queue->barrier_seq, awaited_seq(queue)) ||
	    queue_in_flight(cache, inode->ino) || !entry_get(cache, queue, inode->last_seq, &entry, &text) ||
	    entry.kind != ENTRY_ADD)
		return;
	entry_rewrite(cache, queue, &entry, true);
}

static void release_inode(struct cache *cache, uint64_t ino)
{
	struct inode *inode = inode_get(cache, ino);

	if (!inode || --inode->pending)
		return;
	count_inode(cache, inode, -1, 0);
	inode->flags &= ~(INODE_NEW_RIGHTS | INODE_SHARED);
	inode->changed = cache_now(cache);
	inode_charge(cache, inode);
}

static void release_name(struct cache *cache, uint64_t folder, const char *text)
{
	if (*text) {
		struct name_row name = name_get(cache, folder, text);

		if (!--name.pending) {
			name_revert(cache, folder, text, &name);
			name.checked = cache_now(cache);
		}
		name_put(cache, folder, text, &name);
	}
	folder_drop_busy(cache, folder);
}

void entry_retire(struct cache *cache, struct queue *queue, uint64_t seq)
{
	struct entry_text text;
	struct entry entry;

	if (!entry_from(cache, queue, 0, &entry, &text))
		return;
	queue->first_seq = entry.seq;
	if (entry.seq != seq && !entry_get(cache, queue, seq, &entry, &text))
		return;
	index_delete(cache->index, KEY(QUEUE, .a = queue->id, .b = seq));
	release_inode(cache, entry.ino);
	release_inode(cache, entry.victim);
	release_name(cache, entry.folder, entry.name);
	release_name(cache, entry.from_folder, entry.from_name);
	queue_will_change(cache, queue)->entries--;
	if (entry.flags & ENTRY_WITHDRAWS && !--queue->withdrawals)
		queue->is_hurried = false;
}

bool queue_has_reached(struct cache *cache, const struct queue *queue, uint64_t seq)
{
	struct entry_text text;
	struct entry entry;

	return !queue || !entry_from(cache, queue, 0, &entry, &text) || entry.seq > seq;
}
