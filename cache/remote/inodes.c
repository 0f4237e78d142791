/* Names, inodes and ACLs. */
#include "cache/remote/internal.h"

#include "cache/inode/frozen.h"
#include "cache/inode/policy.h"
#include "cache/inode/xattrs.h"
#include "cache/remote/connect.h"
#include "cache/remote/query.h"
#include "cache/remote/refresh.h"
#include "cache/remote/rights.h"
#include "cache/share/acl.h"

/* An admin who sets a longer ttl wants misses to be cached too. */
#define LONGEST_STRICT_TTL SECOND

int64_t time_left(const struct op *op, int64_t stamp, int64_t ttl)
{
	int64_t left = stamp < op->cache->born ? -1 : MIN(stamp + ttl - op->start, ttl);

	return left < 0 && frozen_covers(op, stamp) ? 0 : left;
}

int64_t last_lock(const struct op *op)
{
	return MIN(op->cache->last_locked, op->start);
}

int64_t name_time_left(struct op *op, const struct inode *folder, const struct name_row *name)
{
	int64_t ttl = op->cache->config->ttl;

	if (map_get(&op->cache->pinned, name->local_ino) || name->pending || name->flags & NAME_LOCAL ||
	    folder->flags & INODE_UNPUBLISHED)
		return ttl;
	if (name->flags & NAME_DOUBT)
		return name->checked >= op->start || folder->listed >= op->start ? 0 : -1;
	int64_t oldest = MAX(name->share_ino ? 0 : last_lock(op), watch_void_before(op, folder->ino));

	return MAX(name->checked >= oldest ? time_left(op, name->checked, ttl) : -1,
	           last_asked(folder) >= oldest ? listing_time_left(op, folder, name->share_ino) : -1);
}

static int64_t void_before(struct op *op, const struct inode *inode)
{
	return watch_void_before(op, is_folder(inode) ? inode->ino : inode->parent);
}

/* The share's client may have the attributes from before its tree changed. */
static int stat_flags(struct op *op, const struct inode *inode)
{
	return inode && inode->checked < void_before(op, inode) ? AT_STATX_FORCE_SYNC : 0;
}

int64_t inode_time_left(struct op *op, const struct inode *inode)
{
	const struct config *config = op->cache->config;

	if (inode->flags & (INODE_UNPUBLISHED | INODE_DIRTY))
		return config->ttl;
	if (inode->checked < void_before(op, inode))
		return -1;
	if (is_folder(inode))
		return time_left(op, inode->checked, config->ttl);
	if (is_written(op->cache, inode))
		return -1;
	return time_left(op, inode->checked,
	                 is_tool_mode(policy_of(op->cache, inode).mode) ? config->package_ttl : config->ttl);
}

bool inode_is_fresh(struct op *op, const struct inode *inode)
{
	return inode->checked >= op->start || inode_time_left(op, inode) >= 0;
}

static int ask_name(struct op *op, uint64_t folder, const char *name)
{
	SHARE_PATH(where);
	struct statx status;
	int64_t when = cache_now(op->cache);
	int flags = op->asks_server ? AT_STATX_FORCE_SYNC
	                            : stat_flags(op, inode_get(op->cache, name_get(op->cache, folder, name).share_ino));
	int r = share_path_in(op, folder, name, &where);
	bool is_stale = false;

	if (r >= 0) {
		op->cache->counters.misses++;
		op_go_to_share(op);
		r = (op->asks_server ? share_path_reopen : share_path_open)(op, op->caller.cred, &where);

		if (r >= 0 && op->asks_server)
			share_forget_name(where.fd, op->caller.cred, name);
		if (r >= 0)
			r = SHARE(IDENTIFY, op->caller.cred, .fd = where.fd, .name = name, .flags = flags,
			          .buffer = &status);
		is_stale = r == -ESTALE;
		if (is_stale && (r = share_path_reopen(op, op->caller.cred, &where)) >= 0)
			r = SHARE(IDENTIFY, op->caller.cred, .fd = where.fd, .name = name, .buffer = &status);
		op_return(op);
		note_stat_time(op, r >= 0 && !S_ISDIR(status.stx_mode) ? folder : 0, cache_now(op->cache) - when);
		await_renames(op, folder);
	}
	if (r < 0 && r != -ENOENT && r != -ESTALE)
		return after_refusal(op, folder, r);
	op->has_asked_server = op->asks_server;
	if (where.fd < 0 || is_stale)
		doubt_folder(op->cache, folder);
	refresh_name(op->cache, folder, name, r < 0 ? NULL : &status, when);
	return -ERESTART;
}

