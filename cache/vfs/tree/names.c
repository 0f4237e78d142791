/* The calls that make, link, remove and rename. Each checks, is routed, and then changes the rows. */
#include "cache/inode/content.h"
#include "cache/inode/failover.h"
#include "cache/inode/frozen.h"
#include "cache/inode/xattrs.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/lockset.h"
#include "cache/remote/gate.h"
#include "cache/remote/refresh.h"
#include "cache/remote/remote.h"
#include "cache/vfs/file/access.h"
#include "cache/vfs/file/unlinked.h"
#include "cache/vfs/tree/internal.h"

#include <stdio.h>
#include <string.h>

#define FOLDER_SIZE 4096

/* Where the share has set the ctime, it has to be asked for it. */
static void note_ctime(struct op *op, const struct change *change, struct inode *inode)
{
	if (change->route == ROUTE_QUEUE)
		inode->flags |= INODE_OWN_TIMES;
	if (change->route != ROUTE_THROUGH)
		return;
	note_touched(op->cache, inode);
	follow_share_ctime(inode);
	inode->checked = 0;
}

static void touch_folder(struct op *op, const struct change *change, uint64_t ino, int subfolders, struct timespec now)
{
	struct inode *folder = inode_get(op->cache, ino);

	if (!folder)
		return;
	/* Some shares give every folder one link. */
	if (folder->nlink > 1)
		folder->nlink = MAX(folder->nlink + subfolders, 2);
	if (change->route != ROUTE_LOCAL || folder->flags & INODE_UNPUBLISHED)
		folder->mtime = folder->ctime = now;
	note_ctime(op, change, folder);
}

static void lose_name(struct inode *inode)
{
	inode->nlink = is_folder(inode) ? 0 : MAX(inode->nlink - !!inode->nlink, inode->names - 1);
	/* Its content here is now the only one, for as long as anyone has it open. */
	if (!inode->nlink && inode->flags & INODE_CACHED)
		inode->flags = (inode->flags & ~INODE_CACHED) | INODE_DIRTY;
}

static void set_name(struct cache *cache, enum route route, uint64_t folder, const char *name, uint64_t ino)
{
	if (name && route == ROUTE_THROUGH)
		name_hold(cache, folder, name, ino);
	else if (name)
		name_put(cache, folder, name, &(struct name_row){.local_ino = ino, .flags = ino ? NAME_LOCAL : 0});
}

/* `is_new`: the inode has come with this change, and has its link count and times. */
static void apply(struct op *op, struct change *change, bool is_new)
{
	struct cache *cache = op->cache;
	struct entry *entry = &change->entry;
	struct inode *inode = inode_get(cache, entry->ino), *victim = inode_get(cache, entry->victim);
	struct inode *changed[] = {is_new ? NULL : inode, victim};
	struct timespec now = is_new && inode ? inode->ctime : wall_now();

	if (inode && entry->kind == ENTRY_DROP)
		lose_name(inode);
	if (inode && entry->kind == ENTRY_ADD && !is_new)
		inode->nlink++;
	if (victim)
		lose_name(victim);
	for (size_t i = 0; i < ARRAY_SIZE(changed); i++) {
		if (changed[i])
			changed[i]->ctime = now;
		if (changed[i])
			note_ctime(op, change, changed[i]);
	}
	if (change->route == ROUTE_QUEUE) {
		queue_add(op, change->queue, op->caller.cred, entry);
		record_note_entry(op, change->queue, entry);
	} else {
		set_name(cache, change->route, entry->folder, entry->name, entry->ino);
		set_name(cache, change->route, entry->from_folder, entry->from_name, 0);
	}
	if (entry->name && *entry->name)
		touch_folder(op, change, entry->folder, change->of_folder && !victim, now);
	if (entry->from_name && *entry->from_name)
		touch_folder(op, change, entry->from_folder, -change->of_folder, now);
	if (change->route != ROUTE_LOCAL && change->policy.package_top)
		prefetch_changed(op, entry->kind == ENTRY_DROP ? entry->from_folder : entry->folder, entry->name,
		                 entry->kind == ENTRY_DROP ? 0 : entry->ino, change->policy);
	if (!change->policy.is_bytecode) {
		frozen_note_change(cache, entry->folder);
		frozen_note_change(cache, entry->from_folder);
		frozen_note_change(cache, entry->victim);
	}
	cache->counters.absorbed += change->route == ROUTE_QUEUE;
	cache->counters.through += change->route == ROUTE_THROUGH;
}

