/*
 * A package's record, such as its dist-info folder, tells an installer that the package is there. So the record's
 * entries stay out of batches until its files are made, and then move behind those. And an installer may return as soon
 * as it has made a record, so by then the version that it replaces must have left the share.
 */
#include "cache/config/builtin.h"
#include "cache/config/config.h"
#include "cache/inode/policy.h"
#include "cache/queue/internal.h"

static bool is_record_folder(struct cache *cache, uint64_t ino)
{
	const struct inode *folder = inode_get(cache, ino);

	return folder && builtin_is_record_folder(folder->name);
}

static bool is_staged(struct cache *cache, uint64_t ino, const char *name)
{
	uint64_t top = policy_in(cache, ino).tree;

	for (const struct inode *folder; !builtin_is_staging(name); name = folder->name, ino = folder->parent)
		if (ino == top || !(folder = inode_get(cache, ino)))
			return false;
	return true;
}

static bool takes_published(struct cache *cache, uint64_t folder, const char *name, uint64_t ino)
{
	return name && ino && !is_record_folder(cache, folder) &&
	       (name_get(cache, folder, name).share_ino || queue_in_flight(cache, ino)) &&
	       !is_staged(cache, folder, name);
}

unsigned record_flags(struct op *op, struct entry *entry, bool of_folder)
{
	struct cache *cache = op->cache;
	unsigned flags = 0;

	if (takes_published(cache, entry->from_folder, entry->from_name, entry->ino) ||
	    takes_published(cache, entry->folder, entry->name, entry->victim))
		flags |= ENTRY_WITHDRAWS;
	if (of_folder && entry->name && builtin_is_record_folder(entry->name))
		flags |= ENTRY_RECORD | (entry->kind == ENTRY_ADD ? ENTRY_INCOMPLETE : 0);
	entry->writer = op->process.pid;
	return flags;
}

int record_await_withdrawals(struct op *op, uint64_t top, uint64_t ino, const char *name)
{
	struct queue *queue = queue_find(op->cache, op->caller.cred->uid, QUEUE_TREE, top);
	const struct inode *folder = queue && queue->withdrawals ? inode_get(op->cache, ino) : NULL;

	if (!folder || !builtin_is_record(folder->name, name))
		return 0;
	if (queue_refusal(queue))
		return queue_refusal(queue);
	if (!queue->is_hurried)
		pthread_cond_signal(&op->cache->queues->cut_due);
	queue->is_hurried = true;
	return op_wait_killably(op, TICK);
}

bool record_is_held_back(struct op *op, const struct queue *queue, const struct entry *entry)
{
	struct cache *cache = op->cache;

	return entry->flags & ENTRY_INCOMPLETE && entry->seq > awaited_seq(queue) &&
	       name_get(cache, entry->folder, entry->name).local_ino == entry->ino &&
	       !process_has_ended(entry->writer) && cache_now(cache) - queue->last_delaying < cache->config->max_delay;
}

/* Finds the entries of the record that `first` makes. Returns false if others depend on where those stand. */
static bool find_entries(struct cache *cache, const struct queue *queue, const struct entry *first, number_list *seqs)
{
	auto_map struct map inside = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	SCAN_FOREACH (scan, cache->index, KEY(QUEUE, .a = queue->id, .b = first->seq), false) {
		entry_decode(&scan, &entry, &text);
		bool to = entry.kind != ENTRY_DROP && map_get(&inside, entry.folder);
		bool from = *entry.from_name && map_get(&inside, entry.from_folder);

		if ((entry.kind == ENTRY_MOVE && to != from) || (entry.ino == first->ino && *entry.from_name))
			return false;
		if (to || from || entry.ino == first->ino) {
			VEC_PUSH(*seqs, entry.seq);
			if (entry.kind == ENTRY_ADD && S_ISDIR(entry.mode))
				map_set(&inside, entry.ino, true);
		}
	}
	return first->seq > MAX(queue->barrier_seq, awaited_seq(queue));
}

void record_note_entry(struct op *op, struct queue *queue, const struct entry *added)
{
	struct cache *cache = op->cache;
	const struct inode *folder = builtin_completes_record(added->name) ? inode_get(cache, added->folder) : NULL;
	number_list seqs = {0};
	struct entry_text text;
	struct entry entry;

	if (!folder || queue_of(cache, folder) != queue || queue_in_flight(cache, folder->ino) ||
	    !entry_get(cache, queue, folder->first_seq, &entry, &text) || !(entry.flags & ENTRY_INCOMPLETE))
		return;
	entry.flags &= ~ENTRY_INCOMPLETE;
	entry_rewrite(cache, queue, &entry, false);
	if (find_entries(cache, queue, &entry, &seqs))
		VEC_FOREACH (seq, seqs)
			if (entry_get(cache, queue, *seq, &entry, &text))
				entry_rewrite(cache, queue, &entry, true);
	free(seqs.items);
}
