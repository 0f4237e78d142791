/* Decides whether a change of names is absorbed, goes through or stays local, and waits for what is in its way. */
#include "cache/burst.h"
#include "cache/errand.h"
#include "cache/tree/internal.h"

#include <unistd.h>

/* A folder that the share does not have yet, or has with other rights and another group for new files. */
#define UNSETTLED (INODE_NEW | INODE_NEW_RIGHTS)

static bool has_flag(struct cache *cache, uint64_t ino, unsigned flags)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && inode->flags & flags;
}

static bool is_below_burst(struct op *op, uint64_t ino)
{
	uint64_t burst = burst_of(op);

	for (struct inode *folder = inode_get(op->cache, ino); folder && burst;
	     folder = inode_get(op->cache, folder->parent))
		if (folder->burst == burst)
			return true;
	return false;
}

static void judge(struct op *op, struct change *change)
{
	const struct entry *entry = &change->entry;
	const struct inode *inode = inode_get(op->cache, entry->ino);
	struct verdict from = {0};

	if (entry->from_name)
		change->verdict = from =
		        verdict_for(op->cache, entry->from_folder, entry->from_name, change->of_folder, inode);
	if (!entry->name)
		return;
	change->verdict = verdict_for(op->cache, entry->folder, entry->name, change->of_folder, inode);
	change->below_burst = change->verdict.mode == MODE_THROUGH && change->of_folder && !inode &&
	                      is_below_burst(op, entry->folder);
	if (change->below_burst)
		change->verdict = verdict_for(op->cache, entry->folder, entry->name, true,
		                              &(struct inode){.flags = INODE_BELOW_BURST});
	if (from.mode == MODE_THROUGH && change->verdict.mode != MODE_LOCAL)
		change->verdict.mode = MODE_THROUGH;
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

int await_other_users(struct op *op, uint64_t ino, bool beneath)
{
	uint32_t uid = op->caller.cred->uid;
	const struct inode *inode = queue_has_others(op->cache, uid) ? inode_get(op->cache, ino) : NULL;

	if (inode && beneath && inode->busy && inode->busy_uid != uid)
		return queue_settle(op, &(struct scope){.beneath = {ino}});
	for (; inode; inode = inode_get(op->cache, inode->parent))
		if (inode->pending && inode->pending_uid != uid)
			return queue_settle(op, &(struct scope){.inos = {inode->ino}});
	return 0;
}

static struct name name_of(struct cache *cache, uint64_t folder, const char *text)
{
	return text ? name_get(cache, folder, text) : (struct name){0};
}

static int settle_name(struct op *op, uint64_t folder, const char *text)
{
	return queue_settle(op, &(struct scope){.names = {{folder, text}}});
}

static int await_others_at(struct op *op, uint64_t folder, const char *text)
{
	struct name name = name_of(op->cache, folder, text);

	if (name.pending && name.pending_uid != op->caller.cred->uid)
		return settle_name(op, folder, text);
	return await_other_users(op, folder, false);
}

static int await_all_others(struct op *op, const struct entry *entry)
{
	if (!queue_has_others(op->cache, op->caller.cred->uid))
		return 0;
	int r = await_others_at(op, entry->folder, entry->name);

	if (r >= 0)
		r = await_others_at(op, entry->from_folder, entry->from_name);
	if (r >= 0)
		r = await_other_users(op, entry->ino, true);
	return r < 0 ? r : await_other_users(op, entry->victim, true);
}

static bool is_held(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && (inode->pending || inode->busy || inode->flags & INODE_NEW || queue_in_flight(cache, ino));
}

/* Whether the share is not yet in the state that the change starts from. */
static bool depends_on_queue(struct cache *cache, const struct entry *entry)
{
	return has_flag(cache, entry->folder, UNSETTLED) || has_flag(cache, entry->from_folder, UNSETTLED) ||
	       is_held(cache, entry->ino) || is_held(cache, entry->victim) ||
	       name_of(cache, entry->folder, entry->name).pending ||
	       name_of(cache, entry->from_folder, entry->from_name).pending;
}

static int settle_dependencies(struct op *op, const struct change *change)
{
	const struct entry *entry = &change->entry;
	struct scope scope = {.inos = {entry->ino, entry->victim},
	                      .names = {{entry->name ? entry->folder : 0, entry->name},
	                                {entry->from_name ? entry->from_folder : 0, entry->from_name}}};

	scope.inos[2] = has_flag(op->cache, entry->folder, UNSETTLED) ? entry->folder : 0;
	scope.inos[3] = has_flag(op->cache, entry->from_folder, UNSETTLED) ? entry->from_folder : 0;
	scope.beneath[0] = change->of_folder ? entry->ino : 0;
	scope.beneath[1] = change->of_folder ? entry->victim : 0;
	return queue_settle(op, &scope);
}

static int64_t access_action(struct op *op, const struct inode *folder, struct place *place, void *unused)
{
	return SHARE(ACCESS, op->caller.cred, .fd = place->fd, .name = place->name, .mode = W_OK | X_OK);
}

/* What the share would refuse must fail at the call, not at publishing (I10). The kernel has checked the mode. */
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
	/* A folder that holds queued work is made again if another node has removed it. */
	if (r < 0 && !(r == -ESTALE && folder && folder->busy))
		return r;
	live = live_get(cache, ino);
	live->may_change = op->caller.cred;
	live->may_change_checked = when;
	return -ERESTART;
}

