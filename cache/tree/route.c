/* Decides whether a change of names is absorbed, goes through or stays local, and waits for what is in its way. */
#include "cache/builtin.h"
#include "cache/errand.h"
#include "cache/tree/internal.h"

#include <unistd.h>

static bool has_flag(struct cache *cache, uint64_t ino, unsigned flags)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && inode->flags & flags;
}

/* One of the two names that a change may have. */
struct side {
	uint64_t folder;
	const char *name;
	struct verdict verdict;
};

/* The name of a tree's top folder is no part of the tree, whose lease has to be inside that folder. */
static struct side side_of(struct op *op, const struct change *change, uint64_t folder, const char *name)
{
	struct side side = {folder, name, {0}};

	if (name)
		side.verdict = verdict_for(op->cache, folder, name, change->of_folder,
		                           inode_get(op->cache, change->entry.ino));
	if (side.verdict.is_top && side.verdict.mode == MODE_PACKAGE)
		side.verdict = verdict_for(op->cache, folder, name, false, NULL);
	if (side.verdict.is_top)
		side.verdict.tree = 0;
	return side;
}

/* Returns whether the change is among local names, or -EXDEV if it would cross their border. */
static int is_local(struct cache *cache, const struct change *change)
{
	const struct entry *entry = &change->entry;
	bool from = has_flag(cache, entry->ino, INODE_LOCAL);
	bool to = change->verdict.mode == MODE_LOCAL || has_flag(cache, entry->folder, INODE_LOCAL);

	if (!entry->name)
		return from;
	if ((entry->ino && from != to) || (entry->victim && has_flag(cache, entry->victim, INODE_LOCAL) != to))
		return -EXDEV;
	return to;
}

static int64_t access_action(struct op *op, const struct inode *folder, struct place *place, void *unused)
{
	return SHARE(ACCESS, op->caller.cred, .fd = place->fd, .name = place->name, .mode = W_OK | X_OK);
}

/* What the share would refuse must fail at the call, not at publishing (promise 10). The kernel has checked the mode.
 */
static int check_folder(struct op *op, uint64_t ino, const char *unused)
{
	struct cache *cache = op->cache;
	const struct inode *folder = inode_get(cache, ino), *above = folder;

	if (!folder || folder->flags & INODE_NEW || folder->pending)
		return 0;
	while (above && above->ino != ROOT_INO && !above->busy && above->names)
		above = inode_get(cache, above->parent);
	if (!above || (above->ino != ROOT_INO && !above->busy))
		return -ESTALE;
	struct live *live = live_find(cache, ino);
	int64_t when = cache_now(cache);

	if (live && live->may_change == op->caller.cred && live->may_change_checked > cache->last_shut &&
	    op->start - live->may_change_checked <= cache->config->package_ttl)
		return 0;
	if (folder->busy && errand_is_wise(op, folder))
		return errand_send(op, check_folder, ino, "");
	int r = on_share(op, ino, op->caller.cred, access_action, NULL);

	folder = inode_get(cache, ino);
	/* If another node has removed a folder that holds queued work, publishing deals with that. */
	if (r < 0 && !(r == -ESTALE && folder && folder->busy))
		return r;
	live = live_get(cache, ino);
	live->may_change = op->caller.cred;
	live->may_change_checked = when;
	return -ERESTART;
}

/* In a sticky folder, the publisher could not take a hidden name away from somebody else's file. */
static bool is_irrevocable(struct op *op, const struct entry *entry)
{
	const struct inode *inode = inode_get(op->cache, entry->ino), *folder = inode_get(op->cache, entry->folder);
	uint32_t uid = op->caller.cred->uid;

	return inode && folder && folder->mode & S_ISVTX && uid && inode->uid != uid && folder->uid != uid;
}

/* The publisher opens a new folder to its owner while it fills it. Only the group's members keep setgid in a chmod. */
static bool would_lose_setgid(struct op *op, const struct entry *entry)
{
	const struct inode *folder = S_ISDIR(entry->mode) ? inode_get(op->cache, entry->folder) : NULL;

	return folder && folder->mode & S_ISGID && (entry->mode & 0700) != 0700 &&
	       !cred_may_set_group(op->caller.cred, folder->gid);
}

/* Whether only being made where it is can give it its group on the share: its owner could not set that. */
static bool awaits_group(const struct inode *inode)
{
	return inode && inode->flags & INODE_NEW && inode->flags & INODE_LENT_GROUP;
}

/* `auto` comes out as `through`, or as `back` under `soakfs run`. */
static enum mode mode_for_caller(struct op *op, const struct side *side)
{
	const struct verdict *verdict = &side->verdict;
	enum mode mode = verdict->installers_only && !op->process.is_installer ? verdict->rule_mode : verdict->mode;

