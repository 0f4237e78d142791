/* Lists folders on the share, and confirms the listings that are here. */
#include "cache/inode/anchor.h"
#include "cache/inode/policy.h"
#include "cache/remote/internal.h"
#include "cache/remote/query.h"
#include "cache/remote/refresh.h"

#include <dirent.h>
#include <string.h>

/* Where changes are absorbed, a folder is listed after this many misses for each LISTING_UNIT of its size. */
#define MISSES_PER_UNIT 2
#define LISTING_UNIT (32 * KIB)
#define LISTING_CHUNK 256
#define SAMPLED_NAMES 4
#define LARGEST_AWAITED (256 * KIB)
/* An answer that takes this long has not come from the cache of the share's client. */
#define ROUND_TRIP (200 * MICROSECOND)
/* About so much of a folder comes in one round trip. */
#define LISTING_PAGE (8 * KIB)

/* When the server itself last vouched for the folder's listing. Other answers come from the client's cache. */
int64_t last_asked(const struct inode *folder)
{
	return MAX(folder->listed, folder->confirmed);
}

/* The share's client trusts its cached attributes of a folder for the names that it knows, but not for others. */
int64_t listing_time_left(struct op *op, const struct inode *folder, bool is_known)
{
	int64_t ttl = op->cache->config->ttl;

	if (folder->flags & INODE_UNPUBLISHED)
		return ttl;
	if (folder->listed >= op->start)
		return ttl;
	if (!(folder->flags & INODE_COMPLETE) ||
	    (folder->flags & INODE_RACY ? folder->listed : last_asked(folder)) < watch_void_before(op, folder->ino))
		return -1;
	if (folder->flags & INODE_RACY)
		return time_left(op, folder->listed, ttl);
	return time_left(op, MAX(last_asked(folder), is_known ? folder->checked : 0), ttl);
}

bool is_worth_listing(struct op *op, const struct inode *folder)
{
	struct live *live = live_find(op->cache, folder->ino);
	enum mode mode = policy_of(op->cache, folder).mode;

	if (!live || mode == MODE_THROUGH || !op->cache->config->ttl ||
	    (mode == MODE_AUTO && !folder->busy && !op->caller.back_folder))
		return false;
	/* An import tries several names in each folder that it enters. */
	bool is_searched = mode == MODE_PACKAGE && !folder->listed && folder->size < LISTING_UNIT;

	if (!is_searched && ++live->misses <= MISSES_PER_UNIT * (folder->size / LISTING_UNIT + 1))
		return false;
	live->misses = 0;
	return true;
}

/* Whether another call is about to know all of a small folder, and this one may wait for that. */
bool is_being_listed(struct op *op, const struct inode *folder)
{
	return folder->size <= LARGEST_AWAITED && !ilock_has_any(op, ILOCK_MOVE) &&
	       ilock_is_theirs(op, folder->ino, ILOCK_LIST, ILOCK_WHOLE);
}

bool is_settled(const struct inode *folder)
{
	return (folder->flags & (INODE_COMPLETE | INODE_RACY)) == INODE_COMPLETE;
}

static int64_t confirm_action(struct op *op, const struct inode *folder, struct share_path *where, void *status)
{
	const struct cred *cred = op->caller.cred;
	auto_close int fd = SHARE(OPEN, cred, .fd = where->fd, .name = where->name, .flags = O_RDONLY | O_DIRECTORY);
	int r = fd < 0 ? fd : SHARE(STAT, cred, .fd = fd, .buffer = status);

	return r < 0 ? r : folder->ino == ROOT_INO || is_same_file(folder, status) ? 0 : -ESTALE;
}

