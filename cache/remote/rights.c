#include "cache/remote/rights.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "cache/inode/frozen.h"
#include "cache/inode/policy.h"
#include "cache/inode/work.h"
#include "cache/inode/xattrs.h"
#include "cache/remote/fetch.h"
#include "cache/remote/gate.h"
#include "cache/remote/internal.h"
#include "cache/remote/query.h"
#include "cache/remote/refresh.h"
#include "cache/remote/watch.h"
#include "cache/share/acl.h"

/* Beside R_OK, W_OK and X_OK: by the path from the top of the share, or of the tree. */
#define FROM_TOP 8
#define FROM_TREE 16
#define BY_PATH (FROM_TOP | FROM_TREE)
#define WANTED_BITS 5
#define CRED_BITS 22
#define GRANT_LIMIT 65536
#define SIBLING_LIMIT 128
#define FOR_ALL(wanted) ((wanted) << 3 | (wanted))

bool rights_owns(const struct op *op, const struct inode *inode)
{
	return !op->caller.cred || !op->caller.cred->uid || op->caller.cred->uid == inode->uid;
}

void rights_void(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	if (live)
		live->rights_changed = cache_now(cache);
}

void rights_void_paths(struct cache *cache)
{
	cache->remote->last_shut = cache_now(cache);
}

/* As a local filesystem would answer. */
static int judge_here(struct op *op, const struct inode *inode, int wanted)
{
	const struct cred *cred = op->caller.cred;
	size_t size;
	auto_free void *acl = xattr_copy(op->cache, inode, ACCESS_ACL, &size);

	wanted &= ~BY_PATH;
	if (!cred->uid)
		return wanted & X_OK && !is_folder(inode) && !(inode->mode & 0111) ? -EACCES : 0;
	if (acl && cred->uid != inode->uid)
		return acl_allows(acl, size, inode->gid, cred, wanted) ? 0 : -EACCES;
	int shift = cred->uid == inode->uid ? 6 : cred_in_group(cred, inode->gid) ? 3 : 0;

	return wanted & ~(inode->mode >> shift) ? -EACCES : 0;
}

static uint64_t grant_key(const struct op *op, uint64_t ino, int wanted)
{
	return (ino << CRED_BITS | op->caller.cred->id) << WANTED_BITS | wanted;
}

void rights_note_granted(struct op *op, uint64_t ino, int wanted, int64_t when)
{
	if (op->cache->remote->grants.count >= GRANT_LIMIT)
		map_clear(&op->cache->remote->grants);
	map_set(&op->cache->remote->grants, grant_key(op, ino, wanted), when);
}

/* A wrong yes to a change leaks nothing, and the publisher is still refused. */
static bool is_granted(struct op *op, uint64_t ino, int wanted)
{
	struct cache *cache = op->cache;
	const struct live *live = live_find(cache, ino);
	int64_t granted = map_get(&cache->remote->grants, grant_key(op, ino, wanted));
	bool is_change = (wanted & (W_OK | X_OK)) == (W_OK | X_OK);

	if (!granted || granted >= op->start)
		return granted;
	return (!live || granted > live->rights_changed) &&
	       (!(wanted & BY_PATH) || granted > MAX(cache->remote->last_shut, watch_void_before(op, ino))) &&
	       (frozen_covers(op, granted) ||
	        op->start - granted <= (is_change ? cache->config->package_ttl : cache->config->ttl));
}

/* Only an open makes a share's client ask the server, whatever it has cached. */
static int64_t ask_action(struct op *op, const struct inode *inode, struct share_path *where, void *context)
{
	const struct cred *cred = op->caller.cred;
	int wanted = *(int *)context & ~BY_PATH;
	struct statx status;

	if (wanted != R_OK || !(S_ISREG(inode->mode) || is_folder(inode))) {
		int r = confirm_path(cred, inode, where, &status);

		return r < 0 ? r : SHARE(ACCESS, cred, .fd = where->fd, .name = where->name, .mode = wanted);
	}
	auto_close int fd = SHARE(OPEN, cred, .fd = where->fd, .name = where->name, .flags = O_RDONLY);
	int r = fd < 0 ? fd : SHARE(STAT, cred, .fd = fd, .buffer = &status);

	/* MooseFS opens a folder for anyone who may read it, and lists it only for those who may search it too. */
	if (r >= 0 && is_folder(inode) && (inode->mode & 0111) != 0111)
		r = SHARE(LIST, cred, .fd = fd, .buffer = &(struct dirent64){0}, .size = sizeof(struct dirent64));

	return r == -ELOOP || (r >= 0 && inode->ino != ROOT_INO && !is_same_file(inode, &status)) ? -ESTALE : r;
}

static int ask(struct op *op, uint64_t ino, int wanted);

static int question_of_rights(struct op *op, uint64_t ino, const char *wanted)
{
	return ask(op, ino, *wanted);
}

static int ask(struct op *op, uint64_t ino, int wanted)
{
	struct cache *cache = op->cache;
	const struct inode *inode = inode_get(cache, ino);
	int64_t when = cache_now(cache);

	if (!inode || is_granted(op, ino, wanted))
		return inode ? 0 : -ESTALE;
	/* While the share hangs, what is above queued work is judged here, unless an ACL may say more. */
	if (query_should_be_timed(op, inode) && is_folder(inode) &&
	    (!cache->traits.nfs4_acls || rights_owns(op, inode))) {
		int r = query_send(op, question_of_rights, ino, (char[]){(char)wanted, '\0'});

		return r ? r : judge_here(op, inode, wanted);
	}
	op->base = wanted & FROM_TOP ? ROOT_INO : wanted & FROM_TREE ? policy_in(cache, ino).tree : 0;
	int r = on_share(op, ino, op->caller.cred, ask_action, &wanted);

	op->base = 0;
	inode = inode_get(cache, ino);
	/* If another node has removed a folder that holds queued work, publishing deals with that. */
	if (r == -ESTALE && inode &&
	    (inode->busy || inode->kept || (is_folder(inode) && !inode->names && !(wanted & BY_PATH))))
		r = judge_here(op, inode, wanted);
	if (r < 0)
		return r;
	rights_note_granted(op, ino, wanted, when);
	return -ERESTART;
}

