/*
 * Turns entries into steps, by playing them over the names that the share holds. A name that was given in this
 * batch can be taken back, so that a file that is made, renamed and removed costs the share nothing. Where taking
 * it back would change what others see in what order, or strand something old, it is *fixed*: from then on it
 * counts as held by the share.
 */
#include "cache/queue/plan.h"

#include "cache/inode/content.h"
#include "cache/inode/xattrs.h"
#include "cache/queue/forecast.h"
#include "cache/share/acl.h"

#include <string.h>

#define LARGE_SIZE MIB

struct slot {
	uint32_t folder, name;
	uint32_t held, source; /* the node that the share has here by now, and the step that put it there */
	uint32_t put;          /* the step that can still be taken back */
	bool used;             /* by a step that stands */
};

struct planner {
	struct cache *cache;
	struct selection *selection;
	struct batch *batch;
	struct forecast forecast;
	draft_list drafts;
	VEC(struct slot) slots;
	VEC(uint32_t) slot_of; /* for each node: where a folder is now, or NONE */
	struct map nodes, slots_by_hash;
};

static struct node *node_at(struct planner *p, uint32_t node)
{
	return &p->batch->nodes.items[node];
}

static uint32_t node_of(struct planner *p, uint64_t ino)
{
	uint64_t known = map_get(&p->nodes, ino);
	struct inode row;
	const struct inode *inode = &row;

	if (known || !forecast_inode(&p->forecast, ino, &row))
		return known ? known - 1 : NONE;
	struct node node = {.ino = ino,
	                    .change = inode->change,
	                    .flags = (inode->flags & INODE_UNPUBLISHED ? NODE_NEW : 0) |
	                             (inode->flags & INODE_CHOWNED && !is_folder(inode) ? NODE_CHOWN : 0),
	                    .folder = NONE,
	                    .mode = inode->mode,
	                    .uid = inode->uid,
	                    .gid = inode->gid,
	                    .device = inode->device,
	                    .size = inode->size,
	                    .times = {inode->atime, inode->mtime},
	                    .seen = inode->seen};
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (inode->flags & INODE_UNPUBLISHED && (inode->flags & (INODE_INHERITS | INODE_CHMODDED)) == INODE_INHERITS)
		node.flags |= NODE_INHERITS;
	if (!inode->nlink && inode->share_links == 1 && inode->pending == 1 && !is_folder(inode))
		node.flags |= NODE_ONE_NAME;
	if (forecast_link(&p->forecast, ino, &folder, name)) {
		node.flags |= forecast_has_choice(&p->forecast, ino) ? NODE_SEVERAL_NAMES : 0;
		node.folder = node_of(p, folder);
		node.name = batch_add_text(p->batch, name, strlen(name));
	}
	VEC_PUSH(p->batch->nodes, node);
	VEC_PUSH(p->slot_of, NONE);
	map_set(&p->nodes, ino, p->batch->nodes.count);
	return p->batch->nodes.count - 1;
}

static uint32_t slot_of(struct planner *p, uint64_t folder_ino, const char *text)
{
	uint32_t folder = node_of(p, folder_ino);
	uint64_t hash = name_key(folder, text) | 1, known;

	for (; (known = map_get(&p->slots_by_hash, hash)); hash += 2) {
		const struct slot *slot = &p->slots.items[known - 1];

		if (slot->folder == folder && strcmp(batch_text(p->batch, slot->name), text) == 0)
			return known - 1;
	}
	struct slot slot = {.folder = folder, .source = NONE, .put = NONE};

	slot.name = batch_add_text(p->batch, text, strlen(text));
	slot.held = node_of(p, forecast_held(&p->forecast, folder_ino, text));
	VEC_PUSH(p->slots, slot);
	map_set(&p->slots_by_hash, hash, p->slots.count);
	return p->slots.count - 1;
}

