#include <fcntl.h>
#include <string.h>

#include "cache/config/builtin.h"
#include "cache/config/config.h"
#include "cache/inode/policy.h"
#include "cache/inode/status.h"
#include "cache/inode/work.h"
#include "cache/remote/fetch.h"
#include "cache/remote/internal.h"
#include "cache/remote/refresh.h"
#include "cache/remote/watch_internal.h"

/* A caller that finds a change waits until the kernel's answers from before have expired, so those are short. */
#define KERNEL_TTL (250 * MILLISECOND)
#define KERNEL_TICK (15 * MILLISECOND)
/* A plain node's pip goes on writing for a while after it last changes site-packages. */
#define SETTLING (10 * SECOND)
#define FORGET_AFTER (600 * SECOND)
/* For a streak the kernel keeps the tree's entrance this long, if the last check is no older than the second figure. */
#define PASSAGE_TTL (20 * MILLISECOND)
#define PASSAGE_CHECK (100 * MILLISECOND)

struct check {
	const struct watch *watch;
	bool is_tree;
	struct share_path packages;

	struct version versions[2];
	bool has_markers;
	unsigned markers;
	struct mark mark;
	int top;
};

static struct watch *watch_find(struct cache *cache, uint64_t top)
{
	return (struct watch *)map_get(&cache->remote->watches, top);
}

static struct watch *watch_get(struct cache *cache, uint64_t top)
{
	struct watch *watch = watch_find(cache, top);

	if (!watch) {
		watch = xcalloc(1, sizeof(*watch));
		watch->top = top;
		map_set(&cache->remote->watches, top, (uintptr_t)watch);
	}
	watch->used = cache_now(cache);
	return watch;
}

static bool same_version(const struct version *a, const struct version *b)
{
	return a->id == b->id && same_time(a->mtime, b->mtime) && same_time(a->ctime, b->ctime);
}

/* Opening a folder makes the share's client ask the server, and forget its misses there if the folder has changed. */
static int open_afresh(const struct cred *cred, const struct share_path *where, struct statx *status)
{
	auto_close int fd = SHARE(OPEN, cred, .fd = where->fd, .name = where->name, .flags = O_RDONLY | O_DIRECTORY);
	int flags = fd == -EACCES ? AT_STATX_FORCE_SYNC : 0;

	if (flags)
		fd = share_open_folder(where->fd, cred, where->name);
	int r = fd < 0 ? fd : SHARE(STAT, cred, .fd = fd, .flags = flags, .buffer = status);

	return r == -ENOTDIR || r == -ELOOP ? -ESTALE : r < 0 ? r : take_fd(&fd);
}

static int read_markers(const struct cred *cred, struct check *check)
{
	static const char *const names[] = {"pyvenv.cfg", "conda-meta"};
	struct statx status;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		int r = SHARE(STAT, cred, .fd = check->top, .name = names[i], .buffer = &status);

		if (r < 0 && r != -ENOENT)
			return r;
		check->markers |= r < 0 ? 0 : builtin_marker(names[i], S_ISDIR(status.stx_mode));
	}
	check->has_markers = true;
	return 0;
}

/* With the lock let go. A folder that is gone has a version of zeros. */
static void read_packages(struct op *op, const struct cred *cred, struct check *check)
{
	struct statx status;
	auto_close int fd = is_found(&check->packages) && share_path_open(op, cred, &check->packages) >= 0
	                            ? open_afresh(cred, &check->packages, &status)
	                            : -ENOENT;

	check->versions[1] = fd < 0 ? (struct version){0} : version_of(&status);
	share_path_clear(&check->packages);
}