static bool has_queued_rights(const struct inode *inode)
{
	return inode->flags & INODE_UNPUBLISHED || (inode->pending && inode->flags & (INODE_DIRTY | INODE_NEW_RIGHTS));
}

/* Whether every share would answer as a local filesystem does. */
static bool is_clear(struct op *op, const struct inode *inode, int wanted)
{
	uid_t uid = op->caller.cred->uid;

	if (uid == inode->uid ||
	    (!uid && inode->pending && op->cache->up->queue_id_is_of(op->cache, inode->pending_queue, uid)))
		return true;
	if (inode->flags & INODE_INHERITS || xattr_exists(op->cache, inode, ACCESS_ACL))
		return false;
	if ((inode->mode & FOR_ALL(wanted)) == (mode_t)FOR_ALL(wanted))
		return true;
	return uid && wanted & ~inode->mode && wanted & ~(inode->mode >> 3);
}

static int check_queued(struct op *op, const struct inode *inode, int wanted)
{
	uint64_t ino = inode->ino;

	if (is_clear(op, inode, wanted) || !inode->pending)
		return judge_here(op, inode, wanted);
	if (op->has_published)
		return inode->flags & INODE_INHERITS ? -EACCES : judge_here(op, inode, wanted);
	op->has_published = true;
	return op->cache->up->queue_publish_inode(op, ino) == -EINTR ? -EINTR : -ERESTART;
}

static int check(struct op *op, uint64_t ino, int wanted, bool trusts_owner)
{
	const struct inode *inode = inode_get(op->cache, ino);
	int r = inode ? gate_check_barred(op, inode) : -ESTALE;

	if (r < 0 || !op->caller.cred || !wanted)
		return r;
	if (inode->flags & INODE_LOCAL || !inode->nlink)
		return judge_here(op, inode, wanted);
	if (has_queued_rights(inode))
		return check_queued(op, inode, wanted);
	if (trusts_owner && inode->uid == op->caller.cred->uid && !(wanted & ~(inode->mode >> 6)))
		return 0;
	return ask(op, ino, wanted);
}

int rights_check(struct op *op, uint64_t ino, int wanted)
{
	return check(op, ino, wanted, true);
}

int rights_test(struct op *op, uint64_t ino, int wanted)
{
	return check(op, ino, wanted, op->caller.cred->uid && !(wanted & W_OK));
}

static void ask_ahead(struct op *op, const struct work *work)
{
	if (!op->cache->stopping)
		ask(op, work->a, R_OK);
}

/* A teammate's import needs most files of each folder that it enters. */
static void ask_for_siblings(struct op *op, const struct inode *inode)
{
	struct cache *cache = op->cache;
	struct live *folder = live_find(cache, inode->parent);
	unsigned count = 0;
	struct scan scan;
	struct name_row name;

	if (!folder || (folder->grants_asked && op->start - folder->grants_asked < cache->config->ttl) ||
	    !cache->config->ttl)
		return;
	folder->grants_asked = op->start;
	SCAN_FOREACH (scan, cache->index, KEY(NAME, .a = inode->parent), false) {
		scan_copy(&scan, &name, sizeof(name));
		const struct inode *sibling = name.pending ? NULL : inode_get(cache, name.share_ino);

		if (sibling && sibling != inode && S_ISREG(sibling->mode) && !is_granted(op, sibling->ino, R_OK))
			work_add(cache, (struct work){.run = ask_ahead, .cred = op->caller.cred, .a = sibling->ino});
		if (++count == SIBLING_LIMIT)
			break;
	}
}

int rights_check_data(struct op *op, uint64_t ino, int wanted)
{
	const struct inode *inode = inode_get(op->cache, ino);

	if (!inode || !op->caller.cred || inode->uid == op->caller.cred->uid)
		return rights_check(op, ino, wanted);
	if (wanted == R_OK && S_ISREG(inode->mode) && !has_queued_rights(inode) && !is_granted(op, ino, wanted))
		ask_for_siblings(op, inode);
	int r = rights_check(op, ino, wanted);

	/* A closed folder has been checked on the way in, unless the caller began beneath it. */
	while (r >= 0 && inode->names && (inode = inode_get(op->cache, inode->parent)))
		r = gate_is_open(op, inode) && inode->names ? rights_check(op, inode->ino, X_OK) : 0;
	return r;
}

int rights_check_change(struct op *op, uint64_t ino, uint64_t base)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!folder || folder->flags & INODE_UNPUBLISHED || folder->pending)
		return rights_check(op, ino, W_OK | X_OK);
	int r = gate_check_barred(op, folder);

	if (r >= 0)
		r = ask(op, ino, W_OK | X_OK | (!base ? 0 : base == ROOT_INO ? FROM_TOP : FROM_TREE));
	if (!base || (r != -EACCES && r != -ESTALE))
		return r;
	op->cannot_queue = true;
	return -ERESTART;
}
