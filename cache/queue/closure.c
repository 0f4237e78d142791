/* Chooses the entries that one call waits for, with all that they depend on. */
#include "cache/queue/select.h"

enum reach {
	REACH_NONE,
	REACH_CLOSED, /* all beneath a folder but new files that are still open */
	REACH_ALL,
};

/* One pass from the end of the queue to its start. */
struct closure {
	struct op *op;
	struct selection *selection;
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
		subject_add(&c->needed, folder);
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
			subjects_add(&c->needed, outline);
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
				subject_add(whole, outline->ino);
			}
		}
		if (!selection_go_on(c->op, c->selection))
			return false;
	}
	return again;
}

static void seed(struct closure *c, const struct scope *scope, const struct map *whole)
{
	MAP_FOREACH (slot, *whole)
		map_set(&c->beneath, slot->key, REACH_CLOSED);
	for (size_t i = 0; i < ARRAY_SIZE(scope->inos); i++)
		subject_add(&c->needed, scope->inos[i]);
	for (size_t i = 0; i < ARRAY_SIZE(scope->beneath); i++)
		if (scope->beneath[i])
			map_set(&c->beneath, scope->beneath[i], REACH_ALL);
	for (size_t i = 0; i < ARRAY_SIZE(scope->names); i++)
		if (scope->names[i].folder)
			subject_add(&c->needed, name_key(scope->names[i].folder, scope->names[i].text));
}

/* The batch ends where select_ordered() would have to end it. */
static void keep_start(struct op *op, const number_list *descending, struct selection *selection)
{
	bool rights_changed = false;
	struct entry_text text;
	struct entry entry;

	for (size_t i = descending->count; i-- && selection->seqs.count < batch_limit(op->cache);) {
		if (!selection_go_on(op, selection) ||
		    !entry_get(op->cache, selection->queue, descending->items[i], &entry, &text) ||
		    (rights_changed && !(entry.kind == ENTRY_CHANGE && entry.set)))
			break;
		rights_changed |= changes_rights(op->cache, &entry);
		selection_add(op, selection, &entry);
	}
}

/* The entries from `first` to `last`, of which those after `awaited` are not to be chosen. */
struct window {
	uint64_t first, last, awaited;
};

static void find_closure(struct op *op, const struct scope *scope, struct window window, struct selection *selection,
                         number_list *descending)
{
	VEC(struct outline) outlines = {0};
	auto_map struct map whole = {0};
	struct entry_text text;
	struct entry entry;
	struct scan scan;

	SCAN_FOREACH (scan, op->cache->index, KEY(QUEUE, .a = selection->queue->id, .b = window.first), false) {
		entry_decode(&scan, &entry, &text);
		/* Later entries matter only for where they show a folder to have been. */
		if (entry.seq <= window.awaited || entry.kind == ENTRY_MOVE) {
			VEC_PUSH(outlines, outline_of(&entry));
			read_set_add(op, entry.ino);
		}
		if (entry.seq >= window.last || !selection_go_on(op, selection))
			break;
	}
	for (bool again = !selection_is_stale(selection); again;) {
		struct closure closure = {.op = op, .selection = selection, .within = scope->within};
		size_t count = outlines.count;

		for (; count && outlines.items[count - 1].seq > window.awaited; count--)
			map_set(&closure.parents, outlines.items[count - 1].ino, outlines.items[count - 1].from_folder);
		descending->count = 0;
		seed(&closure, scope, &whole);
		again = close_over(&closure, outlines.items, count, &whole, descending);
		map_clear(&closure.needed);
		map_clear(&closure.beneath);
		map_clear(&closure.parents);
	}
	free(outlines.items);
}

static bool is_busy(struct cache *cache, uint64_t ino)
{
	const struct inode *folder = inode_get(cache, ino);

	return folder && folder->busy;
}