/* After the reply is made up, since it lets the lock go. */
static void note_versions(struct op *op, const struct change *change)
{
	for (size_t i = 0; i < ARRAY_SIZE(change->versions) && change->route == ROUTE_THROUGH; i++)
		if (change->versions[i].top && !lease_queue(op->cache, change->versions[i].top, op->caller.cred->uid))
			watch_note_change(op, change->versions[i].top, op->caller.cred, change->versions[i].moves);
}

/* Fails if the name is known to be taken. */
static int check_free(struct op *op, uint64_t ino, const char *text)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!folder || !folder->nlink)
		return folder ? -ENOENT : -ESTALE;
	struct name_row name = name_get(op->cache, ino, text);

	bool takes_stale = op->takes_stale || share_hangs(op->cache);

	return name.local_ino && (takes_stale || name_time_left(op, folder, &name) >= 0) ? -EEXIST : 0;
}

static int make_here(struct op *op, struct change *change, const struct create_args *args)
{
	const struct inode *folder = inode_get(op->cache, args->folder);
	const struct cred *cred = op->caller.cred;
	struct inode *inode = inode_new(op->cache, 0);
	bool inherits = folder->mode & S_ISGID;

	inode->volume = folder->volume;
	inode->flags = INODE_UNPUBLISHED | INODE_MADE_HERE | INODE_OWN_TIMES |
	               (change->route == ROUTE_LOCAL ? INODE_LOCAL : 0);
	inode->mode = args->mode;
	inode->uid = cred->uid;
	inode->gid = inherits ? folder->gid : cred->gid;
	inode->flags |= cred_may_set_group(cred, inode->gid) ? 0 : INODE_LENT_GROUP;
	inode->nlink = 1;
	inode->device = args->device;
	inode->atime = inode->mtime = inode->ctime = wall_now();
	if (change->of_folder) {
		inode->flags |= INODE_COMPLETE;
		inode->mode |= inherits ? S_ISGID : 0;
		inode->nlink = 2;
		inode->size = inode->allocated = FOLDER_SIZE;
	} else {
		inode->flags |=
		        INODE_DIRTY | (args->opens && opens_to_write(args->open_flags) ? INODE_WRITING : INODE_CLOSED);
		if (inode->mode & S_IXGRP && inode->flags & INODE_LENT_GROUP)
			inode->mode &= ~S_ISGID;
	}
	xattrs_inherit(op->cache, inode, folder, args->umask);
	change->entry.ino = inode->ino;
	change->entry.mode = inode->mode;
	change->entry.uid = inode->uid;
	change->entry.gid = inode->gid;
	if (!args->target)
		return 0;
	inode->size = strlen(args->target);
	int r = has_failed_over(op->cache) ? -ENOSPC
	                                   : content_add_bytes(op->cache, inode, args->target, inode->size, 0);

	return r < 0 && !has_failed_over(op->cache) ? failover_begin(op, r) : r;
}

static int make(struct op *op, const struct create_args *args, int *fd, struct entry_reply *found,
                struct opened *opened)
{
	struct change change = {.entry = {.kind = ENTRY_ADD,
	                                  .mode = args->mode & ~args->umask,
	                                  .folder = args->folder,
	                                  .name = args->name},
	                        .of_folder = S_ISDIR(args->mode)};
	int r = check_free(op, args->folder, args->name);