int fetch_missing(struct op *op, uint64_t ino, const char *text)
{
	const struct inode *folder = inode_get(op->cache, ino);
	struct name_row name = name_get(op->cache, ino, text);

	if (name.local_ino || name.pending || name.flags & NAME_LOCAL || !folder->nlink ||
	    MAX(name.checked, folder->listed) >= op->start || op->caller.back_folder || op->frozen_since ||
	    op->cache->config->ttl > LONGEST_STRICT_TTL)
		return 0;
	if (folder->busy && (name.checked || folder->flags & INODE_COMPLETE) && query_should_be_timed(op, folder))
		return query_send(op, fetch_missing, ino, text);
	return list_for_stats(op, folder) < 0 ? -ERESTART : ask_name(op, ino, text);
}

/* A listing is no answer, however fresh: the share's client may have had it in its cache. */
int fetch_taken(struct op *op, uint64_t folder, const char *text)
{
	struct name_row name = name_get(op->cache, folder, text);

	if (!name.share_ino || name.pending || op->has_asked_server || op->cache->config->ttl > LONGEST_STRICT_TTL)
		return 0;
	return ask_name(op, folder, text);
}

int fetch_name(struct op *op, uint64_t ino, const char *text)
{
	struct inode *folder = inode_get(op->cache, ino);
	if (!folder)
		return -ESTALE;
	struct name_row name = name_get(op->cache, ino, text);

	if (!folder->nlink || name_time_left(op, folder, &name) >= 0)
		return 0;

	if (query_should_be_timed(op, inode_get(op->cache, name.local_ino)) ||
	    (folder->busy && !(name.flags & NAME_DOUBT) && (name.checked || folder->flags & INODE_COMPLETE) &&
	     query_should_be_timed(op, folder)))
		return query_send(op, fetch_name, ino, text);
	if (is_being_listed(op, folder))
		return ilock_await(op, folder->ino, ILOCK_LIST);
	bool is_void = last_asked(folder) < watch_void_before(op, ino), trusts_client = name.share_ino && !is_void;

	/* One look at the folder confirms all of its names. */
	if (is_settled(folder) && (trusts_client ? !inode_is_fresh(op, folder) : last_asked(folder) < op->start)) {
		int r = trusts_client ? fetch_inode(op, ino) : confirm_listing(op, ino);

		return r == -ERESTART ? r : ask_name(op, ino, text);
	}
	if ((!op->blocked || is_void) && is_worth_listing(op, folder) && fetch_listing(op, ino) == -ERESTART)
		return -ERESTART;
	/* The share's client forgets its misses in a folder that has changed only once that folder is opened. */
	if (is_void && confirm_listing(op, ino) == -ERESTART)
		return -ERESTART;
	return list_for_stats(op, folder) < 0 ? -ERESTART : ask_name(op, ino, text);
}

static int64_t stat_action(struct op *op, const struct inode *inode, struct share_path *where, void *status)
{
	return confirm_path(op->caller.cred, inode, where, status);
}

static int64_t fresh_stat_action(struct op *op, const struct inode *inode, struct share_path *where, void *status)
{
	SHARE(STAT, op->caller.cred, .fd = where->fd, .name = where->name, .flags = AT_STATX_FORCE_SYNC,
	      .buffer = status);
	return stat_action(op, inode, where, status);
}

static int inode_question(struct op *op, uint64_t ino, const char *unused)
{
	return fetch_inode(op, ino);
}

static int acls_question(struct op *op, uint64_t ino, const char *unused)
{
	return fetch_acls(op, ino);
}

