/* Chooses the entries of a batch. No entry is ever chosen without the earlier ones that it depends on. */
#include "cache/queue/internal.h"

#include <string.h>
#include <xxhash.h>

/* A batch ends at the soft limit if that splits no new folder, and at the hard one in any case. */
#define SOFT_LIMIT 50000
#define HARD_LIMIT 200000
#define ROWS_AT_ONCE 256

/* Sets hold inode numbers as they are, and names as hashes. */
uint64_t name_key(uint64_t folder, const char *text)
{
	char bytes[sizeof(folder) + NAME_MAX];
	/* Not as a seed: for a short name, XXH3 lets a difference in the seed cancel one in the name. */
	char *end = mempcpy(mempcpy(bytes, &folder, sizeof(folder)), text, strnlen(text, NAME_MAX));

	return *text ? XXH3_64bits(bytes, end - bytes) | 1ULL << 63 : 0;
}

/* The part of an entry that dependencies follow. */
struct outline {
	uint64_t seq, ino, victim, folder, from_folder, name, from_name;
	uint32_t kind;
	bool restricts;
};

static struct outline outline_of(const struct entry *entry)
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

static void mark(struct map *set, uint64_t key)
{
	if (key)
		map_set(set, key, true);
}

static void mark_subjects(struct map *set, const struct outline *outline)
{
	mark(set, outline->ino);
	mark(set, outline->victim);
	mark(set, outline->name);
	mark(set, outline->from_name);
}

static bool shares_subject(const struct map *set, const struct outline *outline)
{
	return map_get(set, outline->ino) || map_get(set, outline->victim) || map_get(set, outline->name) ||
	       map_get(set, outline->from_name);
}

static bool is_being_written(struct cache *cache, const struct inode *inode)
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

	return inode && inode->flags & INODE_NEW && !queue_in_flight(cache, ino);
}

/* PUTs are prepared before any step is made, so none may need the rights that an earlier step gives. */
static bool changes_rights(struct cache *cache, const struct entry *entry)
{
	return entry->kind == ENTRY_CHANGE && entry->set & (SET_MODE | SET_UID | SET_GID) && !is_new(cache, entry->ino);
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

	SCAN_FOREACH (scan, cache->index, KEY(QUEUE, .a = queue->id, .b = selection->through_seq + 1), false) {
		size_t count = selection->seqs.count;

		if (!left_out.count)
			selection->through_seq = scan.key.b - 1;
		if (selection->follows && lane_holding(cache, queue, scan.key.b))
			continue;
		entry_decode(&scan, &entry, &text);
		if (count % ROWS_AT_ONCE == 0)
			op_commit(op);
		struct outline outline = outline_of(&entry);
		const struct inode *inode = inode_get(cache, entry.ino);

		if (record_is_held_back(op, queue, &entry) || map_get(&left_out, entry.folder) ||
		    (*entry.from_name && map_get(&left_out, entry.from_folder))) {
			mark_subjects(&left_out, &outline);
			continue;
		}
		if (count >= HARD_LIMIT || (count >= SOFT_LIMIT && !is_new(cache, entry.folder)) ||
		    (rights_changed && !(entry.kind == ENTRY_CHANGE && entry.set)) ||
		    shares_subject(&left_out, &outline) || (left_out.count && outline.restricts))
			return;
		if (is_being_written(cache, inode) && !is_overdue(op, queue, &entry, inode)) {
			/* A file counts from its first close, so until then what follows it may pass. */
			if (entry.kind != ENTRY_CHANGE && (entry.kind != ENTRY_ADD || inode->flags & INODE_CLOSED))
				return;
			mark_subjects(&left_out, &outline);
			continue;
		}
		rights_changed |= changes_rights(cache, &entry);
		VEC_PUSH(selection->seqs, entry.seq);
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

		if (selection->seqs.count >= SOFT_LIMIT)
			break;
		if (entry.kind == ENTRY_DROP && !shares_subject(&left_out, &outline) &&
		    !map_get(&left_out, entry.from_folder) && !map_get(&occupied, entry.ino) &&
		    !lane_holding(op->cache, selection->queue, entry.seq)) {
			VEC_PUSH(selection->seqs, entry.seq);
		} else {
			mark_subjects(&left_out, &outline);
			mark(&occupied, entry.folder);
			mark(&occupied, entry.from_folder);
		}
	}
}

enum reach {
	REACH_NONE,
	REACH_CLOSED, /* all beneath a folder but new files that are still open */
	REACH_ALL,
};

/* One pass from the end of the queue to its start. */
struct closure {
	struct op *op;
	uint64_t within;
	struct map needed;  /* inodes and names */
	struct map beneath; /* folder to enum reach */
	struct map parents; /* folder to its parent, as of the entry that the pass has reached */
};

static uint64_t parent_then(struct closure *c, uint64_t folder)
{
	uint64_t parent = map_get(&c->parents, folder);

	if (!parent && folder != ROOT_INO) {
		const struct inode *inode = inode_get(c->op->cache, folder);

		parent = inode && inode->parent ? inode->parent : ROOT_INO;
		map_set(&c->parents, folder, parent);
	}
	return parent;
}