static int64_t check_action(struct op *op, const struct inode *top, struct share_path *where, void *context)
{
	const struct cred *cred = op->caller.cred;
	struct check *check = context;
	struct statx status;

	closep(&check->top);
	int r = check->top = open_afresh(cred, where, &status);

	if (r < 0 || (top->ino != ROOT_INO && !is_same_file(top, &status)))
		return r < 0 ? r : -ESTALE;
	check->versions[0] = version_of(&status);
	bool has_moved = !same_version(&check->versions[0], &check->watch->versions[0]) || !status.stx_ctime.tv_nsec;

	has_moved |= !!(top->markers & MARKER_LEASE);
	r = has_moved && (!check->is_tree || top->markers & TREE_MARKERS) ? read_markers(cred, check) : 0;
	/* In a folder where everyone may make names, a lease that no rule expects could be anyone's trick. */
	if (r >= 0 && (check->is_tree || check->markers || (has_moved && !(status.stx_mode & S_ISVTX))))
		r = mark_read(check->top, cred, &check->mark);
	read_packages(op, cred, check);
	return r == -ENOENT ? 0 : r;
}

/* Whether a plain node may have made this version just now. Releasing a lease changes the top folder last. */
static bool may_be_installing(const struct watch *watch, const struct check *check)
{
	const struct version *packages = &check->versions[watch->packages != watch->top];

	if (!watch->packages || watch->is_suspect || packages->ctime.tv_sec < wall_now().tv_sec - 2 * SETTLING / SECOND)
		return false;
	return watch->packages == watch->top ? watch->began : is_later(packages->ctime, check->versions[0].ctime);
}

/* On a share that keeps whole seconds, a version proves nothing until it has been seen for that long. */
static bool is_racy(const struct watch *watch)
{
	const struct timespec *ctime = &watch->versions[0].ctime;

	return !ctime->tv_nsec && watch->began < watch->first_seen + COARSEST_TICK &&
	       ctime->tv_sec >= wall_now().tv_sec - SETTLING / SECOND;
}

static void note_changed(struct cache *cache, struct watch *watch)
{
	watch->changed = cache_now(cache);
	watch->stale_until = watch->cached_until;
	watch->is_suspect = false;
	watch->no_passage_before = watch->passage_until ? watch->changed + SECOND : 0;
	cache_invalidate(cache, watch->top);
}

/* `is_new`: site-packages is being looked at for the first time. */
static void take_versions(struct op *op, struct watch *watch, const struct check *check, bool is_new)
{
	int64_t now = cache_now(op->cache);
	bool has_moved = !same_version(&watch->versions[0], &check->versions[0]) ||
	                 (!is_new && !same_version(&watch->versions[1], &check->versions[1]));

	if ((has_moved || is_new) && may_be_installing(watch, check))
		watch->unsettled_until = now + SETTLING;
	if (has_moved || watch->is_suspect || is_racy(watch) ||
	    (watch->began < watch->unsettled_until && op->caller.first_seen + op->cache->clock_offset > watch->began))
		note_changed(op->cache, watch);
	if (has_moved)
		watch->first_seen = now;
	memcpy(watch->versions, check->versions, sizeof(watch->versions));
	if (watch->packages != watch->top && !check->versions[1].id)
		watch->packages = 0;
}

bool watch_hear(struct cache *cache, struct watch *watch, const struct mark *mark, int64_t began)
{
	if (!same_beat(mark, &watch->mark)) {
		watch->heard = cache_now(cache);
		watch->failure = 0;
	}
	watch->has_warned &= mark->origin == watch->mark.origin;
	watch->mark = *mark;
	return mark->origin && began - watch->heard >= cache->config->lease_timeout;
}

static bool is_stuck(const struct watch *watch)
{
	return watch->mark.origin && (watch->mark.error || watch->failure);
}

static char *describe_stuck(const struct watch *watch)
{
	if (watch->failure)
		return xprintf(
		        "%s has gone silent with its lease, and this node cannot finish its install: %s. Readers get "
		        "what is published; as root on any node, run: soakfs recover",
		        watch->mark.host, strerror(watch->failure));
	return xprintf(
	        "%s has its lease and cannot publish: %s. Readers get what is published; see `soakfs status` there",
	        watch->mark.host, strerror(watch->mark.error));
}