static struct draft *add_draft(struct planner *p, const struct entry *entry, enum step_kind kind, uint32_t node)
{
	struct step step = {.kind = kind,
	                    .flags = entry->flags & ENTRY_DISPOSABLE ? STEP_DISPOSABLE : 0,
	                    .cred = batch_add_cred(p->batch, cred_by_id(p->cache, entry->cred)),
	                    .node = node,
	                    .victim = NONE,
	                    .folder = NONE,
	                    .from_folder = NONE,
	                    .source = NONE,
	                    .victim_source = NONE};

	/* A lock file that appears with its folder is never seen without its lock. */
	bool is_lock = has_locks(p->cache, entry->ino);
	bool is_record = !is_lock && entry->flags & ENTRY_RECORD;
	VEC_PUSH(p->drafts,
	         (struct draft){.step = step, .early = is_lock || entry->flags & ENTRY_EARLY, .is_record = is_record});
	return &p->drafts.items[p->drafts.count - 1];
}

/* Fixes the name in a slot, and those of the new folders above it. */
static void fix(struct planner *p, uint32_t number)
{
	for (; number != NONE; number = p->slot_of.items[p->slots.items[number].folder]) {
		struct slot *slot = &p->slots.items[number];

		if (slot->put != NONE) {
			slot->held = p->drafts.items[slot->put].step.node;
			slot->source = slot->put;
			slot->put = NONE;
			slot->used = true;
		}
	}
}

static void take_back(struct planner *p, struct slot *slot)
{
	p->drafts.items[slot->put].cancelled = true;
	slot->put = NONE;
	while (p->drafts.count && p->drafts.items[p->drafts.count - 1].cancelled)
		p->drafts.count--;
}

/* Empties a slot whose name is still open to being taken back, and returns its node; otherwise NONE. */
static uint32_t try_take_back(struct planner *p, uint32_t number)
{
	struct slot *slot = &p->slots.items[number];

	if (slot->put != NONE && slot->held != NONE)
		fix(p, number);
	if (slot->put == NONE)
		return NONE;
	uint32_t node = p->drafts.items[slot->put].step.node;

	take_back(p, slot);
	return node;
}

static void take_from(struct planner *p, struct step *step, struct slot *slot)
{
	step->from_folder = slot->folder;
	step->from_name = slot->name;
	step->source = slot->source;
	slot->held = slot->source = NONE;
	slot->used = true;
}

static void plan_drop(struct planner *p, const struct entry *entry, uint32_t number)
{
	struct slot *slot = &p->slots.items[number];

	if (try_take_back(p, number) == NONE && slot->held != NONE)
		take_from(p, &add_draft(p, entry, STEP_REMOVE, slot->held)->step, slot);
}

/* Readies a slot for a step that gives its name to another node. */
static void clear_way(struct planner *p, const struct entry *entry, uint32_t number, uint32_t node)
{
	struct slot *slot = &p->slots.items[number];
	uint32_t there = slot->put == NONE ? slot->held : p->drafts.items[slot->put].step.node;

	/* A folder cannot be replaced in one step without the risk of clobbering. */
	if (there != NONE && (S_ISDIR(node_at(p, there)->mode) || S_ISDIR(node_at(p, node)->mode)))
		plan_drop(p, entry, number);
	else if (slot->put != NONE && (slot->put == p->drafts.count - 1 || p->drafts.items[slot->put].early))
		take_back(p, slot);
	else if (slot->put != NONE)
		fix(p, number);
}

static struct draft *give_to(struct planner *p, const struct entry *entry, enum step_kind kind, uint32_t number,
                             uint32_t node)
{
	clear_way(p, entry, number, node);
	struct slot *slot = &p->slots.items[number];
	struct draft *draft = add_draft(p, entry, kind, node);

	draft->step.folder = slot->folder;
	draft->step.name = slot->name;
	draft->step.victim = slot->held;
	draft->step.victim_source = slot->source;
	draft->first_in_slot = !slot->used && slot->held == NONE;
	slot->put = p->drafts.count - 1;
	if (S_ISDIR(node_at(p, node)->mode))
		p->slot_of.items[node] = number;
	return draft;
}