/* Opening a folder makes the share's client ask the server. Returns -ERESTART if that has answered. */
int confirm_listing(struct op *op, uint64_t ino)
{
	int64_t when = cache_now(op->cache);
	struct statx status;

	ilock_take(op, ino, ILOCK_ROWS);
	ilock_take(op, ino, ILOCK_LIST);
	int r = on_share(op, ino, op->caller.cred, confirm_action, &status);

	ilock_release(op, ino, ILOCK_LIST);
	struct inode *folder = inode_get(op->cache, ino);
	if (r < 0 || !folder)
		return r;
	/* A later look at the client's cache must not outrank this answer. */
	folder->checked = MIN(folder->checked, when - 1);
	refresh_inode(op->cache, folder, &status, when);
	folder->confirmed = MAX(folder->confirmed, when);
	return -ERESTART;
}

static int listing_question(struct op *op, uint64_t ino, const char *unused)
{
	return fetch_listing(op, ino);
}

struct lister {
	struct op *op;
	uint64_t folder;
	int fd;
	int64_t when;
	bool has_lease;
	size_t count;
	struct {
		struct statx status;
		bool name_only;
		char name[NAME_MAX + 1];
	} entries[LISTING_CHUNK];
};

/* The caller holds the lock. */
static int take_entries(struct lister *lister)
{
	struct cache *cache = lister->op->cache;

	await_renames(lister->op, lister->folder);
	for (size_t i = 0; i < lister->count; i++) {
		const char *text = lister->entries[i].name;
		struct name_row name = name_get(cache, lister->folder, text);

		if (lister->entries[i].name_only && name.share_ino) {
			name.checked = MAX(name.checked, lister->when);
			name_put(cache, lister->folder, text, &name);
			continue;
		}
		refresh_name(cache, lister->folder, text, &lister->entries[i].status, lister->when);
		struct inode *inode = inode_get(cache, name_get(cache, lister->folder, text).share_ino);

		if (lister->entries[i].name_only && inode)
			inode->checked = 0;
	}
	lister->count = 0;
	return op_commit(lister->op);
}

static int visit_entry(void *context, const struct dirent64 *entry)
{
	struct lister *lister = context;
	__typeof__(&lister->entries[0]) slot = &lister->entries[lister->count];

	lister->has_lease |= strcmp(entry->d_name, LEASE_NAME) == 0;
	if (is_reserved_name(entry->d_name))
		return 0;
	/* Asking as the pages arrive keeps an NFS client on READDIRPLUS, which answers this from its cache. */
	int r = SHARE(IDENTIFY, lister->op->caller.cred, .fd = lister->fd, .name = entry->d_name,
	              .buffer = &slot->status);

	/* The folder can be read but not searched, or something is wrong with this one entry. */
	slot->name_only = r < 0 && r != -ENOENT && r != -ESTALE;
	if (slot->name_only)
		slot->status = (struct statx){.stx_ino = entry->d_ino,
		                              .stx_nlink = 1,
		                              .stx_mode = entry->d_type ? DTTOIF(entry->d_type) : S_IFREG};
	else if (r < 0)
		return 0;
	*(char *)mempcpy(slot->name, entry->d_name, strnlen(entry->d_name, NAME_MAX)) = '\0';
	if (++lister->count < LISTING_CHUNK)
		return 0;
	op_return(lister->op);
	r = take_entries(lister);
	op_step_out(lister->op);
	return r;
}

static int drop_unlisted(struct op *op, uint64_t folder, int64_t when)
{
	struct scan scan;
	unsigned count = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(NAME, .a = folder), false) {
		if (++count % LISTING_CHUNK == 0 && op_yield(op) < 0)
			return op->error;
		await_renames(op, count % LISTING_CHUNK ? 0 : folder);
		struct name_row name = name_get(op->cache, folder, scan.name);

		if (name.checked >= when || name.pending || name.flags & NAME_LOCAL)
			continue;
		if (name.share_ino)
			refresh_name(op->cache, folder, scan.name, NULL, when);
		else
			name_put(op->cache, folder, scan.name, &(struct name_row){0});
	}
	return 0;
}