static void warn_once(struct cache *cache, struct watch *watch)
{
	auto_free char *path = inode_path(cache, watch->top, NULL);
	auto_free char *cause = describe_stuck(watch);

	if (!watch->has_warned)
		log_line("%s/%s is out of date: %s", cache->path, path, cause);
	watch->has_warned = true;
}

static int take_check(struct op *op, struct watch *watch, struct check *check, int64_t began, bool is_new)
{
	struct cache *cache = op->cache;
	struct inode *top = inode_get(cache, watch->top);
	bool is_silent = watch_hear(cache, watch, &check->mark, began);

	if (!top)
		return -ESTALE;
	/* A tree stays one for as long as it has a lease. */
	if (check->mark.origin)
		folder_set_markers(cache, top, top->markers | check->markers | MARKER_LEASE);
	else
		folder_set_markers(cache, top,
		                   (top->markers & ~(check->has_markers ? TREE_MARKERS : MARKER_LEASE)) |
		                           check->markers);
	watch->uid = op->caller.cred->uid;
	if (check->mark.origin && watch->cleared < op->asked && (is_silent || !is_stuck(watch))) {
		int r = waiter_start(cache, watch, op->caller.cred, take_fd(&check->top), began);

		ilock_take(op, watch->top, ILOCK_AWAIT);
		return r < 0 ? r : -ERESTART;
	}
	if (is_stuck(watch))
		warn_once(cache, watch);
	take_versions(op, watch, check, is_new);
	watch->began = check->mark.origin && !is_stuck(watch) ? watch->cleared : began;
	watch->ended = cache_now(cache);
	return -ERESTART;
}

static int find_packages(struct op *op, uint64_t top, uint64_t packages, struct check *check)
{
	int r = packages && packages != top ? share_path_of(op, packages, 0, &check->packages) : -ENOENT;

	if (r < 0)
		share_path_clear(&check->packages);
	return r == -ENOENT ? 0 : r;
}

static int run_check(struct op *op, struct watch *watch, struct policy tree)
{
	struct cache *cache = op->cache;
	struct check check = {.watch = watch, .is_tree = tree.tree, .packages = {.fd = -1}, .top = -1};
	uint64_t packages = watch->packages ? watch->packages : tree.packages;
	int64_t began = cache_now(cache);

	bool had_name = inode_get(cache, watch->top)->names;

	watch->is_busy = true;
	int r = find_packages(op, watch->top, packages, &check);

	if (r >= 0)
		r = on_share(op, watch->top, op->caller.cred, check_action, &check);
	watch->is_busy = false;
	cache_wake(cache);
	const struct inode *top = inode_get(cache, watch->top);

	/* The path that the caller came by leads to another tree now. The kernel walks it again. */
	if (r == -ERESTART && had_name && top && !top->names && check.is_tree)
		r = -ESTALE;
	if (r >= 0) {
		bool is_new = packages != watch->packages;

		watch->packages = packages;
		r = take_check(op, watch, &check, began, is_new);
		op->unchecked = is_new && !watch->packages && !watch->is_busy ? watch->top : op->unchecked;
	} else if (r == -EACCES || (r == -ESTALE && (!check.is_tree || (top && top->busy)))) {
		/* The call itself gets the share's answer, or that of the queued work beneath. */
		op->unchecked = watch->top;
		r = -ERESTART;
	}
	share_path_clear(&check.packages);
	closep(&check.top);
	return r;
}