	/* The kernel looks again, and opens what is there. */
	if (r == -EEXIST && args->opens && !(args->open_flags & O_EXCL))
		return -ESTALE;
	if (r >= 0 && args->opens)
		r = handle_check_quota(op);
	if (r >= 0)
		r = route_change(op, &change);
	if (r >= 0)
		r = change.route == ROUTE_THROUGH ? through_make(op, &change, args, fd) : make_here(op, &change, args);
	if (r < 0)
		return r;
	apply(op, &change, true);
	r = fill_entry_reply(op, change.entry.ino, found);
	if (r >= 0 && args->opens)
		handle_new(op, change.entry.ino, args->open_flags, take_fd(fd), change.policy, opened);
	note_versions(op, &change);
	return r;
}

int tree_make(struct cache *cache, const struct caller *caller, const struct create_args *args,
              struct entry_reply *ret_found, struct opened *ret_opened)
{
	auto_close int fd = -1;
	int r = check_name(args->name);

	return r < 0 ? r : RUN(cache, caller, make(op, args, &fd, ret_found, ret_opened));
}

/* The folder that a queued link will start from, if the same queue may change that folder; or 0. */
static uint64_t source_folder(struct op *op, const struct change *change)
{
	char name[NAME_MAX + 1];
	uint64_t folder = 0;

	for (unsigned which = 0; share_link_of(op->cache, change->entry.ino, which, &folder, name); which++)
		if (can_reach(op->cache, folder, op->caller.cred))
			break;
	if (!folder || queue_kind(change->queue) == QUEUE_BACK)
		return folder;
	struct policy source = policy_in(op->cache, folder);

	return source.tree == change->policy.tree && source.cache == change->policy.cache ? folder : 0;
}

static int link_name(struct op *op, uint64_t ino, uint64_t folder, const char *name, struct entry_reply *found)
{
	struct change change = {.entry = {.kind = ENTRY_ADD, .ino = ino, .folder = folder, .name = name}};
	const struct inode *inode = inode_get(op->cache, ino);

	if (!inode || !inode->nlink || !inode->names)
		return inode && !inode->nlink ? -ENOENT : -ESTALE;
	int r = check_free(op, folder, name);

	/* The kernel takes the file's attributes from the reply. */
	if (r >= 0)
		r = fetch_inode(op, ino);
	if (r >= 0)
		r = route_change(op, &change);
	if (r >= 0 && change.route == ROUTE_THROUGH)
		r = through_link(op, &change);
	if (r < 0)
		return r;
	if (change.route == ROUTE_QUEUE)
		change.entry.from_folder = source_folder(op, &change);
	apply(op, &change, false);
	r = fill_entry_reply(op, ino, found);
	note_versions(op, &change);
	return r;
}

int tree_link(struct cache *cache, const struct caller *caller, uint64_t ino, uint64_t folder, const char *name,
              struct entry_reply *ret_found)
{
	int r = check_name(name);

	return r < 0 ? r : RUN(cache, caller, link_name(op, ino, folder, name, ret_found));
}

/* The kernel has just looked the name up, so a row that shows it is as fresh as the caller's view. */
static int find_shown(struct op *op, uint64_t folder, const char *name, const struct inode **ret_inode)
{
	const struct inode *inode = inode_get(op->cache, name_get(op->cache, folder, name).local_ino);
	int r = inode ? 0 : fetch_name(op, folder, name);

	*ret_inode = inode;
	return r;
}

