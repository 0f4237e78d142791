/* Decides whether a change of names is absorbed, goes through or stays local, and waits for what is in its way. */
#include "cache/config/builtin.h"
#include "cache/inode/failover.h"
#include "cache/inode/xattrs.h"
#include "cache/remote/rights.h"
#include "cache/remote/traits.h"
#include "cache/share/nfs4.h"
#include "cache/vfs/tree/internal.h"

#include <string.h>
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
	struct policy policy;
};

/* The name of a tree's top folder is no part of the tree, whose lease has to be inside that folder. */
static struct side side_of(struct op *op, const struct change *change, uint64_t folder, const char *name)
{
	struct side side = {folder, name, {0}};

	if (name)
		side.policy =
		        policy_for(op->cache, folder, name, change->of_folder, inode_get(op->cache, change->entry.ino));
	if (side.policy.is_top && side.policy.mode == MODE_PACKAGE)
		side.policy = policy_for(op->cache, folder, name, false, NULL);
	if (side.policy.is_top)
		side.policy.tree = 0;
	return side;
}

/* Returns whether the change is among local names, or -EXDEV if it would cross their border. */
static int is_local(struct cache *cache, const struct change *change)
{
	const struct entry *entry = &change->entry;
	bool from = has_flag(cache, entry->ino, INODE_LOCAL);
	bool to = change->policy.mode == MODE_LOCAL || has_flag(cache, entry->folder, INODE_LOCAL);

	if (!entry->name)
		return from;
	if ((entry->ino && from != to) || (entry->victim && has_flag(cache, entry->victim, INODE_LOCAL) != to))
		return -EXDEV;
	return to;
}

/* Whether a sticky folder keeps the caller from taking a name of this inode away. */
static bool is_sticky_for(struct op *op, uint64_t folder_ino, uint64_t ino)
{
	const struct inode *inode = inode_get(op->cache, ino), *folder = inode_get(op->cache, folder_ino);
	uint32_t uid = op->caller.cred->uid;

	return inode && folder && folder->mode & S_ISVTX && inode->uid != uid && folder->uid != uid;
}

static bool meets_sticky(struct op *op, const struct entry *entry)
{
	return is_sticky_for(op, entry->folder, entry->victim) ||
	       (entry->from_name && is_sticky_for(op, entry->from_folder, entry->ino));
}

/* Linux lets a user link to another's file only if it is a plain one that they may read and write. */
static int check_link(struct op *op, const struct inode *inode)
{
	if (!inode || inode->uid == op->caller.cred->uid)
		return 0;
	bool is_plain = S_ISREG(inode->mode) && !(inode->mode & S_ISUID) && (~inode->mode & (S_ISGID | S_IXGRP));
	int r = is_plain || !op->caller.cred->uid ? rights_check(op, inode->ino, R_OK | W_OK) : -EACCES;

	return r == -EACCES ? -EPERM : r;
}

/* What the share would refuse must fail at the call, not at publishing (promise 10). */
static int check_rights(struct op *op, const struct change *change, uint64_t base)
{
	const struct entry *entry = &change->entry;
	int r = entry->kind == ENTRY_ADD ? check_link(op, inode_get(op->cache, entry->ino)) : 0;

	if (r >= 0 && entry->from_name)
		r = rights_check_change(op, entry->from_folder, base);
	if (r >= 0 && entry->name)
		r = rights_check_change(op, entry->folder, base);
	if (r >= 0 && op->caller.cred->uid && meets_sticky(op, entry))
		r = -EPERM;
	/* Moving a folder rewrites its .. entry. */
	if (r >= 0 && change->of_folder && entry->kind == ENTRY_MOVE && entry->folder != entry->from_folder)
		r = rights_check(op, entry->ino, W_OK);
	return r;
}

/* In a sticky folder, the publisher could not take a hidden name away from somebody else's file. */
static bool is_irrevocable(struct op *op, const struct entry *entry)
{
	return op->caller.cred->uid && is_sticky_for(op, entry->folder, entry->ino);
}