/* Makes sure that the folder has been checked since `since`, and within `ttl`. */
static int check_since(struct op *op, uint64_t ino, struct policy tree, int64_t since)
{
	struct cache *cache = op->cache;
	const struct inode *top = inode_get(cache, ino);

	if (!top || top->flags & INODE_UNPUBLISHED || !top->nlink || !op->caller.cred || op->unchecked == ino)
		return 0;
	struct watch *watch = watch_get(cache, ino);
	/*
	 * While an installer goes on, a running process gets as long to read as it has waited, or it would hardly
	 * advance.
	 */
	int64_t lifetime = MAX(cache->config->ttl, watch->mark.origin && !is_stuck(watch) ? watch->waited : 0);
	bool is_due = !watch->began || watch->began < since || op->asked - watch->ended > lifetime ||
	              (tree.packages && !watch->packages);
	int64_t now = cache_now(cache);

	/* No other soakfs node changes a tree whose lease is here. */
	if (is_due && !cache->up->lease_is_here(cache, ino)) {
		if (!watch->is_busy)
			return run_check(op, watch, tree);
		ilock_take(op, ino, ILOCK_AWAIT);
		return op_wait_killably(op, FOREVER);
	}
	ilock_release_all(op, ILOCK_AWAIT);
	if (now < watch->stale_until)
		return op_wait_killably(op, watch->stale_until - now);
	if (op->start >= watch->changed)
		return 0;
	op->start = now;
	return -ERESTART;
}

/* A new process sees all that was done before it, and the holder of any lock what the last holder did. */
static int64_t first_needed(const struct op *op)
{
	int64_t started = op->caller.pid ? op->caller.first_seen + op->cache->clock_offset : 0;

	return MIN(MAX(started, op->cache->last_locked), op->asked);
}

int watch_check(struct op *op, struct policy tree)
{
	return check_since(op, tree.tree, tree, first_needed(op));
}

int watch_check_now(struct op *op, struct policy tree)
{
	return check_since(op, tree.tree, tree, op->asked);
}

int watch_await_free(struct op *op, struct policy tree)
{
	op->wants_lease = true;
	int r = watch_check_now(op, tree);
	const struct watch *watch = watch_find(op->cache, tree.tree);

	if (r < 0 || !watch || !watch->mark.origin || op->unchecked == tree.tree ||
	    op->cache->up->lease_is_here(op->cache, tree.tree))
		return r;
	if (is_stuck(watch))
		return 1;
	op->asked = cache_now(op->cache);
	return -ERESTART;
}

int watch_lookup(struct op *op, uint64_t ino, const char *name)
{
	struct policy policy = policy_in(op->cache, ino);

	if (policy.tree && policy.zone != ZONE_PREFIX_TOP)
		return watch_check(op, policy);
	if (!builtin_is_prefix_part(name) || (policy.zone != ZONE_NONE && !policy.tree))
		return 0;
	if (policy.tree)
		return watch_check(op, policy);
	const struct inode *folder = inode_get(op->cache, ino);

	/* What is above queued work is served while the share hangs. */
	if (ino == ROOT_INO || !folder || folder->busy)
		return 0;
	/* A venv gets its marker just after its first subfolders. */
	bool is_young = folder->seen.ctime.tv_sec >= wall_now().tv_sec - SETTLING / SECOND;

	return check_since(op, ino, policy, is_young ? first_needed(op) : 0);
}

int64_t watch_void_before(struct op *op, uint64_t folder)
{
	uint64_t top = op->cache->remote->watches.count ? policy_in(op->cache, folder).tree : 0;
	const struct watch *watch = top ? watch_find(op->cache, top) : NULL;

	return watch ? MIN(watch->changed, op->start) : 0;
}

static void check_ahead(struct op *op, const struct work *work)
{
	while (!op->cache->stopping && !op->error && watch_check_now(op, policy_in(op->cache, work->a)) == -ERESTART)
		continue;
	watch_get(op->cache, work->a)->is_check_queued = false;
}

/*
 * Whether the kernel may keep the entrance for a moment, which spares an import a request for each path. The tree is
 * checked again and again meanwhile, since a new process is then noticed only at its first open or miss. For a slow
 * import those checks would cost more than they save.
 */
