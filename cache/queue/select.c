/* Chooses the entries of a batch. No entry is ever chosen without the earlier ones that it depends on. */
#include "cache/queue/select.h"

#include <string.h>
#include <xxhash.h>

#define LARGEST_BATCH 200000
/* While it is planned and published. */
#define MEMORY_PER_ENTRY (2 * KIB)
#define OTHER_MEMORY (40 * MIB)

/* A batch ends at the soft limit if that splits no new folder, and at the hard one in any case. */
size_t batch_limit(const struct cache *cache)
{
	return MIN((cache->config->memory - OTHER_MEMORY) / MEMORY_PER_ENTRY, (size_t)LARGEST_BATCH);
}

static size_t soft_limit(const struct cache *cache)
{
	return batch_limit(cache) / 4;
}

/* Sets hold inode numbers as they are, and names as hashes. */
uint64_t name_key(uint64_t folder, const char *text)
{
	char bytes[sizeof(folder) + NAME_MAX];
	/* Not as a seed: for a short name, XXH3 lets a difference in the seed cancel one in the name. */
	char *end = mempcpy(mempcpy(bytes, &folder, sizeof(folder)), text, strnlen(text, NAME_MAX));

	return *text ? XXH3_64bits(bytes, end - bytes) | 1ULL << 63 : 0;
}

struct outline outline_of(const struct entry *entry)
{
	return (struct outline){.seq = entry->seq,
	                        .ino = entry->ino,
	                        .victim = entry->victim,
	                        .folder = entry->folder,
	                        .from_folder = entry->from_folder,
	                        .name = name_key(entry->folder, entry->name),
	                        .from_name = name_key(entry->from_folder, entry->from_name),
	                        .kind = entry->kind,
	                        .restricts = entry_restricts(entry)};
}

void subject_add(struct map *set, uint64_t key)
{
	if (key)
		map_set(set, key, true);
}

void subjects_add(struct map *set, const struct outline *outline)
{
	subject_add(set, outline->ino);
	subject_add(set, outline->victim);
	subject_add(set, outline->name);
	subject_add(set, outline->from_name);
}

bool shares_subject(const struct map *set, const struct outline *outline)
{
	return map_get(set, outline->ino) || map_get(set, outline->victim) || map_get(set, outline->name) ||
	       map_get(set, outline->from_name);
}

bool is_being_written(struct cache *cache, const struct inode *inode)
{
	return inode && inode->flags & INODE_WRITING && inode->nlink && has_writers(cache, inode->ino);
}

static bool is_overdue(const struct op *op, const struct queue *queue, const struct entry *entry,
                       const struct inode *inode)
{
	bool may_be_left_out = !(inode->flags & (INODE_SYNCED | INODE_CLOSED)) && inode->pending == 1;

	return entry->seq <= MAX(queue->urgent_seq, queue->durable_seq) ||
	       (entry->seq <= queue->synced_seq && !may_be_left_out) ||
	       cache_now(op->cache) - MAX(entry->time, op->cache->born) >= op->cache->config->max_delay;
}

static bool is_new(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && inode->flags & INODE_UNPUBLISHED && !queue_in_flight(cache, ino);
}

/* PUTs are prepared before any step is made, so none may need the rights that an earlier step gives. */
bool changes_rights(struct cache *cache, const struct entry *entry)
{
	return entry->kind == ENTRY_CHANGE && entry->set & (SET_MODE | SET_UID | SET_GID) && !is_new(cache, entry->ino);
}

void selection_add(struct op *op, struct selection *selection, const struct entry *entry)
{
	read_set_add(op, entry->ino);
	read_set_add(op, entry->victim);
	VEC_PUSH(selection->seqs, entry->seq);
}

/* It starts after `through_seq`. */
void select_ordered(struct op *op, struct selection *selection)
{
	struct cache *cache = op->cache;
	const struct queue *queue = selection->queue;
	auto_map struct map left_out = {0};
	bool rights_changed = false;
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	SCAN_FOREACH (scan, cache->index,
	              KEY(QUEUE, .a = queue->id, .b = MAX(selection->through_seq + 1, queue->first_seq)), false) {
		size_t count = selection->seqs.count;

		if (!left_out.count)
			selection->through_seq = scan.key.b - 1;

		if (!selection_go_on(op, selection))
			return;
		if ((selection->follows && batch_run_holding(cache, queue, scan.key.b)) ||
		    !entry_get(cache, queue, scan.key.b, &entry, &text))
			continue;
		struct outline outline = outline_of(&entry);
		const struct inode *inode = inode_get(cache, entry.ino);

		if (record_is_held_back(op, queue, &entry) || map_get(&left_out, entry.folder) ||
		    (*entry.from_name && map_get(&left_out, entry.from_folder))) {
			subjects_add(&left_out, &outline);
			continue;
		}
		if (count >= batch_limit(op->cache) ||
		    (count >= soft_limit(op->cache) && !is_new(cache, entry.folder)) ||
		    (rights_changed && !(entry.kind == ENTRY_CHANGE && entry.set)) ||
		    shares_subject(&left_out, &outline) || (left_out.count && outline.restricts))
			return;
		if (is_being_written(cache, inode) && !is_overdue(op, queue, &entry, inode)) {
			/* A file counts from its first close, so until then what follows it may pass. */
			if (entry.kind != ENTRY_CHANGE && (entry.kind != ENTRY_ADD || inode->flags & INODE_CLOSED))
				return;
			subjects_add(&left_out, &outline);
			continue;
		}
		rights_changed |= changes_rights(cache, &entry);
		selection_add(op, selection, &entry);
	}
	if (!left_out.count)
		selection->through_seq = queue->last_seq;
	selection->is_complete = true;
}

void select_removals(struct op *op, struct selection *selection)
{
	auto_map struct map left_out = {0};
	auto_map struct map occupied = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = selection->queue->id), false) {
		entry_decode(&scan, &entry, &text);
		struct outline outline = outline_of(&entry);

		if (selection->seqs.count >= soft_limit(op->cache))
			break;
		if (entry.kind == ENTRY_DROP && !shares_subject(&left_out, &outline) &&
		    !map_get(&left_out, entry.from_folder) && !map_get(&occupied, entry.ino) &&
		    !batch_run_holding(op->cache, selection->queue, entry.seq)) {
			selection_add(op, selection, &entry);
		} else {
			subjects_add(&left_out, &outline);
			subject_add(&occupied, entry.folder);
			subject_add(&occupied, entry.from_folder);
		}
	}
}