/* Whether the publisher, which follows a path from the top to a link's source, would get there. */
static bool can_find_source(struct op *op, const struct change *change)
{
	const struct inode *inode = change->entry.kind == ENTRY_ADD ? inode_get(op->cache, change->entry.ino) : NULL;
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (!inode || inode->flags & INODE_UNPUBLISHED || inode->pending)
		return true;
	for (unsigned which = 0; share_link_of(op->cache, inode->ino, which, &folder, name); which++)
		if (can_reach(op->cache, folder, op->caller.cred))
			return true;
	return false;
}

/* Whether another node has renamed a folder on the publisher's way. What holds queued work keeps its name here. */
static bool has_been_moved(struct op *op, const struct change *change, uint64_t ino)
{
	uint64_t base = queue_kind(change->queue) == QUEUE_TREE ? change->policy.tree : ROOT_INO;
	const struct inode *folder = inode_get(op->cache, ino);

	while (folder && folder->ino != base && !folder->busy && folder->names)
		folder = inode_get(op->cache, folder->parent);
	return folder && folder->ino != base && folder->ino != ROOT_INO && !folder->busy;
}

/* Whether only the share can tell what becomes of the change. */
static bool needs_share(struct op *op, const struct change *change)
{
	struct cache *cache = op->cache;
	const struct entry *entry = &change->entry;
	const struct inode *inode = inode_get(cache, entry->ino), *folder = inode_get(cache, entry->folder);
	const struct inode *lost = entry->kind == ENTRY_DROP ? inode : inode_get(cache, entry->victim);

	if ((inode && folder && inode->volume != folder->volume) || has_been_moved(op, change, entry->folder) ||
	    has_been_moved(op, change, entry->from_folder))
		return true;
	/* An NFS client keeps such a name for a file that is open, and refuses to let it go. */
	if (entry->from_name && strncmp(entry->from_name, ".nfs", strlen(".nfs")) == 0)
		return true;
	/* The publisher would not notice another node's write within the same second (promise 9). */
	if (lost && S_ISREG(lost->mode) && lost->flags & INODE_RACY && !lost->pending && !lost->seen.mtime.tv_nsec)
		return true;
	return op->cannot_queue || op->cannot_list || meets_sticky(op, entry) || !can_find_source(op, change);
}

/*
 * A new inode is made where it last is, and must get there what an NFSv4 ACL would have given it where it first was.
 * Returns 0 if that holds, and otherwise has it published or the change go through.
 */
static int check_heritage(struct op *op, const struct change *change)
{
	const struct inode *inode = inode_get(op->cache, change->entry.ino);
	byte_list there = xattrs_heritage(op->cache, inode_get(op->cache, change->entry.folder));
	byte_list here = xattrs_heritage(op->cache, inode ? inode_get(op->cache, inode->parent) : NULL);
	bool differs = here.count != there.count || (here.count && memcmp(here.items, there.items, here.count) != 0);
	/* The publisher opens a folder to its owner, and could close it again only by a chmod. */
	bool is_foreseeable =
	        !there.count || !change->of_folder ||
	        (nfs4_propagates(&there) && (nfs4_inherited_mode(&there, change->entry.mode, 0) & S_IRWXU) == S_IRWXU);

	free(there.items);
	free(here.items);
	if (inode)
		return differs && (inode->flags & INODE_UNPUBLISHED || inode->busy)
		               ? queue_settle(op, &(struct scope){.inos = {inode->ino}, .beneath = {inode->ino}})
		               : 0;
	op->cannot_queue = !is_foreseeable;
	return is_foreseeable ? 0 : -ERESTART;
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
	return inode && inode->flags & INODE_UNPUBLISHED && inode->flags & INODE_LENT_GROUP;
}

/* Removing a folder that queued removals have emptied loses nobody's data, and could not go through before those. */
static bool follows_removals(struct op *op, const struct change *change)
{
	const struct inode *folder =
	        change->entry.kind == ENTRY_DROP && change->of_folder ? inode_get(op->cache, change->entry.ino) : NULL;

	return folder && folder->busy;
}

/* `auto` comes out as `through`, or as `back` under `soakfs run`. */
static enum mode mode_for_caller(struct op *op, const struct change *change, const struct side *side)
{
	const struct policy *policy = &side->policy;
	bool is_left_out = policy->installers_only && !op->process.is_installer && !follows_removals(op, change);
	enum mode mode = is_left_out ? policy->rule_mode : policy->mode;