static void plan_put(struct planner *p, const struct entry *entry, uint32_t slot, uint32_t node)
{
	const struct inode *inode = inode_get(p->cache, entry->ino);

	if (inode && inode->flags & INODE_DAMAGED)
		return;
	/* A file whose last name on the share was lost to another node has nothing to link to. */
	if (node != NONE && (node_at(p, node)->flags & NODE_NEW || node_at(p, node)->folder != NONE))
		give_to(p, entry, STEP_PUT, slot, node)->step.mode = node_at(p, node)->mode;
}

/* A link whose source has left the share is published as a copy, if the content is here. */
static void revive_source(struct planner *p, const struct entry *entry)
{
	struct inode row, *inode = inode_get(p->cache, entry->ino);
	char name[NAME_MAX + 1];

	if (!inode || !inode->nlink || map_get(&p->nodes, entry->ino) ||
	    !forecast_inode(&p->forecast, entry->ino, &row) || row.flags & INODE_UNPUBLISHED ||
	    forecast_link(&p->forecast, entry->ino, &(uint64_t){0}, name))
		return;
	if (has_content(inode) && !inode->share_links) {
		inode_set_seen(p->cache, inode, &(struct version){0});
		inode->flags = (inode->flags & ~INODE_CACHED) | INODE_UNPUBLISHED | INODE_DIRTY | INODE_CLOSED;
		inode->nlink = MAX(inode->names, 1);
		inode_charge(p->cache, inode);
	} else if (!(entry->flags & ENTRY_DISPOSABLE)) {
		notice_add(p->cache, p->batch->uid, entry->folder, entry->name,
		           "another node removed the file that was to get this name");
	}
}

static void plan_add(struct planner *p, const struct entry *entry)
{
	if (!S_ISDIR(entry->mode))
		revive_source(p, entry);
	uint32_t slot = slot_of(p, entry->folder, entry->name), node = node_of(p, entry->ino);

	/* A later mode may forbid what a later batch has to put in the folder. */
	if (node != NONE && S_ISDIR(node_at(p, node)->mode)) {
		node_at(p, node)->mode = entry->mode;
		node_at(p, node)->uid = entry->uid;
		node_at(p, node)->gid = entry->gid;
	}
	plan_put(p, entry, slot, node);
}

/* Where a folder went that lost its name in a conflict. */
static uint32_t find_displaced(struct planner *p, uint32_t node)
{
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (p->slot_of.items[node] != NONE || !forecast_link(&p->forecast, node_at(p, node)->ino, &folder, name))
		return p->slot_of.items[node];
	return slot_of(p, folder, name);
}

static void plan_move(struct planner *p, const struct entry *entry)
{
	uint32_t from = slot_of(p, entry->from_folder, entry->from_name), to = slot_of(p, entry->folder, entry->name);
	uint32_t node = try_take_back(p, from);

	if (node == NONE && p->slots.items[from].held == NONE) {
		node = node_of(p, entry->ino);
		if (node == NONE)
			return;
		if (S_ISDIR(node_at(p, node)->mode)) {
			from = find_displaced(p, node);
			if (from == NONE || from == to || p->slots.items[from].held != node)
				return;
			node = NONE;
		}
	}
	if (node != NONE) {
		plan_put(p, entry, to, node);
		return;
	}
	take_from(p, &give_to(p, entry, STEP_MOVE, to, p->slots.items[from].held)->step, &p->slots.items[from]);
	fix(p, to);
}

static void plan_folder_change(struct planner *p, const struct entry *entry)
{
	uint32_t number = node_of(p, entry->ino);
	if (number == NONE)
		return;
	struct node *node = node_at(p, number);
	struct step *step = &add_draft(p, entry, STEP_UPDATE, number)->step;

	step->set = entry->set;
	step->mode = node->mode = entry->mode;
	step->uid = node->uid = entry->uid;
	step->gid = node->gid = entry->gid;
	node->flags |= (entry->set & (SET_UID | SET_GID) ? NODE_CHOWN : 0) |
	               (entry->set & (SET_ATIME | SET_MTIME) ? NODE_TIMES : 0);
}