int fetch_inode(struct op *op, uint64_t ino)
{
	struct inode *inode = inode_get(op->cache, ino);
	struct statx status;

	if (!inode)
		return -ESTALE;
	if (inode_is_fresh(op, inode))
		return 0;
	if (query_should_be_timed(op, inode) && !is_written(op->cache, inode))
		return query_send(op, inode_question, ino, "");
	const struct inode *folder = is_folder(inode) || !inode->checked || !inode->names || op->has_listed
	                                     ? NULL
	                                     : inode_get(op->cache, inode->parent);

	/* Files that have aged are confirmed a folder at a time. */
	if (folder && is_tool_mode(policy_of(op->cache, inode).mode) && !is_written(op->cache, inode) &&
	    !(folder->flags & INODE_UNPUBLISHED) && (is_being_listed(op, folder) || is_worth_listing(op, folder))) {
		op->has_listed = true;
		list_or_await(op, folder);
		return -ERESTART;
	}
	struct handle *handle = handle_on_share(op->cache, ino);
	uint64_t above = folder && !handle ? folder->ino : 0;
	int r = above ? list_for_stats(op, folder) : 0;

	if (r < 0)
		return r;
	int64_t when = cache_now(op->cache);

	if (handle)
		r = handle_call(op, handle, &(struct share_call){.op = SHARE_STAT, .buffer = &status});
	else if (!inode->nlink || (!inode->names && inode->flags & INODE_CACHED && is_open(op->cache, ino)))
		return 0;
	else
		r = on_share(op, ino, op->caller.cred, stat_flags(op, inode) ? fresh_stat_action : stat_action,
		             &status);
	note_stat_time(op, above, cache_now(op->cache) - when);
	/* The caller may have it open, in a folder that it cannot enter. */
	if (r == -EACCES && !handle && (handle = any_handle(op->cache, ino)))
		return handle->fd < 0 ? handle_connect(op, handle) : -ERESTART;
	inode = inode_get(op->cache, ino);
	if (!inode || r == -ERESTART)
		return inode ? r : -ESTALE;
	if (r >= 0 && is_overtaken(inode, &status, when))
		return -ERESTART;
	if (r >= 0)
		refresh_inode(op->cache, inode, &status, when);
	else if (r != -ESTALE || !(inode->pending || inode->busy || inode->kept))
		return r;
	/* What holds queued work is served as it is. A change that overtook the answer is newer than this call. */
	inode->checked = MAX(inode->checked, r < 0 ? when : op->start);
	return -ERESTART;
}

struct acls {
	int64_t sizes[2];
	char values[2][XATTR_SIZE_MAX];
};

/* A file or folder has one or two, and NULL comes after the last. */
static const char *acl_name(const struct cache *cache, const struct inode *inode, int which)
{
	if (!which)
		return cache->traits.acls ? ACCESS_ACL : NFS4_ACL;
	return which == 1 && cache->traits.acls && is_folder(inode) ? DEFAULT_ACL : NULL;
}

static int64_t acls_action(struct op *op, const struct inode *inode, struct share_path *where, void *context)
{
	struct acls *acls = context;
	struct statx status;

	/*
	 * An NFS client that learns of a change from a listing keeps the old ACL until it next asks for the attributes.
	 */
	if (inode->acls_checked)
		SHARE(STAT, op->caller.cred, .fd = where->fd, .name = where->name, .flags = AT_STATX_FORCE_SYNC,
		      .buffer = &status);
	for (int i = 0; acl_name(op->cache, inode, i); i++) {
		acls->sizes[i] = SHARE(GETXATTR, op->caller.cred, .fd = where->fd, .name = where->name,
		                       .name2 = acl_name(op->cache, inode, i), .buffer = acls->values[i],
		                       .size = sizeof(acls->values[i]));
		if (acls->sizes[i] < 0 && acls->sizes[i] != -ENODATA && acls->sizes[i] != -EOPNOTSUPP)
			return acls->sizes[i];
	}
	return 0;
}

bool acls_are_fresh(struct op *op, const struct inode *inode)
{
	const struct config *config = op->cache->config;

	bool has_acls = op->cache->traits.acls || (op->cache->traits.nfs4_acls && is_folder(inode));

	if (!has_acls || inode->flags & INODE_UNPUBLISHED || !inode->nlink || inode->acls_checked >= op->start)
		return true;
	if (!inode->acls_checked || !(inode->flags & INODE_ACLS_DOUBT))
		return inode->acls_checked;
	return inode->acls_checked >= void_before(op, inode) &&
	       time_left(op, inode->acls_checked,
	                 is_tool_mode(policy_of(op->cache, inode).mode) ? config->package_ttl : config->ttl) >= 0;
}

int fetch_acls(struct op *op, uint64_t ino)
{
	struct inode *inode = inode_get(op->cache, ino);

	if (!inode || acls_are_fresh(op, inode))
		return inode ? 0 : -ESTALE;
	if (query_should_be_timed(op, inode) && inode->acls_checked)
		return query_send(op, acls_question, ino, "");
	auto_free struct acls *acls = xrealloc(NULL, sizeof(*acls));
	int64_t when = cache_now(op->cache);
	int r = on_share(op, ino, op->caller.cred, acls_action, acls);

	inode = inode_get(op->cache, ino);
	/* What is no longer on the share keeps the rights that it had. */
	if (!inode || (r < 0 && r != -ESTALE))
		return inode ? r : -ESTALE;
	for (int i = 0; acl_name(op->cache, inode, i) && r >= 0; i++)
		xattr_put(op->cache, inode, acl_name(op->cache, inode, i), acls->sizes[i] > 0 ? acls->values[i] : NULL,
		          acls->sizes[i]);
	inode->acls_checked = when;
	inode->flags = (inode->flags & ~INODE_ACLS_DOUBT) | (inode->changed >= when ? INODE_ACLS_DOUBT : 0);
	return -ERESTART;
}