static bool may_open_passage(struct op *op, struct watch *watch, int64_t now)
{
	struct cache *cache = op->cache;

	if (!op->is_in_fast_streak || watch->mark.origin || now < MAX(watch->unsettled_until, watch->no_passage_before))
		return false;
	if (cache->up->lease_is_here(cache, watch->top))
		return false;
	if (now - watch->began > PASSAGE_CHECK / 2 && !watch->is_check_queued) {
		watch->is_check_queued = true;
		work_add_first(cache, (struct work){.run = check_ahead, .cred = op->caller.cred, .a = watch->top});
	}
	return now - watch->began <= PASSAGE_CHECK && watch->began >= cache->last_locked;
}

int watch_check_open(struct op *op, struct policy tree)
{
	int r = watch_check(op, tree);
	const struct watch *watch = r < 0 || !tree.tree ? NULL : watch_find(op->cache, tree.tree);

	return watch && op->asked < MIN(watch->passage_until, watch->stale_until) ? -ESTALE : r;
}

bool watch_allows_miss(struct op *op, uint64_t folder)
{
	uint64_t top = policy_in(op->cache, folder).tree;

	return !top || op->cache->up->lease_is_in_use(op->cache, top);
}

int64_t watch_limit(struct op *op, uint64_t folder, const char *name, int64_t valid)
{
	struct cache *cache = op->cache;
	struct policy policy = policy_in(cache, folder);
	bool is_entrance = name && policy.is_top;

	if (!policy.tree || (policy.zone == ZONE_PREFIX_TOP && name && !builtin_is_prefix_part(name)))
		return valid;
	struct watch *watch = watch_get(cache, policy.tree);
	const struct inode *top = inode_get(cache, policy.tree);
	int64_t now = cache_now(cache);

	if (op->start < watch->changed)
		return 0;
	/* Each walk into the tree comes by here, so that a new process is noticed. An installer's lease makes that
	 * needless. */
	if (is_entrance && !cache->up->lease_is_in_use(cache, policy.tree)) {
		if (!may_open_passage(op, watch, now))
			return 0;
		valid = MIN(valid, PASSAGE_TTL);
		watch->passage_until = now + valid + KERNEL_TICK;
	}
	/* A hard link has led into the tree, whose first check would have to wait for this answer to expire. */
	if (!watch->began && top && !(top->flags & INODE_UNPUBLISHED) && !cache->up->lease_is_here(cache, policy.tree))
		return 0;
	valid = MIN(valid, is_entrance ? SHORTEST_LEASE : KERNEL_TTL);
	/* The top folder's own attributes can be taken back, and those of its entries come with each lookup. */
	if (name || !policy.is_top)
		watch->cached_until = MAX(watch->cached_until, now + valid + KERNEL_TICK);
	if (is_entrance)
		watch->open_until = now + valid + KERNEL_TICK;
	return valid;
}

int64_t watch_open_until(struct cache *cache, uint64_t top)
{
	return watch_get(cache, top)->open_until;
}

void watch_note_lease(struct cache *cache, uint64_t top, bool is_lost)
{
	struct watch *watch = watch_get(cache, top);
	int64_t now = cache_now(cache);

	if (is_lost || now - watch->began >= SHORTEST_LEASE)
		watch->changed = now;
	watch->began = is_lost ? 0 : watch->began;
	watch->is_suspect |= is_lost;
}

struct touch {
	const struct cred *cred;
	bool moves;
	struct check check;
};

static int64_t touch_action(struct op *op, const struct inode *top, struct share_path *where, void *context)
{
	struct touch *touch = context;
	struct statx status;

	/*
	 * A user who may not change the top folder cannot move the version, and other nodes see the change within
	 * `ttl`.
	 */
	if (touch->moves)
		SHARE(UTIMES, touch->cred, .fd = where->fd, .name = where->name);
	int r = SHARE(STAT, touch->cred, .fd = where->fd, .name = where->name, .buffer = &status);

	if (r >= 0)
		touch->check.versions[0] = version_of(&status);
	read_packages(op, touch->cred, &touch->check);
	return r;
}