/* A file that changed here after its last batch is brought up to date before anything else happens to it. */
static void plan_file_change(struct planner *p, const struct entry *entry, uint64_t ino)
{
	struct inode row;
	const struct inode *inode = &row;
	char name[NAME_MAX + 1];

	if (!forecast_inode(&p->forecast, ino, &row) ||
	    (inode->flags & (INODE_DIRTY | INODE_UNPUBLISHED)) != INODE_DIRTY || !inode->nlink ||
	    map_get(&p->nodes, ino) || !forecast_link(&p->forecast, ino, &(uint64_t){0}, name))
		return;
	bool rewritten = inode->data_change > inode->published && S_ISREG(inode->mode);

	add_draft(p, entry, STEP_UPDATE, node_of(p, ino))->step.set = rewritten ? SET_SIZE : 0;
}

static void plan_entry(struct planner *p, const struct entry *entry, bool file_changes)
{
	p->forecast.cred = cred_by_id(p->cache, entry->cred);
	if (file_changes) {
		plan_file_change(p, entry, entry->ino);
		plan_file_change(p, entry, entry->victim);
	} else if (entry->kind == ENTRY_ADD) {
		plan_add(p, entry);
	} else if (entry->kind == ENTRY_DROP) {
		plan_drop(p, entry, slot_of(p, entry->from_folder, entry->from_name));
	} else if (entry->kind == ENTRY_MOVE) {
		plan_move(p, entry);
	} else if (entry->set) {
		plan_folder_change(p, entry);
	}
}

static void add_xattr(struct batch *batch, const char *name, const void *value, size_t size)
{
	uint32_t text = batch_add_text(batch, name, strlen(name));

	VEC_PUSH(batch->xattrs, (struct xattr){text, batch_add_text(batch, value, size), size});
}

static void add_xattrs(struct planner *p, const struct step *step, const struct inode *inode)
{
	const struct inode *folder = inode_get(p->cache, node_at(p, step->folder)->ino);
	struct scan scan;
	size_t size;

	/*
	 * It is made in its last folder, and must not inherit there what it did not in its first. An empty ACL is none.
	 */
	if (folder && !S_ISLNK(inode->mode) && xattr_exists(p->cache, folder, DEFAULT_ACL)) {
		if (!xattr_exists(p->cache, inode, ACCESS_ACL))
			add_xattr(p->batch, ACCESS_ACL, "", 0);
		if (is_folder(inode) && !xattr_exists(p->cache, inode, DEFAULT_ACL))
			add_xattr(p->batch, DEFAULT_ACL, "", 0);
	}
	if (!(inode->flags & INODE_XATTRS))
		return;
	SCAN_FOREACH (scan, p->cache->index, KEY(XATTR, .a = inode->ino), false) {
		auto_free void *value = xattr_copy(p->cache, inode, scan.name, &size);

		/* Its owner needs these rights until the publisher sets its mode. */
		if (value && strcmp(scan.name, ACCESS_ACL) == 0)
			acl_set_mode(value, size, node_at(p, step->node)->mode | (is_folder(inode) ? 0700 : 0200));
		if (value && strcmp(scan.name, NFS4_ACL) != 0)
			add_xattr(p->batch, scan.name, value, size);
	}
}

