#include "cache/fetch.h"

#include "cache/acl.h"
#include "cache/ahead/ahead.h"
#include "cache/burst.h"
#include "cache/errand.h"
#include "cache/file/handle.h"
#include "cache/observe.h"
#include "cache/policy.h"
#include "cache/queue/queue.h"
#include "cache/xattrs.h"

#include <dirent.h>
#include <string.h>

/* Where changes are absorbed, a folder is listed after this many misses for each LISTING_UNIT of its size. */
#define MISSES_PER_UNIT 2
#define LISTING_UNIT (32 * KIB)
/* A folder's mtime proves its listing unchanged only once the share's clock has moved past it. */
#define COARSEST_TICK SECOND
#define LARGEST_SKEW 10
/* An admin who sets a longer ttl wants misses to be cached too. */
#define LONGEST_STRICT_TTL SECOND
#define LISTING_CHUNK 256
#define LARGEST_AWAITED (256 * KIB)
#define PINNED_TTL (SECOND * 3600 * 24 * 3650)

static int64_t time_left(const struct op *op, int64_t stamp, int64_t ttl)
{
	return stamp < op->cache->born ? -1 : MIN(stamp + ttl - op->start, ttl);
}

/* When the server itself last vouched for the folder's listing. Other answers come from the client's cache. */
static int64_t last_asked(const struct inode *folder)
{
	return MAX(folder->listed, folder->confirmed);
}

/* The share's client trusts its cached attributes of a folder for the names that it knows, but not for others. */
static int64_t listing_time_left(const struct op *op, const struct inode *folder, bool is_known)
{
	int64_t ttl = op->cache->config->ttl;

	if (folder->flags & INODE_NEW)
		return ttl;
	if (folder->listed >= op->start)
		return ttl;
	if (!(folder->flags & INODE_COMPLETE))
		return -1;
	if (folder->flags & INODE_RACY)
		return time_left(op, folder->listed, ttl);
	return time_left(op, MAX(last_asked(folder), is_known ? folder->checked : 0), ttl);
}

int64_t name_time_left(struct op *op, const struct inode *folder, const struct name *name)
{
	int64_t ttl = op->cache->config->ttl;

	if (map_get(&op->cache->pinned, name->shown))
		return PINNED_TTL;
	if (name->pending || name->flags & NAME_LOCAL || folder->flags & INODE_NEW)
		return ttl;
	if (name->flags & NAME_DOUBT)
		return name->checked >= op->start || folder->listed >= op->start ? 0 : -1;
	return MAX(time_left(op, name->checked, ttl), listing_time_left(op, folder, name->held));
}

int64_t inode_time_left(struct op *op, const struct inode *inode)
{
	const struct config *config = op->cache->config;

	if (inode->flags & (INODE_NEW | INODE_OWN))
		return config->ttl;
	if (is_folder(inode))
		return time_left(op, inode->checked, config->ttl);
	if (is_written(op->cache, inode))
		return -1;
	return time_left(op, inode->checked,
	                 is_tool_mode(verdict_of(op->cache, inode).mode) ? config->package_ttl : config->ttl);
}

bool inode_is_fresh(struct op *op, const struct inode *inode)
{
	return inode->checked >= op->start || inode_time_left(op, inode) >= 0;
}

void await_renames(struct op *op, uint64_t folder)
{
	for (bool waits = folder; waits;) {
		struct op *other;

		waits = false;
		LIST_FOREACH (other, &op->cache->ops, link)
			waits |= other != op && (other->renaming[0] == folder || other->renaming[1] == folder);
		if (waits)
			op_wait(op, FOREVER);
	}
}

int64_t after_refusal(struct op *op, uint64_t ino, int64_t result)
{
	if (result != -EACCES && result != -EPERM)
		return result;
	for (struct inode *inode = inode_get(op->cache, ino); inode; inode = inode_get(op->cache, inode->parent))
		if (is_folder(inode) && inode->pending)
			return queue_settle(op, &(struct scope){.inos = {inode->ino}});
	return result;
}