void watch_note_change(struct op *op, uint64_t ino, const struct cred *cred, bool move)
{
	struct cache *cache = op->cache;
	struct touch touch = {.cred = cred, .moves = move, .check = {.packages = {.fd = -1}}};
	int r = -ERESTART;

	while (r == -ERESTART && !op->error) {
		r = find_packages(op, ino, watch_get(cache, ino)->packages, &touch.check);
		r = r < 0 ? r : on_share(op, ino, cred, touch_action, &touch);
	}
	share_path_clear(&touch.check.packages);
	struct watch *watch = watch_get(cache, ino);
	struct inode *top = inode_get(cache, ino);

	if (r >= 0 && !watch->is_busy) {
		memcpy(watch->versions, touch.check.versions, sizeof(watch->versions));
		watch->first_seen = cache_now(cache);
	}
	if (top) {
		top->checked = 0;
		cache_invalidate(cache, ino);
	}
}

/* Bytecode does not move a tree's version. */
static struct policy tree_of(struct cache *cache, const struct inode *inode)
{
	struct policy policy = inode && inode->nlink ? policy_of(cache, inode) : (struct policy){0};

	return policy.is_bytecode ? (struct policy){0} : policy;
}

int watch_before_edit(struct op *op, const struct inode *inode)
{
	return watch_check_now(op, tree_of(op->cache, inode));
}

void watch_after_edit(struct op *op, uint64_t ino, const struct cred *cred)
{
	uint64_t top = tree_of(op->cache, inode_get(op->cache, ino)).tree;

	if (top && !op->cache->up->lease_is_held_by(op->cache, top, cred->uid))
		watch_note_change(op, top, cred, top != ino);
}

static void add_problem(struct cache *cache, problem_list *list, uint32_t uid, uint64_t top, char *cause)
{
	auto_free char *path = inode_path(cache, top, NULL);

	problem_add(cache, list, uid, path, cause);
	free(cause);
}

void watches_describe(struct cache *cache, uint32_t uid, struct status *status)
{
	MAP_FOREACH (slot, cache->remote->watches) {
		const struct watch *watch = (const struct watch *)slot->value;
		auto_map struct map users = {0};
		const struct op *op;

		if (is_stuck(watch) && (uid == ALL_USERS || uid == watch->uid))
			add_problem(cache, &status->warnings, watch->uid, watch->top, describe_stuck(watch));
		for (unsigned i = 0; watch->mark.origin && (op = ilock_holder(cache, watch->top, ILOCK_AWAIT, i));
		     i++) {
			uint32_t waiter = op->caller.cred->uid;

			if ((uid == ALL_USERS || uid == waiter) && !map_get(&users, (uint64_t)waiter + 1))
				add_problem(cache, &status->waits, waiter, watch->top,
				            xprintf("pid %d waits for %s to publish what uid %u has installed; it was "
				                    "last heard %.0f s ago",
				                    op->caller.pid, watch->mark.host, watch->mark.uid,
				                    (double)(cache_now(cache) - watch->heard) / SECOND));
			map_set(&users, (uint64_t)waiter + 1, true);
		}
	}
}

void watches_expire(struct cache *cache)
{
	number_list idle = {0};

	MAP_FOREACH (slot, cache->remote->watches) {
		const struct watch *watch = (const struct watch *)slot->value;

		if (!watch->is_busy && cache_now(cache) - watch->used > FORGET_AFTER)
			VEC_PUSH(idle, slot->key);
	}
	VEC_FOREACH (top, idle) {
		free(watch_find(cache, *top));
		map_remove(&cache->remote->watches, *top);
	}
	free(idle.items);
}