/* Narrows the window to the entries about the scope's inodes, unless there is more in the scope. */
static bool narrow(struct cache *cache, const struct scope *scope, struct window *window)
{
	if (is_busy(cache, scope->within) || is_busy(cache, scope->beneath[0]) || is_busy(cache, scope->beneath[1]))
		return false;
	*window = (struct window){UINT64_MAX, 0, window->awaited};
	for (size_t i = 0; i < ARRAY_SIZE(scope->inos); i++) {
		const struct inode *inode = inode_get(cache, scope->inos[i]);

		if (inode && inode->pending) {
			window->first = MIN(window->first, inode->first_seq);
			window->last = MAX(window->last, inode->last_seq);
		}
	}
	return true;
}

static void count_subject(struct map *counts, uint64_t key)
{
	if (key)
		map_set(counts, key, map_get(counts, key) + 1);
}

static bool has_all_of_name(struct cache *cache, const struct map *counts, uint64_t folder, const char *text)
{
	return !folder || !*text || name_get(cache, folder, text).pending == map_get(counts, name_key(folder, text));
}

static bool has_all_of_file(struct cache *cache, const struct map *counts, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);

	return !inode || (inode->pending == map_get(counts, ino) && !(is_folder(inode) && inode->pending));
}

static bool has_queued_path(struct cache *cache, uint64_t ino)
{
	for (const struct inode *folder = inode_get(cache, ino); folder; folder = inode_get(cache, folder->parent))
		if (folder->pending)
			return true;
	return false;
}

/* Whether the rows' counts show that no other entry is about the files, names and paths of these. */
static bool stands_alone(struct cache *cache, const struct queue *queue, const struct scope *scope,
                         const number_list *seqs)
{
	auto_map struct map counts = {0};
	struct entry_text text;
	struct entry entry;
	bool is_alone = true;

	VEC_FOREACH (seq, *seqs) {
		if (!entry_get(cache, queue, *seq, &entry, &text))
			return false;
		count_subject(&counts, entry.ino);
		count_subject(&counts, entry.victim);
		count_subject(&counts, name_key(entry.folder, entry.name));
		count_subject(&counts, name_key(entry.from_folder, entry.from_name));
	}
	VEC_FOREACH (seq, *seqs)
		is_alone = is_alone && entry_get(cache, queue, *seq, &entry, &text) &&
		           has_all_of_file(cache, &counts, entry.ino) &&
		           has_all_of_file(cache, &counts, entry.victim) &&
		           has_all_of_name(cache, &counts, entry.folder, entry.name) &&
		           has_all_of_name(cache, &counts, entry.from_folder, entry.from_name) &&
		           !has_queued_path(cache, entry.folder) && !has_queued_path(cache, entry.from_folder);
	for (size_t i = 0; i < ARRAY_SIZE(scope->inos); i++)
		is_alone = is_alone && has_all_of_file(cache, &counts, scope->inos[i]);
	for (size_t i = 0; i < ARRAY_SIZE(scope->names); i++)
		is_alone = is_alone && has_all_of_name(cache, &counts, scope->names[i].folder, scope->names[i].text);
	return is_alone;
}

static bool has_entry_in(struct cache *cache, const struct queue *queue, const struct scope *scope, uint64_t last_seq)
{
	for (size_t i = 0; i < ARRAY_SIZE(scope->inos); i++) {
		const struct inode *inode = inode_get(cache, scope->inos[i]);

		if (queue_of(cache, inode) == queue && inode->last_seq <= last_seq)
			return true;
	}
	return false;
}

void select_scope(struct op *op, const struct scope *scope, uint64_t last_seq, struct selection *selection)
{
	struct window all = {selection->queue->first_seq, UINT64_MAX, last_seq}, narrowed = all;
	number_list descending = {0};

	/* A caller who is told that there is nothing counts on the lock not having been let go. */
	if (!has_entry_in(op->cache, selection->queue, scope, last_seq))
		read_set_end(op);
	bool is_narrow = narrow(op->cache, scope, &narrowed);

	if (is_narrow)
		find_closure(op, scope, narrowed, selection, &descending);
	if (!is_narrow || !stands_alone(op->cache, selection->queue, scope, &descending))
		find_closure(op, scope, all, selection, &descending);
	keep_start(op, &descending, selection);
	free(descending.items);
}