/* Readies an inode for losing a name. */
static int prepare_loss(struct op *op, const struct change *change, uint64_t ino, uint64_t folder)
{
	const struct inode *inode = inode_get(op->cache, ino);
	int r = 0;

	if (!inode)
		return 0;
	if (is_folder(inode)) {
		if (change->route == ROUTE_THROUGH)
			return inode->kept ? -ENOTEMPTY : 0;
		r = fetch_listing(op, ino);
		/* Removing a folder needs no right to read it. Then only the share can tell whether it is empty. */
		op->cannot_list = r == -EACCES;
		r = op->cannot_list ? -ERESTART : r;
		return r < 0 ? r : folder_shows_nothing(op->cache, ino) ? 0 : -ENOTEMPTY;
	}
	r = unlinked_prepare(op, ino, folder);
	/* The version that is removed later must include this node's own writes. */
	if (r >= 0 && change->route == ROUTE_QUEUE && (!inode->checked || is_written(op->cache, inode)))
		r = fetch_inode(op, ino);
	return r;
}

static int remove_name(struct op *op, uint64_t folder, const char *name, bool of_folder)
{
	const struct inode *inode;
	int r = find_shown(op, folder, name, &inode);

	if (r < 0 || !inode || is_folder(inode) != of_folder)
		return r < 0 ? r : inode ? -ESTALE : -ENOENT;
	struct change change = {
	        .entry = {.kind = ENTRY_DROP, .ino = inode->ino, .from_folder = folder, .from_name = name},
	        .of_folder = of_folder};

	r = route_change(op, &change);
	if (r >= 0)
		r = prepare_loss(op, &change, change.entry.ino, folder);
	if (r >= 0 && change.route == ROUTE_THROUGH)
		r = *change.trash_name ? through_trash(op, &change) : through_remove(op, &change);
	if (r < 0)
		return r;
	apply(op, &change, false);
	if (change.route == ROUTE_THROUGH)
		locks_let_go(op, change.entry.ino);
	note_versions(op, &change);
	return 0;
}

int tree_remove(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name, bool is_folder)
{
	return RUN(cache, caller, remove_name(op, folder, name, is_folder));
}

static int rename_name(struct op *op, struct entry entry, unsigned flags)
{
	struct cache *cache = op->cache;
	const struct inode *inode, *folder = inode_get(cache, entry.folder);
	int r = find_shown(op, entry.from_folder, entry.from_name, &inode);

	if (r < 0 || !inode || !folder || !folder->nlink)
		return r < 0 ? r : -ENOENT;
	const struct inode *victim = inode_get(cache, name_get(cache, entry.folder, entry.name).local_ino);
	struct change change = {.entry = entry, .of_folder = is_folder(inode)};

	if (victim && (flags || victim == inode))
		return flags ? -EEXIST : 0;
	if (victim && is_folder(victim) != change.of_folder)
		return change.of_folder ? -ENOTDIR : -EISDIR;
	if (change.of_folder && inode_is_beneath(cache, entry.folder, inode->ino))
		return -EINVAL;
	change.entry.ino = inode->ino;
	change.entry.victim = victim ? victim->ino : 0;
	r = route_change(op, &change);
	if (r >= 0)
		r = prepare_loss(op, &change, change.entry.victim, entry.folder);
	if (r >= 0 && change.route == ROUTE_THROUGH)
		r = through_rename(op, &change, flags);
	if (r < 0)
		return r;
	apply(op, &change, false);
	if (change.route == ROUTE_THROUGH)
		locks_let_go(op, change.entry.victim);
	if (entry.folder != entry.from_folder)
		gate_note_arrival(op, entry.folder, entry.name);
	note_versions(op, &change);
	return 0;
}

int tree_rename(struct cache *cache, const struct caller *caller, uint64_t from_folder, const char *from_name,
                uint64_t folder, const char *name, unsigned flags)
{
	struct entry entry = {
	        .kind = ENTRY_MOVE, .folder = folder, .name = name, .from_folder = from_folder, .from_name = from_name};
	int r = flags & ~RENAME_NOREPLACE ? -EINVAL : check_name(name);

	return r < 0 ? r : RUN(cache, caller, rename_name(op, entry, flags));
}