/* A folder's mtime proves its listing unchanged only once the share's clock has moved past it. */
static void note_listed(struct cache *cache, struct inode *folder, const struct statx *status, int64_t when)
{
	struct version found = version_of(status);
	bool listed_before = folder->flags & INODE_COMPLETE && version_matches(&folder->seen, &found) &&
	                     folder->listed >= cache->born && when - folder->listed >= COARSEST_TICK;

	refresh_inode(cache, folder, status, when);
	bool settled = version_matches(&folder->seen, &found) &&
	               (listed_before || found.ctime.tv_sec < wall_now().tv_sec - LARGEST_SKEW);

	folder->flags = (folder->flags & ~INODE_RACY) | INODE_COMPLETE | (settled ? 0 : INODE_RACY);
}

static int ask_listing(struct op *op, uint64_t ino)
{
	SHARE_PATH(where);
	const struct cred *cred = op->caller.cred;
	auto_free struct lister *lister = xrealloc(NULL, sizeof(*lister));
	auto_close int fd = -1;
	struct statx status;

	int r = share_path_in(op, ino, ".", &where);

	lister->op = op;
	lister->folder = ino;
	ilock_take(op, ino, ILOCK_ROWS);
	lister->when = cache_now(op->cache);
	lister->count = lister->has_lease = 0;
	if (r >= 0) {
		ilock_take(op, ino, ILOCK_LIST);
		op_go_to_share(op);
		r = share_path_open(op, cred, &where);
		if (r >= 0)
			r = lister->fd = fd =
			        SHARE(OPEN, cred, .fd = where.fd, .name = where.name, .flags = O_RDONLY | O_DIRECTORY);
		if (r >= 0)
			r = SHARE(STAT, cred, .fd = fd, .buffer = &status);
		if (r >= 0) {
			share_forget_listing(fd, cred);
			r = share_list(fd, cred, visit_entry, lister);
		}
		closep(&(int){take_fd(&fd)});
		if ((r == -ESTALE || r == -ENOENT) && where.anchor)
			share_path_reopen(op, cred, &where);
		op_return(op);
		ilock_release(op, ino, ILOCK_LIST);
	}
	bool gone = r == -ENOENT || r == -ESTALE || r == -ENOTDIR || r == -ELOOP;

	if (r < 0 && !gone)
		return after_refusal(op, ino, r);
	/* Another folder may be at its path. */
	if (gone && where.anchor && where.anchor->is_stale)
		return -ERESTART;
	r = take_entries(lister);
	if (r >= 0)
		r = drop_unlisted(op, ino, lister->when);
	struct inode *folder = inode_get(op->cache, ino);

	if (r < 0 || !folder)
		return r < 0 ? r : -ESTALE;
	/* Another node may take a folder for a tree by a rule that this one lacks. */
	if (lister->has_lease && !(folder->mode & S_ISVTX) && !policy_in(op->cache, ino).tree)
		folder_set_markers(op->cache, folder, folder->markers | MARKER_LEASE);
	if (gone)
		doubt_folder(op->cache, ino);
	else if (folder->listed < lister->when)
		note_listed(op->cache, folder, &status, lister->when);
	folder->listed = MAX(folder->listed, lister->when);
	return -ERESTART;
}

static bool listing_is_fresh(struct op *op, const struct inode *folder)
{
	if (!folder->nlink || folder->flags & INODE_UNPUBLISHED)
		return true;
	return listing_time_left(op, folder, false) >= 0 && last_asked(folder) >= last_lock(op);
}

int fetch_listing(struct op *op, uint64_t ino)
{
	struct inode *folder = inode_get(op->cache, ino);

	if (!folder || listing_is_fresh(op, folder))
		return folder ? 0 : -ESTALE;
	if (folder->busy && folder->flags & INODE_COMPLETE && query_should_be_timed(op, folder))
		return query_send(op, listing_question, ino, "");
	if (is_being_listed(op, folder))
		return ilock_await(op, folder->ino, ILOCK_LIST);
	return is_settled(folder) && confirm_listing(op, ino) == -ERESTART ? -ERESTART : ask_listing(op, ino);
}