	if (mode == MODE_AUTO && op->caller.back_folder &&
	    inode_is_beneath(op->cache, side->folder, op->caller.back_folder))
		return MODE_BACK;
	return mode == MODE_BACK || mode == MODE_CACHE || (mode == MODE_PACKAGE && policy->tree) ? mode : MODE_THROUGH;
}

static bool is_new_in(struct cache *cache, uint64_t ino, const struct queue *queue)
{
	const struct inode *inode = inode_get(cache, ino);

	return queue && inode && inode->flags & INODE_UNPUBLISHED && queue_of(cache, inode) == queue;
}

/* Bytecode takes no lease. It joins its tree's queue only where it would otherwise have to wait for that one. */
static struct queue *bytecode_queue(struct op *op, const struct entry *entry, const struct side *side)
{
	struct cache *cache = op->cache;
	uint32_t uid = op->caller.cred->uid;
	struct queue *tree = side->policy.tree ? queue_find(cache, uid, QUEUE_TREE, side->policy.tree) : NULL;

	if (tree && (is_new_in(cache, side->folder, tree) || queue_of(cache, inode_get(cache, entry->ino)) == tree ||
	             (entry->kind == ENTRY_DROP && lease_queue(cache, side->policy.tree, uid))))
		return tree;
	return queue_get(cache, uid, QUEUE_CACHE, 0);
}

/* Every change of names in a tree is made under its lease, or while nobody has that, so that names have one winner. */
static int enter_tree(struct op *op, struct change *change, const struct side *side, bool may_absorb,
                      struct queue **ret_queue)
{
	struct policy inside = policy_in(op->cache, side->folder);
	bool is_part = side->policy.tree;