static void add_content(struct planner *p, const struct step *step)
{
	struct node *node = node_at(p, step->node);
	struct batch *batch = p->batch;
	struct inode row;
	const struct inode *inode = &row;

	if (node->flags & NODE_CONTENT || !forecast_inode(&p->forecast, node->ino, &row) ||
	    !(inode->flags & (INODE_DIRTY | INODE_UNPUBLISHED)))
		return;
	node->flags |= NODE_CONTENT;
	node->first_extent = batch->extents.count;
	content_find(p->cache, node->ino, 0, node->size, &batch->extents);
	node->extent_count = batch->extents.count - node->first_extent;
	node->first_xattr = batch->xattrs.count;
	if (step->kind == STEP_PUT && inode->flags & INODE_UNPUBLISHED)
		add_xattrs(p, step, inode);
	node->xattr_count = batch->xattrs.count - node->first_xattr;
	if (inode->stored !=
	    (node->extent_count ? extents_size(batch->extents.items + node->first_extent, node->extent_count) : 0))
		index_is_damaged(p->cache->index);
	/*
	 * Made elsewhere, it has to be given its group, and its xattrs perhaps more than once. It could not be given an
	 * inherited NFSv4 ACL, or its folder's striping.
	 */
	if (inode->flags & INODE_UNPUBLISHED && inode->stored > LARGE_SIZE &&
	    (!node->xattr_count || node->mode & 0200) &&
	    cred_may_set_group(batch->creds.items[step->cred], node->gid) && !(inode->flags & INODE_INHERITS) &&
	    !p->cache->traits.places_by_folder)
		node->flags |= NODE_LARGE;
}

/* Another node may remove a link's source from a cache at any time. */
static void add_spare(struct planner *p, const struct step *step)
{
	struct node *node = node_at(p, step->node);
	const struct inode *inode = inode_get(p->cache, node->ino);

	if (step->kind != STEP_PUT || node->flags & (NODE_NEW | NODE_CONTENT) || !inode || !has_content(inode))
		return;
	node->flags |= NODE_CONTENT | NODE_SPARE;
	node->first_extent = p->batch->extents.count;
	content_find(p->cache, node->ino, 0, node->size, &p->batch->extents);
	node->extent_count = p->batch->extents.count - node->first_extent;
}

static void add_to_each(struct op *op, struct planner *p, void (*add)(struct planner *p, const struct step *step))
{
	VEC_FOREACH (step, p->batch->steps) {
		if (!selection_go_on(op, p->selection))
			return;
		if (step->kind == STEP_PUT || (step->kind == STEP_UPDATE && !S_ISDIR(node_at(p, step->node)->mode)))
			add(p, step);
	}
}

static void add_top(struct planner *p, const struct queue *queue)
{
	uint32_t top = node_of(p, queue->folder);

	if (top == NONE)
		return;
	node_at(p, top)->flags |= NODE_TOP;
	node_at(p, top)->seen.id = queue->lease.mark.folder;
}

static void plan_entries(struct op *op, struct planner *p, bool file_changes)
{
	struct entry_text text;
	struct entry entry;

	VEC_FOREACH (seq, p->selection->seqs) {
		if (!selection_go_on(op, p->selection))
			return;
		if (entry_get(op->cache, p->selection->queue, *seq, &entry, &text))
			plan_entry(p, &entry, file_changes);
		if (file_changes)
			VEC_PUSH(p->batch->seqs, *seq);
	}
}

struct batch *plan_batch(struct op *op, struct selection *selection)
{
	struct batch *batch = xcalloc(1, sizeof(*batch));
	struct planner p = {
	        .cache = op->cache, .selection = selection, .batch = batch, .forecast = {.cache = op->cache}};

	/* The id names hidden files on a share that other nodes use too. */
	batch->id = random_id();
	read_set_track(op);
	if (selection->follows)
		forecast_add_runs(&p.forecast, selection->queue);
	batch->uid = selection->queue->uid;
	node_of(&p, ROOT_INO);
	if (selection->queue->kind == QUEUE_TREE)
		add_top(&p, selection->queue);
	plan_entries(op, &p, true);
	plan_entries(op, &p, false);
	selection_step_out(op);
	arrange_steps(batch, &p.drafts);
	free(p.drafts.items);
	free(p.slots.items);
	free(p.slot_of.items);
	map_clear(&p.nodes);
	map_clear(&p.slots_by_hash);
	selection_return(op);
	add_to_each(op, &p, add_content);
	if (selection->queue->kind != QUEUE_BACK)
		add_to_each(op, &p, add_spare);
	forecast_clear(&p.forecast);
	if (!selection_is_stale(selection))
		return batch;
	batch_free(batch);
	return NULL;
}