bool members_are_known(struct op *op, const struct inode *folder)
{
	int64_t lifetime = op->cache->config->package_ttl / 4 * 3;

	return !folder || !is_folder(folder) || !folder->nlink || folder->busy || folder->flags & INODE_UNPUBLISHED ||
	       folder->listed >= op->start ||
	       (folder->flags & INODE_COMPLETE && time_left(op, folder->listed, lifetime) >= 0 &&
	        folder->listed >= watch_void_before(op, folder->ino));
}

int list_or_await(struct op *op, const struct inode *folder)
{
	return is_being_listed(op, folder) ? ilock_await(op, folder->ino, ILOCK_LIST) : ask_listing(op, folder->ino);
}

int fetch_members(struct op *op, uint64_t ino)
{
	const struct inode *folder = inode_get(op->cache, ino);

	return members_are_known(op, folder) ? 0 : list_or_await(op, folder);
}

/* A folder that was published here counts as listed, though the links in it have the age of their sources. */
static bool has_aged_file(struct op *op, const struct inode *folder)
{
	struct scan scan;
	struct name_row name;
	unsigned looked = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(NAME, .a = folder->ino), false) {
		scan_copy(&scan, &name, sizeof(name));
		const struct inode *inode = name.pending ? NULL : inode_get(op->cache, name.local_ino);

		if (inode && !is_folder(inode) &&
		    inode->checked <
		            MAX(watch_void_before(op, folder->ino), op->start - op->cache->config->package_ttl))
			return true;
		if (++looked == SAMPLED_NAMES)
			break;
	}
	return false;
}

static int fetch_confirmation(struct op *op, uint64_t ino)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!folder || !folder->nlink || folder->flags & INODE_UNPUBLISHED || is_being_listed(op, folder) ||
	    listing_time_left(op, folder, false) > op->cache->config->ttl / 2)
		return 0;
	return is_settled(folder) ? confirm_listing(op, ino) : ask_listing(op, ino);
}

int fetch_for_walk(struct op *op, uint64_t ino, bool with_members)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!folder || !folder->nlink || folder->flags & INODE_UNPUBLISHED || is_being_listed(op, folder) ||
	    folder->size > LARGEST_AWAITED)
		return 0;
	bool lacks_members = is_tool_mode(policy_of(op->cache, folder).mode)
	                             ? !members_are_known(op, folder) || has_aged_file(op, folder)
	                             : with_members && time_left(op, folder->listed, op->cache->config->ttl / 2) < 0;

	return lacks_members ? ask_listing(op, ino) : fetch_confirmation(op, ino);
}

void note_stat_time(struct op *op, uint64_t folder, int64_t took)
{
	struct live *live = took < ROUND_TRIP ? NULL : live_find(op->cache, folder);

	if (live && op->start - live->slow_since > op->cache->config->ttl) {
		live->slow_since = op->start;
		live->slow_stats = 0;
	}
	if (live)
		live->slow_stats++;
}

int list_for_stats(struct op *op, const struct inode *folder)
{
	struct live *live = live_find(op->cache, folder->ino);

	if (!live || op->has_listed || !op->caller.pid || ilock_has_any(op, ILOCK_MOVE) ||
	    folder->size > LARGEST_AWAITED || folder->busy || op->start - live->slow_since > op->cache->config->ttl ||
	    live->slow_stats < 2 + folder->size / LISTING_PAGE)
		return 0;
	op->has_listed = true;
	if (is_being_listed(op, folder))
		return ilock_await(op, folder->ino, ILOCK_LIST);
	live->slow_stats = 0;
	op->cache->up->prefetch_members_wanted(op);
	ask_listing(op, folder->ino);
	return -ERESTART;
}