static unsigned flags_for(const struct op *op, enum mode mode)
{
	unsigned burst = op->in_burst ? ENTRY_BURST | ENTRY_DELAYS : 0;

	switch (mode) {
	case MODE_CACHE:
		return ENTRY_DELAYS | ENTRY_EARLY | ENTRY_DISPOSABLE;
	case MODE_PACKAGE:
		return burst | ENTRY_ORDERS | ENTRY_DELAYS | ENTRY_EARLY;
	case MODE_BACK:
		return burst | ENTRY_ORDERS | ENTRY_DELAYS;
	default:
		return burst | ENTRY_ORDERS;
	}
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

static bool is_absorbed(struct op *op, const struct change *change, bool depends)
{
	const struct entry *entry = &change->entry;
	enum mode mode = change->verdict.mode;

	if (mode == MODE_THROUGH || op->cannot_list || is_irrevocable(op, entry) || would_lose_setgid(op, entry))
		return false;
	if (mode != MODE_CACHE)
		burst_count(op);
	if (mode == MODE_BACK || is_tool_mode(mode) || op->in_burst)
		return true;
	/* A name that a burst has just removed was no lock: `rm -rf venv; mkdir venv` must not wait. */
	if (change->exclusive && !has_flag(op->cache, entry->folder, INODE_NEW))
		return name_get(op->cache, entry->folder, entry->name).flags & NAME_BURST;
	return depends || queue_orders(op->cache, op->caller.cred->uid);
}

static int route_shared(struct op *op, struct change *change)
{
	struct entry *entry = &change->entry;
	int refusal = queue_refusal(op->cache, op->caller.cred->uid), r = await_all_others(op, entry);
	if (r < 0)
		return r;
	if (entry->name && entry->folder != entry->from_folder && awaits_group(inode_get(op->cache, entry->ino)))
		return queue_settle(op, &(struct scope){.inos = {entry->ino}, .beneath = {entry->ino}});
	bool depends = depends_on_queue(op->cache, entry);

	/* A user whose queue is refused must be able to make room. */
	if (!is_absorbed(op, change, depends) || (refusal && entry->kind == ENTRY_DROP && !depends)) {
		change->route = ROUTE_THROUGH;
		return depends ? settle_dependencies(op, change) : 0;
	}
	if (refusal && entry->kind == ENTRY_ADD)
		return refusal;
	change->route = ROUTE_QUEUE;
	entry->flags = flags_for(op, change->verdict.mode);
	r = entry->name ? check_folder(op, entry->folder, NULL) : 0;
	return r < 0 || !entry->from_name ? r : check_folder(op, entry->from_folder, NULL);
}

int route_change(struct op *op, struct change *change)
{
	const struct entry *entry = &change->entry;

	judge(op, change);
	int r = is_local(op->cache, change);

	if (r > 0) {
		change->route = ROUTE_LOCAL;
		if (name_of(op->cache, entry->folder, entry->name).pending)
			return settle_name(op, entry->folder, entry->name);
	} else if (!r) {
		r = route_shared(op, change);
	}
	if (r < 0 || change->route == ROUTE_THROUGH || !entry->name)
		return MIN(r, 0);
	/* Where the share will not be the judge, the rows must know whether the name is taken, and what it inherits. */
	r = fetch_name(op, entry->folder, entry->name);
	return r < 0 ? r : fetch_acls(op, entry->folder);
}