	if (mode == MODE_AUTO && op->caller.back_folder &&
	    inode_is_beneath(op->cache, side->folder, op->caller.back_folder))
		return MODE_BACK;
	return mode == MODE_BACK || mode == MODE_CACHE || (mode == MODE_PACKAGE && verdict->tree) ? mode : MODE_THROUGH;
}

static bool is_new_in(struct cache *cache, uint64_t ino, const struct queue *queue)
{
	const struct inode *inode = inode_get(cache, ino);

	return queue && inode && inode->flags & INODE_NEW && queue_of(cache, inode) == queue;
}

/* Bytecode takes no lease. It joins its tree's queue only where it would otherwise have to wait for that one. */
static struct queue *bytecode_queue(struct op *op, const struct entry *entry, const struct side *side)
{
	struct cache *cache = op->cache;
	uint32_t uid = op->caller.cred->uid;
	struct queue *tree = side->verdict.tree ? queue_find(cache, uid, QUEUE_TREE, side->verdict.tree) : NULL;

	if (tree && (is_new_in(cache, side->folder, tree) || queue_of(cache, inode_get(cache, entry->ino)) == tree ||
	             (entry->kind == ENTRY_DROP && lease_queue(cache, side->verdict.tree, uid))))
		return tree;
	return queue_get(cache, uid, QUEUE_CACHE, 0);
}

/* Every change of names in a tree is made under its lease, or while nobody has that, so that names have one winner. */
static int enter_tree(struct op *op, struct change *change, const struct side *side, struct queue **ret_queue)
{
	struct verdict inside = verdict_in(op->cache, side->folder);
	bool is_part = side->verdict.tree;

	*ret_queue = NULL;
	if (!inside.tree || side->verdict.is_bytecode || (!is_part && !inside.is_top))
		return 0;
	int r = is_part ? lease_acquire(op, inside,
	                                side->verdict.mode == MODE_PACKAGE &&
	                                        !has_flag(op->cache, inside.tree, INODE_NEW),
	                                ret_queue)
	                : watch_check_now(op, inside);

	if (!*ret_queue) {
		size_t slot = change->versions[0].top && change->versions[0].top != inside.tree;

		change->versions[slot].top = inside.tree;
		change->versions[slot].moves |= is_part;
	}
	return r;
}

/* The queue that would take this name, or NULL if it goes through. */
static int choose_queue(struct op *op, struct change *change, const struct side *side, struct queue **ret_queue)
{
	struct cache *cache = op->cache;
	uint32_t uid = op->caller.cred->uid;
	struct queue *back = queue_find(cache, uid, QUEUE_BACK, 0);
	int r = side->verdict.installers_only ? process_describe(op) : 0;
	enum mode mode = mode_for_caller(op, side);

	if (r < 0)
		return r;
	/* No other node can see a tree or a cache in a folder that `back` has not published yet. */
	if (mode == MODE_BACK || (mode != MODE_THROUGH && (is_new_in(cache, side->folder, back) ||
	                                                   is_new_in(cache, side->verdict.tree, back)))) {
		*ret_queue = queue_get(cache, uid, QUEUE_BACK, 0);
	} else if (mode == MODE_CACHE) {
		*ret_queue = side->verdict.is_bytecode ? bytecode_queue(op, &change->entry, side)
		                                       : queue_get(cache, uid, QUEUE_CACHE, side->verdict.cache);
	} else {
		r = enter_tree(op, change, side, ret_queue);
		*ret_queue = mode == MODE_PACKAGE ? *ret_queue : NULL;
	}
	return r;
}

/* A tree that is removed, or stops being one, must have no lease. A venv is one wherever it is. */
static int await_top(struct op *op, uint64_t ino, bool is_removed)
{
	const struct inode *inode = inode_get(op->cache, ino);
	struct verdict verdict = inode && is_folder(inode) ? verdict_in(op->cache, ino) : (struct verdict){0};

	return verdict.is_top && (is_removed || verdict.zone != ZONE_PREFIX_TOP) ? lease_await_end(op, verdict) : 0;
}

static bool has_own_rules(const struct side *side)
{
	return side->verdict.tree || side->verdict.mode == MODE_CACHE;
}