	*ret_queue = NULL;
	if (!inside.tree || side->policy.is_bytecode || (!is_part && !inside.is_top))
		return 0;
	int r = is_part ? lease_acquire(op, inside,
	                                may_absorb && side->policy.mode == MODE_PACKAGE &&
	                                        !has_flag(op->cache, inside.tree, INODE_UNPUBLISHED),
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
	bool is_waited_for = side->policy.mode == MODE_PACKAGE || side->policy.mode == MODE_BACK;
	int r = is_waited_for ? process_describe(op) : 0;
	enum mode mode = mode_for_caller(op, change, side);
	bool is_built_in = is_tool_mode(side->policy.mode) && side->policy.mode_rank == RANK_BUILT_IN;

	if (r >= 0)
		r = !is_built_in || has_flag(cache, side->folder, INODE_UNPUBLISHED)
		            ? 1
		            : traits_allow_absorbing(op, side->folder);
	if (r < 0)
		return r;
	/* By its relative paths, a process beneath the cover would not find what it has just made. */
	bool is_allowed = may_absorb(cache) && !(is_waited_for && op->process.is_beneath);

	r = r && is_allowed;
	mode = (r || mode == MODE_BACK) && is_allowed ? mode : MODE_THROUGH;
	/* No other node can see a tree or a cache in a folder that `back` has not published yet. */
	if (mode == MODE_BACK || (mode != MODE_THROUGH && (is_new_in(cache, side->folder, back) ||
	                                                   is_new_in(cache, side->policy.tree, back)))) {
		*ret_queue = queue_get(cache, uid, QUEUE_BACK, 0);
	} else if (mode == MODE_CACHE) {
		*ret_queue = side->policy.is_bytecode ? bytecode_queue(op, &change->entry, side)
		                                      : queue_get(cache, uid, QUEUE_CACHE, side->policy.cache);
	} else {
		r = enter_tree(op, change, side, r, ret_queue);
		*ret_queue = mode == MODE_PACKAGE ? *ret_queue : NULL;
	}
	return MIN(r, 0);
}

/* A tree that is removed, or stops being one, must have no lease. A venv is one wherever it is. */
static int await_top(struct op *op, uint64_t ino, bool is_removed)
{
	const struct inode *inode = inode_get(op->cache, ino);
	struct policy policy = inode && is_folder(inode) ? policy_in(op->cache, ino) : (struct policy){0};

	return policy.is_top && (is_removed || policy.zone != ZONE_PREFIX_TOP) ? lease_await_end(op, policy) : 0;
}

static bool has_own_rules(const struct side *side)
{
	return side->policy.tree || side->policy.mode == MODE_CACHE;
}

static int route_through(struct op *op, struct change *change, const struct side *from, const struct side *to)
{
	const struct entry *entry = &change->entry;
	bool leaves_rules = has_own_rules(from) || has_own_rules(to) || to->policy.is_top;
	const struct inode *removed =
	        entry->kind == ENTRY_DROP && change->of_folder ? inode_get(op->cache, entry->ino) : NULL;

	change->route = ROUTE_THROUGH;
	if (removed && !op->cannot_trash && trash_is_worth_it(op, removed, change->trash_name))
		return 0;
	int r = await_queues(op, change, leaves_rules);
	if (r >= 0)
		r = await_top(op, entry->ino, entry->kind == ENTRY_DROP || leaves_rules);
	if (r >= 0)
		r = await_top(op, entry->victim, true);
	/* A marker makes this folder the top of the trees beneath, and readers would then miss their leases. */
	if (r >= 0 && entry->name && builtin_marker(entry->name, change->of_folder) & PREFIX_MARKERS &&
	    !policy_in(op->cache, entry->folder).tree)
		r = queue_settle_any(op, &(struct scope){.beneath = {entry->folder}, .only_trees = true});
	return r;
}

static unsigned flags_for(struct op *op, struct change *change)
{
	const struct policy *policy = &change->policy;
	struct entry *entry = &change->entry;

	if (policy->mode == MODE_CACHE) {
		/* A tool points to an entry with a symlink, or with a file that it renames into place. */
		bool points = !policy->is_bytecode && policy->zone != ZONE_CONDA_CACHE && !change->of_folder &&
		              (entry->kind == ENTRY_MOVE || S_ISLNK(entry->mode));

		return ENTRY_DELAYS | ENTRY_EARLY | ENTRY_DISPOSABLE | (points ? ENTRY_RECORD : 0);
	}
	if (queue_kind(change->queue) == QUEUE_TREE)
		return ENTRY_DELAYS | ENTRY_EARLY | record_flags(op, entry, change->of_folder);
	return ENTRY_DELAYS | (policy->mode == MODE_PACKAGE ? ENTRY_EARLY : 0);
}

static int route_to_queue(struct op *op, struct change *change)
{
	struct entry *entry = &change->entry;
	int r = queue_is_doomed(change->queue) ? op_wait_killably(op, FOREVER) : await_other_queues(op, change);

	if (r >= 0 && entry->kind == ENTRY_ADD)
		r = queue_refusal(change->queue);
	if (r >= 0 && entry->name && queue_kind(change->queue) == QUEUE_TREE)
		r = record_await_withdrawals(op, change->policy.tree, entry->folder, entry->name);
	/* Only a tree is published through a handle. */
	if (r >= 0)
		r = check_rights(op, change, queue_kind(change->queue) == QUEUE_TREE ? change->policy.tree : ROOT_INO);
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

	if (!change->queue || (from->name && source != change->queue) || makes_room || needs_share(op, change) ||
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

	change->policy = to.name ? to.policy : from.policy;
	int r = is_local(op->cache, change);

	if (r > 0) {
		change->route = ROUTE_LOCAL;
		r = check_rights(op, change, 0);
		r = r < 0 ? r : await_name(op, entry->folder, entry->name, NULL);
	} else if (!r) {
		r = route_shared(op, change, &from, &to);
	}
	if (r < 0 || change->route == ROUTE_THROUGH || !entry->name)
		return MIN(r, 0);
	/* Where the share will not be the judge, the rows must know whether the name is taken, and what it inherits. */
	r = fetch_name(op, entry->folder, entry->name);
	if (r >= 0)
		r = fetch_acls(op, entry->folder);
	return r < 0 || change->route != ROUTE_QUEUE || !op->cache->traits.nfs4_acls ? r : check_heritage(op, change);
}