void doubt_folder(struct cache *cache, uint64_t ino)
{
	char name[NAME_MAX + 1];
	uint64_t above;

	if (home_of(cache, ino, 0, &above, name))
		name_doubt(cache, above, name);
}

static int ask_name(struct op *op, uint64_t folder, const char *name)
{
	PLACE(place);
	struct statx status;
	int64_t when = cache_now(op->cache);
	int r = place_in(op, folder, name, &place);
	bool is_stale = false;

	if (r >= 0) {
		op->cache->counters.misses++;
		op_go_to_share(op);
		r = place_open(op, op->caller.cred, &place);
		if (r >= 0)
			r = SHARE(STAT, op->caller.cred, .fd = place.fd, .name = name, .buffer = &status);
		is_stale = r == -ESTALE;
		if (is_stale && (r = place_reopen(op, op->caller.cred, &place)) >= 0)
			r = SHARE(STAT, op->caller.cred, .fd = place.fd, .name = name, .buffer = &status);
		op_return(op);
		await_renames(op, folder);
	}
	if (r < 0 && r != -ENOENT && r != -ESTALE)
		return after_refusal(op, folder, r);
	if (place.fd < 0 || is_stale)
		doubt_folder(op->cache, folder);
	observe_name(op->cache, folder, name, r < 0 ? NULL : &status, when);
	return -ERESTART;
}

static bool is_worth_listing(struct op *op, const struct inode *folder)
{
	struct live *live = live_find(op->cache, folder->ino);
	enum mode mode = verdict_of(op->cache, folder).mode;

	if (!live || mode == MODE_THROUGH || !op->cache->config->ttl ||
	    (mode == MODE_AUTO && !folder->busy && !burst_of(op)))
		return false;
	if (++live->misses <= MISSES_PER_UNIT * (folder->size / LISTING_UNIT + 1))
		return false;
	live->misses = 0;
	return true;
}

/* Whether another call is about to know all of a small folder. */
static bool is_being_listed(struct op *op, const struct inode *folder)
{
	const struct op *other;

	if (folder->size > LARGEST_AWAITED || op->moving.count)
		return false;
	LIST_FOREACH (other, &op->cache->ops, link)
		if (other != op && other->is_listing && other->listing == folder->ino)
			return true;
	return false;
}

static bool is_settled(const struct inode *folder)
{
	return (folder->flags & (INODE_COMPLETE | INODE_RACY)) == INODE_COMPLETE;
}

static int64_t confirm_action(struct op *op, const struct inode *folder, struct place *place, void *status)
{
	const struct cred *cred = op->caller.cred;
	auto_close int fd = SHARE(OPEN, cred, .fd = place->fd, .name = place->name, .flags = O_RDONLY | O_DIRECTORY);
	int r = fd < 0 ? fd : SHARE(STAT, cred, .fd = fd, .buffer = status);

	return r < 0 ? r : folder->ino == ROOT_INO || is_same_file(folder, status) ? 0 : -ESTALE;
}

/* Opening a folder makes the share's client ask the server. Returns -ERESTART if that has answered. */
static int confirm_listing(struct op *op, uint64_t ino)
{
	int64_t when = cache_now(op->cache);
	struct statx status;

	if (op->caller.pid)
		ahead_confirmed(op, ino);
	op->listing = ino;
	op->is_listing = true;
	int r = on_share(op, ino, op->caller.cred, confirm_action, &status);

	op->is_listing = false;
	cache_wake(op->cache);
	struct inode *folder = inode_get(op->cache, ino);
	if (r < 0 || !folder)
		return r;
	/* A later look at the client's cache must not outrank this answer. */
	folder->checked = MIN(folder->checked, when - 1);
	observe_inode(op->cache, folder, &status, when);
	folder->confirmed = MAX(folder->confirmed, when);
	return -ERESTART;
}