static int route_through(struct op *op, struct change *change, const struct side *from, const struct side *to)
{
	const struct entry *entry = &change->entry;
	bool leaves_rules = has_own_rules(from) || has_own_rules(to) || to->verdict.is_top;
	int r = await_queues(op, change, leaves_rules);

	change->route = ROUTE_THROUGH;
	if (r >= 0)
		r = await_top(op, entry->ino, entry->kind == ENTRY_DROP || leaves_rules);
	if (r >= 0)
		r = await_top(op, entry->victim, true);
	/* A marker makes this folder the top of the trees beneath, and readers would then miss their leases. */
	if (r >= 0 && entry->name && builtin_marker(entry->name, change->of_folder) & PREFIX_MARKERS &&
	    !verdict_in(op->cache, entry->folder).tree)
		r = queue_settle_any(op, &(struct scope){.beneath = {entry->folder}, .only_trees = true});
	return r;
}

static unsigned flags_for(struct op *op, struct change *change)
{
	const struct verdict *verdict = &change->verdict;
	struct entry *entry = &change->entry;

	if (verdict->mode == MODE_CACHE) {
		/* A tool points to an entry with a symlink, or with a file that it renames into place. */
		bool points = !verdict->is_bytecode && verdict->zone != ZONE_CONDA_CACHE && !change->of_folder &&
		              (entry->kind == ENTRY_MOVE || S_ISLNK(entry->mode));

		return ENTRY_DELAYS | ENTRY_EARLY | ENTRY_DISPOSABLE | (points ? ENTRY_RECORD : 0);
	}
	if (queue_kind(change->queue) == QUEUE_TREE)
		return ENTRY_DELAYS | ENTRY_EARLY | record_flags(op, entry, change->of_folder);
	return ENTRY_DELAYS | (verdict->mode == MODE_PACKAGE ? ENTRY_EARLY : 0);
}

static int route_to_queue(struct op *op, struct change *change)
{
	struct entry *entry = &change->entry;
	int r = queue_is_doomed(change->queue) ? op_wait_killably(op, FOREVER) : await_other_queues(op, change);

	if (r >= 0 && entry->kind == ENTRY_ADD)
		r = queue_refusal(change->queue);
	if (r >= 0 && entry->name && queue_kind(change->queue) == QUEUE_TREE)
		r = record_await_withdrawals(op, change->verdict.tree, entry->folder, entry->name);
	if (r >= 0 && entry->name)
		r = check_folder(op, entry->folder, NULL);
	if (r >= 0 && entry->from_name)
		r = check_folder(op, entry->from_folder, NULL);
	/* Another node may have taken the name away while this call waited for the lease. */
	if (r >= 0 && entry->from_name && queue_kind(change->queue) == QUEUE_TREE)
		r = fetch_name(op, entry->from_folder, entry->from_name);
	if (r < 0)
		return r;
	change->route = ROUTE_QUEUE;
	entry->flags = flags_for(op, change);
	return 0;
}

static int route_shared(struct op *op, struct change *change, const struct side *from, const struct side *to)
{
	struct entry *entry = &change->entry;
	struct queue *source = NULL;
	int r = from->name ? choose_queue(op, change, from, &source) : 0;

	change->queue = source;
	if (r >= 0 && to->name)
		r = choose_queue(op, change, to, &change->queue);
	if (r < 0)
		return r;
	if (entry->name && entry->folder != entry->from_folder && awaits_group(inode_get(op->cache, entry->ino)))
		return queue_settle(op, &(struct scope){.inos = {entry->ino}, .beneath = {entry->ino}});
	/* A user whose queue is refused must be able to make room. */
	bool makes_room =
	        queue_refusal(change->queue) && entry->kind == ENTRY_DROP && !depends_on_queue(op->cache, entry);

	if (!change->queue || (from->name && source != change->queue) || makes_room || op->cannot_list ||
	    is_irrevocable(op, entry) || would_lose_setgid(op, entry))
		return route_through(op, change, from, to);
	r = await_top(op, entry->ino, entry->kind == ENTRY_DROP);
	return r < 0 ? r : route_to_queue(op, change);
}

int route_change(struct op *op, struct change *change)
{
	const struct entry *entry = &change->entry;
	struct side from = side_of(op, change, entry->from_folder, entry->from_name);
	struct side to = side_of(op, change, entry->folder, entry->name);

	change->verdict = to.name ? to.verdict : from.verdict;
	int r = is_local(op->cache, change);

	if (r > 0) {
		change->route = ROUTE_LOCAL;
		r = await_name(op, entry->folder, entry->name, NULL);
	} else if (!r) {
		r = route_shared(op, change, &from, &to);
	}
	if (r < 0 || change->route == ROUTE_THROUGH || !entry->name)
		return MIN(r, 0);
	/* Where the share will not be the judge, the rows must know whether the name is taken, and what it inherits. */
	r = fetch_name(op, entry->folder, entry->name);
	return r < 0 ? r : fetch_acls(op, entry->folder);
}