static enum reach reach_over(struct closure *c, uint64_t folder)
{
	enum reach reach = REACH_NONE;

	for (; folder && c->beneath.count; folder = parent_then(c, folder))
		reach = MAX(reach, map_get(&c->beneath, folder));
	return reach;
}

static void need_path(struct closure *c, uint64_t folder)
{
	for (; folder; folder = parent_then(c, folder))
		mark(&c->needed, folder);
}

static bool is_wanted(struct closure *c, const struct outline *outline)
{
	if (shares_subject(&c->needed, outline) || (outline->name && outline->folder == c->within) ||
	    (outline->from_name && outline->from_folder == c->within))
		return true;
	enum reach reach = MAX(reach_over(c, outline->folder), reach_over(c, outline->from_folder));

	return reach == REACH_ALL ||
	       (reach &&
	        !(outline->kind == ENTRY_ADD && is_being_written(c->op->cache, inode_get(c->op->cache, outline->ino))));
}

/* Returns whether it found a new folder whose later content must come with it (promise 3): then it must run again. */
static bool close_over(struct closure *c, const struct outline *outlines, size_t count, struct map *whole,
                       number_list *seqs)
{
	struct cache *cache = c->op->cache;
	bool again = false;

	while (count--) {
		const struct outline *outline = &outlines[count];
		bool wanted = is_wanted(c, outline);
		const struct inode *inode =
		        wanted || outline->kind == ENTRY_MOVE ? inode_get(cache, outline->ino) : NULL;
		bool about_folder = inode && is_folder(inode);

		if (about_folder && outline->kind == ENTRY_MOVE)
			map_set(&c->parents, outline->ino, outline->from_folder);
		if (wanted) {
			VEC_PUSH(*seqs, outline->seq);
			mark_subjects(&c->needed, outline);
			need_path(c, outline->folder);
			need_path(c, outline->from_folder);
		}
		if (wanted && about_folder) {
			if (outline->kind == ENTRY_DROP || outline->kind == ENTRY_CHANGE)
				map_set(&c->beneath, outline->ino, REACH_ALL);
			if (outline->victim)
				map_set(&c->beneath, outline->victim, REACH_ALL);
			if (outline->kind == ENTRY_ADD && !map_get(whole, outline->ino)) {
				again |= !reach_over(c, outline->folder);
				mark(whole, outline->ino);
			}
		}
		if (count % ROWS_AT_ONCE == 0)
			op_commit(c->op);
	}
	return again;
}

static void seed(struct closure *c, const struct scope *scope, const struct map *whole)
{
	MAP_FOREACH (slot, *whole)
		map_set(&c->beneath, slot->key, REACH_CLOSED);
	for (size_t i = 0; i < ARRAY_SIZE(scope->inos); i++)
		mark(&c->needed, scope->inos[i]);
	for (size_t i = 0; i < ARRAY_SIZE(scope->beneath); i++)
		if (scope->beneath[i])
			map_set(&c->beneath, scope->beneath[i], REACH_ALL);
	for (size_t i = 0; i < ARRAY_SIZE(scope->names); i++)
		if (scope->names[i].folder)
			mark(&c->needed, name_key(scope->names[i].folder, scope->names[i].text));
}

/* The batch ends where select_ordered() would have to end it. */
static void keep_start(struct op *op, const number_list *descending, struct selection *selection)
{
	bool rights_changed = false;
	struct entry_text text;
	struct entry entry;

	for (size_t i = descending->count; i-- && selection->seqs.count < HARD_LIMIT;) {
		if (!entry_get(op->cache, selection->queue, descending->items[i], &entry, &text) ||
		    (rights_changed && !(entry.kind == ENTRY_CHANGE && entry.set)))
			break;
		rights_changed |= changes_rights(op->cache, &entry);
		VEC_PUSH(selection->seqs, entry.seq);
	}
}

void select_scope(struct op *op, const struct scope *scope, uint64_t last_seq, struct selection *selection)
{
	VEC(struct outline) outlines = {0};
	auto_map struct map whole = {0};
	number_list descending = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = selection->queue->id), false) {
		entry_decode(&scan, &entry, &text);
		/* Later entries matter only for where they show a folder to have been. */
		if (entry.seq > last_seq && entry.kind != ENTRY_MOVE)
			continue;
		VEC_PUSH(outlines, outline_of(&entry));
	}
	for (bool again = true; again;) {
		struct closure closure = {.op = op, .within = scope->within};
		size_t count = outlines.count;

		for (; count && outlines.items[count - 1].seq > last_seq; count--)
			map_set(&closure.parents, outlines.items[count - 1].ino, outlines.items[count - 1].from_folder);
		descending.count = 0;
		seed(&closure, scope, &whole);
		again = close_over(&closure, outlines.items, count, &whole, &descending);
		map_clear(&closure.needed);
		map_clear(&closure.beneath);
		map_clear(&closure.parents);
	}
	keep_start(op, &descending, selection);
	free(descending.items);
	free(outlines.items);
}