int fetch_missing(struct op *op, uint64_t ino, const char *text)
{
	const struct inode *folder = inode_get(op->cache, ino);
	struct name name = name_get(op->cache, ino, text);

	if (name.shown || name.pending || name.flags & NAME_LOCAL || !folder->nlink ||
	    MAX(name.checked, folder->listed) >= op->start || burst_of(op) ||
	    op->cache->config->ttl > LONGEST_STRICT_TTL)
		return 0;
	if (folder->busy && (name.checked || folder->flags & INODE_COMPLETE) && errand_is_wise(op, folder))
		return errand_send(op, fetch_missing, ino, text);
	return ask_name(op, ino, text);
}

int fetch_name(struct op *op, uint64_t ino, const char *text)
{
	struct inode *folder = inode_get(op->cache, ino);
	if (!folder)
		return -ESTALE;
	struct name name = name_get(op->cache, ino, text);

	if (!folder->nlink || name_time_left(op, folder, &name) >= 0)
		return 0;
	if (errand_is_wise(op, inode_get(op->cache, name.shown)) ||
	    (folder->busy && !(name.flags & NAME_DOUBT) && (name.checked || folder->flags & INODE_COMPLETE) &&
	     errand_is_wise(op, folder)))
		return errand_send(op, fetch_name, ino, text);
	if (is_being_listed(op, folder))
		return op_wait(op, FOREVER);
	/* One look at the folder confirms all of its names. */
	if (is_settled(folder) && (name.held ? !inode_is_fresh(op, folder) : last_asked(folder) < op->start)) {
		int r = name.held ? fetch_inode(op, ino) : confirm_listing(op, ino);

		return r == -ERESTART ? r : ask_name(op, ino, text);
	}
	if (!op->blocked && is_worth_listing(op, folder) && fetch_listing(op, ino) == -ERESTART)
		return -ERESTART;
	return ask_name(op, ino, text);
}

int confirm_place(const struct cred *cred, const struct inode *inode, const struct place *place, struct statx *status)
{
	int r = SHARE(STAT, cred, .fd = place->fd, .name = place->name, .buffer = status);

	return r < 0 ? r : inode->ino == ROOT_INO || is_same_file(inode, status) ? 0 : -ESTALE;
}

/* With the lock let go: what the server has under the place's name now. */
static int look_again(struct op *op, const struct cred *cred, struct place *place, struct statx *status)
{
	if (place_reopen(op, cred, place) < 0)
		return -ENOENT;
	return SHARE(STAT, cred, .fd = place->fd, .name = place->name, .flags = AT_STATX_FORCE_SYNC, .buffer = status);
}

int64_t on_share(struct op *op, uint64_t ino, const struct cred *cred, share_action *action, void *context)
{
	struct inode *inode;

	for (unsigned which = 0; (inode = inode_get(op->cache, ino)); which++) {
		PLACE(place);
		struct inode copy = *inode;
		struct statx status;
		int64_t when = cache_now(op->cache);
		int64_t r = place_of(op, ino, which, &place);

		if (r == -ENOENT && which + 1 < inode->homes)
			continue;
		if (r == -ENOENT)
			break;
		if (r < 0)
			return r;
		op_go_to_share(op);
		r = place_open(op, cred, &place);
		if (r >= 0)
			r = action(op, &copy, &place, context);
		int found = r == -ENOENT || r == -ESTALE ? look_again(op, cred, &place, &status) : 0;

		op_return(op);
		if (r == -EACCES && which + 1 < copy.homes)
			continue;
		if ((r != -ENOENT && r != -ESTALE) || !place.folder)
			return after_refusal(op, is_folder(&copy) ? ino : place.folder, r);
		await_renames(op, place.folder);
		if (found >= 0 || found == -ENOENT)
			observe_name(op->cache, place.folder, place.name, found < 0 ? NULL : &status, when);
		inode = inode_get(op->cache, ino);
		if (inode && (inode->homes != copy.homes || inode->changed != copy.changed))
			return -ERESTART;
	}
	/* Between two steps of a batch, a file can be on the share under a hidden name alone. */
	if (inode && inode->pending && inode->nlink && !inode->homes)
		return queue_settle(op, &(struct scope){.inos = {ino}});
	return -ESTALE;
}

static int64_t stat_action(struct op *op, const struct inode *inode, struct place *place, void *status)
{
	return confirm_place(op->caller.cred, inode, place, status);
}

static int inode_question(struct op *op, uint64_t ino, const char *unused)
{
	return fetch_inode(op, ino);
}

static int acls_question(struct op *op, uint64_t ino, const char *unused)
{
	return fetch_acls(op, ino);
}

static int listing_question(struct op *op, uint64_t ino, const char *unused)
{
	return fetch_listing(op, ino);
}

int fetch_inode(struct op *op, uint64_t ino)
{
	struct inode *inode = inode_get(op->cache, ino);
	struct statx status;

	if (!inode)
		return -ESTALE;
	if (inode_is_fresh(op, inode))
		return 0;
	if (errand_is_wise(op, inode) && !is_written(op->cache, inode))
		return errand_send(op, inode_question, ino, "");
	const struct inode *folder = is_folder(inode) || !inode->checked || !inode->names || op->has_listed
	                                     ? NULL
	                                     : inode_get(op->cache, inode->parent);

	/* Files that have aged are confirmed a folder at a time. */
	if (folder && is_tool_mode(verdict_of(op->cache, inode).mode) && !members_are_known(op, folder) &&
	    (is_being_listed(op, folder) || is_worth_listing(op, folder))) {
		op->has_listed = true;
		fetch_members(op, folder->ino);
		return -ERESTART;
	}
	int64_t when = cache_now(op->cache);
	struct handle *handle = handle_on_share(op->cache, ino);
	int r;

	if (handle)
		r = handle_call(op, handle, &(struct share_call){.op = SHARE_STAT, .buffer = &status});
	else if (!inode->nlink || (!inode->names && inode->flags & INODE_CACHED && is_open(op->cache, ino)))
		return 0;
	else
		r = on_share(op, ino, op->caller.cred, stat_action, &status);
	/* The caller may have it open, in a folder that it cannot enter. */
	if (r == -EACCES && !handle && (handle = any_handle(op->cache, ino)))
		return handle->fd < 0 ? handle_connect(op, handle) : -ERESTART;
	inode = inode_get(op->cache, ino);
	if (!inode || r == -ERESTART)
		return inode ? r : -ESTALE;
	if (r >= 0)
		observe_inode(op->cache, inode, &status, when);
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

static const char *const acl_names[] = {ACCESS_ACL, DEFAULT_ACL};

static int64_t acls_action(struct op *op, const struct inode *inode, struct place *place, void *context)
{
	struct acls *acls = context;

	acls->sizes[1] = -ENODATA;
	for (int i = 0; i <= is_folder(inode); i++) {
		acls->sizes[i] =
		        SHARE(GETXATTR, op->caller.cred, .fd = place->fd, .name = place->name, .name2 = acl_names[i],
		              .buffer = acls->values[i], .size = sizeof(acls->values[i]));
		if (acls->sizes[i] < 0 && acls->sizes[i] != -ENODATA && acls->sizes[i] != -EOPNOTSUPP)
			return acls->sizes[i];
	}
	return 0;
}

static bool acls_are_fresh(struct op *op, const struct inode *inode)
{
	const struct config *config = op->cache->config;

	if (!op->cache->share_has_acls || inode->flags & INODE_NEW || !inode->nlink || inode->acls_checked >= op->start)
		return true;
	if (!inode->acls_checked || !(inode->flags & INODE_ACLS_DOUBT))
		return inode->acls_checked;
	return time_left(op, inode->acls_checked,
	                 is_tool_mode(verdict_of(op->cache, inode).mode) ? config->package_ttl : config->ttl) >= 0;
}

int fetch_acls(struct op *op, uint64_t ino)
{
	struct inode *inode = inode_get(op->cache, ino);

	if (!inode || acls_are_fresh(op, inode))
		return inode ? 0 : -ESTALE;
	if (errand_is_wise(op, inode) && inode->acls_checked)
		return errand_send(op, acls_question, ino, "");
	auto_free struct acls *acls = xrealloc(NULL, sizeof(*acls));
	int64_t when = cache_now(op->cache);
	int r = on_share(op, ino, op->caller.cred, acls_action, acls);

	inode = inode_get(op->cache, ino);
	/* What is no longer on the share keeps the rights that it had. */
	if (!inode || (r < 0 && r != -ESTALE))
		return inode ? r : -ESTALE;
	for (size_t i = 0; i < ARRAY_SIZE(acl_names) && r >= 0; i++)
		xattr_put(op->cache, inode, acl_names[i], acls->sizes[i] > 0 ? acls->values[i] : NULL, acls->sizes[i]);
	inode->acls_checked = when;
	inode->flags = (inode->flags & ~INODE_ACLS_DOUBT) | (inode->changed >= when ? INODE_ACLS_DOUBT : 0);
	return -ERESTART;
}

struct lister {
	struct op *op;
	uint64_t folder;
	int fd;
	int64_t when;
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
		struct name name = name_get(cache, lister->folder, text);

		if (lister->entries[i].name_only && name.held) {
			name.checked = MAX(name.checked, lister->when);
			name_put(cache, lister->folder, text, &name);
			continue;
		}
		observe_name(cache, lister->folder, text, &lister->entries[i].status, lister->when);
		struct inode *inode = inode_get(cache, name_get(cache, lister->folder, text).held);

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

	if (is_hidden_name(entry->d_name))
		return 0;
	/* Asking as the pages arrive keeps an NFS client on READDIRPLUS, which answers this from its cache. */
	int r = SHARE(STAT, lister->op->caller.cred, .fd = lister->fd, .name = entry->d_name, .buffer = &slot->status);

	slot->name_only = r == -EACCES; /* the folder can be read but not searched */
	if (slot->name_only)
		slot->status = (struct statx){.stx_ino = entry->d_ino,
		                              .stx_mode = entry->d_type ? DTTOIF(entry->d_type) : S_IFREG};
	else if (r < 0)
		return r == -ENOENT || r == -ESTALE ? 0 : r;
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
	struct name name;
	unsigned count = 0;

	SCAN_FOREACH (scan, op->cache->index, KEY(NAME, .a = folder), false) {
		scan_copy(&scan, &name, sizeof(name));
		if (name.checked >= when || name.pending || name.flags & NAME_LOCAL)
			continue;
		if (name.held)
			observe_name(op->cache, folder, scan.name, NULL, when);
		else
			name_put(op->cache, folder, scan.name, &(struct name){0});
		if (++count % LISTING_CHUNK == 0 && op_commit(op) < 0)
			return op->error;
	}
	return 0;
}

static void note_listed(struct cache *cache, struct inode *folder, const struct statx *status, int64_t when)
{
	struct version found = version_of(status);
	bool listed_before = folder->flags & INODE_COMPLETE && version_matches(&folder->seen, &found) &&
	                     folder->listed >= cache->born && when - folder->listed >= COARSEST_TICK;

	observe_inode(cache, folder, status, when);
	bool settled = version_matches(&folder->seen, &found) &&
	               (listed_before || found.ctime.tv_sec < wall_now().tv_sec - LARGEST_SKEW);

	folder->flags = (folder->flags & ~INODE_RACY) | INODE_COMPLETE | (settled ? 0 : INODE_RACY);
}

static int ask_listing(struct op *op, uint64_t ino)
{
	PLACE(place);
	const struct cred *cred = op->caller.cred;
	auto_free struct lister *lister = xrealloc(NULL, sizeof(*lister));
	auto_close int fd = -1;
	struct statx status;
	if (op->caller.pid && inode_get(op->cache, ino)->flags & INODE_COMPLETE)
		ahead_confirmed(op, ino);
	int r = place_of(op, ino, 0, &place);

	lister->op = op;
	lister->folder = op->listing = ino;
	lister->when = cache_now(op->cache);
	lister->count = 0;
	if (r >= 0) {
		op->is_listing = true;
		op_go_to_share(op);
		r = place_open(op, cred, &place);
		if (r >= 0)
			r = lister->fd = fd =
			        SHARE(OPEN, cred, .fd = place.fd, .name = place.name, .flags = O_RDONLY | O_DIRECTORY);
		if (r >= 0)
			r = SHARE(STAT, cred, .fd = fd, .buffer = &status);
		if (r >= 0) {
			share_forget_listing(fd, cred);
			r = share_list(fd, cred, visit_entry, lister);
		}
		close_at_exit(&(int){take_fd(&fd)});
		op_return(op);
		op->is_listing = false;
		cache_wake(op->cache);
	}
	bool gone = r == -ENOENT || r == -ESTALE || r == -ENOTDIR || r == -ELOOP;

	if (r < 0 && !gone)
		return after_refusal(op, ino, r);
	r = take_entries(lister);
	if (r >= 0)
		r = drop_unlisted(op, ino, lister->when);
	struct inode *folder = inode_get(op->cache, ino);

	if (r < 0 || !folder)
		return r < 0 ? r : -ESTALE;
	if (gone)
		doubt_folder(op->cache, ino);
	else if (folder->listed < lister->when)
		note_listed(op->cache, folder, &status, lister->when);
	folder->listed = MAX(folder->listed, lister->when);
	return -ERESTART;
}

static bool listing_is_fresh(struct op *op, const struct inode *folder)
{
	if (!folder->nlink || folder->flags & INODE_NEW)
		return true;
	/* The holder of a lock sees what the last holder made. */
	return listing_time_left(op, folder, false) >= 0 &&
	       last_asked(folder) >= MIN(op->cache->last_locked, op->start);
}

int fetch_listing(struct op *op, uint64_t ino)
{
	struct inode *folder = inode_get(op->cache, ino);

	if (!folder || listing_is_fresh(op, folder))
		return folder ? 0 : -ESTALE;
	if (folder->busy && folder->flags & INODE_COMPLETE && errand_is_wise(op, folder))
		return errand_send(op, listing_question, ino, "");
	if (is_being_listed(op, folder))
		return op_wait(op, FOREVER);
	return is_settled(folder) && confirm_listing(op, ino) == -ERESTART ? -ERESTART : ask_listing(op, ino);
}

bool members_are_known(const struct op *op, const struct inode *folder)
{
	int64_t lifetime = op->cache->config->package_ttl / 4 * 3;

	return !folder || !is_folder(folder) || !folder->nlink || folder->busy || folder->flags & INODE_NEW ||
	       folder->listed >= op->start ||
	       (folder->flags & INODE_COMPLETE && time_left(op, folder->listed, lifetime) >= 0);
}

int fetch_members(struct op *op, uint64_t ino)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (members_are_known(op, folder))
		return 0;
	return is_being_listed(op, folder) ? op_wait(op, FOREVER) : ask_listing(op, ino);
}

int fetch_confirmation(struct op *op, uint64_t ino)
{
	const struct inode *folder = inode_get(op->cache, ino);

	if (!folder || !folder->nlink || folder->flags & INODE_NEW || is_being_listed(op, folder) ||
	    listing_time_left(op, folder, false) > op->cache->config->ttl / 2)
		return 0;
	return is_settled(folder) ? confirm_listing(op, ino) : ask_listing(op, ino);
}
