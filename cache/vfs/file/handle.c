#include "cache/vfs/file/handle.h"

#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/queue/queue.h"
#include "cache/remote/fetch.h"
#include "cache/remote/observe.h"
#include "cache/vfs/file/roster.h"

#include <sys/resource.h>
#include <unistd.h>

/* A handle's id is a serial number, its place in the roster, its credentials' id, then its access mode. */
#define ACCESS_BITS 2
#define CRED_BITS 22
#define FEW_HANDLES 16

static uint32_t place_in_roster(uint64_t id)
{
	return id >> (CRED_BITS + ACCESS_BITS) & ((1 << ROSTER_BITS) - 1);
}

static void count_handle(struct cache *cache, const struct handle *handle, int change)
{
	uint64_t user = handle->cred ? (uint64_t)handle->cred->uid + 1 : 1;
	uint64_t count = map_get(&cache->handles_by_user, user) + change;

	if (count)
		map_set(&cache->handles_by_user, user, count);
	else
		map_remove(&cache->handles_by_user, user);
}

int handle_check_quota(struct op *op)
{
	uint64_t own = map_get(&op->cache->handles_by_user, (uint64_t)op->caller.cred->uid + 1);
	struct rlimit limit = {0};

	if (own < FEW_HANDLES)
		return 0;
	getrlimit(RLIMIT_NOFILE, &limit);
	/* A quarter is left for locks, anchors, the store and the publisher. */
	return own + op->cache->handles.count < limit.rlim_cur / 4 * 3 ? 0 : -ENFILE;
}

struct handle *handle_get(struct cache *cache, uint64_t ino, uint64_t id)
{
	struct handle *handle = (struct handle *)map_get(&cache->handles, id);
	if (handle)
		return handle;
	struct live *live = live_get(cache, ino);

	handle = xcalloc(1, sizeof(*handle));
	*handle = (struct handle){.id = id,
	                          .ino = ino,
	                          .cred = cred_by_id(cache, id >> ACCESS_BITS & ((1 << CRED_BITS) - 1)),
	                          .access = id & O_ACCMODE,
	                          .fd = -1};
	LIST_INSERT_HEAD(&live->handles, handle, link);
	live->writers += opens_to_write(handle->access);
	map_set(&cache->handles, id, (uintptr_t)handle);
	count_handle(cache, handle, 1);
	return handle;
}

/*
 * Passthrough is for bulk: a large file, or an empty one that is opened only to be written. Such a file cannot be
 * copied aside when it loses its name, and no file can be passed through while it is open otherwise.
 *
 * The kernel opens the share's file anew. A share may refuse that for a read-only file, and NFSv4 would not fail that
 * open's writes when a lock is lost.
 */
static bool should_pass_through(struct op *op, const struct inode *inode, int flags, struct verdict verdict)
{
	struct cache *cache = op->cache;
	bool is_output = (flags & (O_ACCMODE | O_APPEND)) == O_WRONLY && !inode->size;

	if (flags & OPEN_TO_RUN ? (inode->mode & 0444) != 0444
	                        : opens_to_write(flags) && (cache->traits.is_nfs4 || !(inode->mode & S_IWUSR)))
		return false;
	return cache->hooks.open_backing && !is_open(cache, inode->ino) && !has_content(inode) && !has_copy(inode) &&
	       !inode->pending && !has_raced(op, inode->parent) &&
	       (is_output ? !is_tool_mode(verdict.mode)
	                  : !keeps_content(verdict) && inode->size > cache->config->large_file);
}

int handle_leave_passthrough(struct op *op, struct inode *inode, int flags)
{
	struct cache *cache = op->cache;
	const struct live *live = live_find(cache, inode->ino);
	char name[NAME_MAX + 1];
	uint64_t folder;

	if (!live || !live->backing || !opens_to_write(flags) ||
	    (live->backing_cred == op->caller.cred && !cache->traits.is_nfs4))
		return 0;
	if (inode->pending)
		return queue_settle(op, &(struct scope){.inos = {inode->ino}});
	struct inode *twin = inode_new(cache, 0);

	*twin = (struct inode){.ino = twin->ino,
	                       .mode = inode->mode,
	                       .uid = inode->uid,
	                       .gid = inode->gid,
	                       .nlink = inode->nlink,
	                       .size = inode->size,
	                       .atime = inode->atime,
	                       .mtime = inode->mtime,
	                       .ctime = inode->ctime,
	                       .volume = inode->volume,
	                       .fingerprint = inode->fingerprint};
	inode_set_seen(cache, twin, &inode->seen);
	while (home_of(cache, inode->ino, 0, &folder, name))
		name_hold(cache, folder, name, twin->ino);
	return -ESTALE;
}

static void pass_through(struct op *op, struct live *live, int fd)
{
	const struct cache_hooks *hooks = &op->cache->hooks;
	int id = cred_enter_as_admin(op->caller.cred) < 0 ? 0 : hooks->open_backing(hooks->context, fd);

	cred_leave();
	live->backing = MAX(id, 0);
	live->backing_cred = op->caller.cred;
}

void handle_new(struct op *op, uint64_t ino, int flags, int fd, struct verdict verdict, struct opened *ret_opened)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	struct live *live = live_get(cache, ino);
	uint32_t place = roster_take(cache->roster);
	struct roster_entry *entry = &cache->roster->memory->entries[place];
	uint64_t serial = ++cache->roster->memory->serial << ROSTER_BITS | place;
	uint64_t id = (serial << CRED_BITS | op->caller.cred->id) << ACCESS_BITS | (flags & O_ACCMODE);
	bool writes_through = opens_to_write(flags) && !(inode->flags & INODE_OWN);
	bool is_alone = !is_open(cache, ino) || !inode->size; /* nobody else can have its pages */

	if (fd >= 0 && should_pass_through(op, inode, flags, verdict))
		pass_through(op, live, fd);
	/* The kernel's own writes to the share's file do not come by here. */
	inode->flags |= live->backing && writes_through ? INODE_WRITTEN : 0;
	/* For a lone writer, the page cache would add a copy, split writes at part-pages and ask for an xattr. */
	bool is_direct = !live->backing && ((is_alone && (flags & O_ACCMODE) == O_WRONLY) || flags & O_DIRECT);
	/* Only a flush ends fcntl locks, and those who lock open for reading and writing. */
	bool may_lock = live->locks || (flags & O_ACCMODE) == O_RDWR;

	handle_get(cache, ino, id)->fd = fd;
	entry->ino = ino;
	entry->backing = live->backing;
	entry->backing_cred = live->backing ? live->backing_cred->id : 0;
	entry->id = id;
	*ret_opened = (struct opened){.handle = id,
	                              .backing = live->backing,
	                              .is_direct = is_direct,
	                              .keep_pages = !live->stale_pages && !live->backing,
	                              .skip_flush = is_tool_mode(verdict.mode) && !writes_through && !may_lock};
	live->stale_pages = live->backing || ret_opened->is_direct;
}

void handle_strike_off(struct cache *cache, uint64_t id)
{
	cache->roster->memory->entries[place_in_roster(id)].id = 0;
}

void handles_inherit(struct cache *cache)
{
	const struct roster_memory *memory = cache->roster->memory;

	for (const struct roster_entry *entry = memory->entries + 1; entry < memory->entries + memory->count; entry++) {
		if (!entry->id)
			continue;
		handle_get(cache, entry->ino, entry->id)->unflushed = opens_to_write(entry->id & O_ACCMODE);
		live_get(cache, entry->ino)->backing = entry->backing;
		live_get(cache, entry->ino)->backing_cred = cred_by_id(cache, entry->backing_cred);
	}
}

uint64_t handle_key(const struct handle *handle)
{
	return (uint64_t)place_in_roster(handle->id) << 1 | 1;
}

bool handle_adopt(struct cache *cache, uint64_t key, int fd)
{
	uint64_t id = key >> 1 < cache->roster->memory->count ? cache->roster->memory->entries[key >> 1].id : 0;
	struct handle *handle = (struct handle *)map_get(&cache->handles, id);

	if (handle) {
		handle->fd = fd;
		handle->is_kept = true;
	}
	return handle;
}

void handle_end_passthrough(struct op *op, struct handle *handle)
{
	struct live *live = live_find(op->cache, handle->ino);
	int id = live->backing;

	/* An open that comes now starts afresh: the kernel is done with this handle, and there is no other. */
	if (!id || LIST_FIRST(&live->handles) != handle || LIST_NEXT(handle, link))
		return;
	live->backing = 0;
	op_go_to_share(op);
	op->cache->hooks.close_backing(op->cache->hooks.context, id);
	op_return(op);
}

void handle_free(struct cache *cache, struct handle *handle)
{
	struct live *live = live_find(cache, handle->ino);

	live->writers -= opens_to_write(handle->access);
	LIST_REMOVE(handle, link);
	map_remove(&cache->handles, handle->id);
	count_handle(cache, handle, -1);
	roster_give_back(cache->roster, place_in_roster(handle->id));
	free(handle);
	live->foreign_rights &= !LIST_EMPTY(&live->handles);
	live_check(cache, live);
}

void handles_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->handles) {
		close_at_exit(&((struct handle *)slot->value)->fd);
		free((void *)slot->value);
	}
	map_clear(&cache->handles);
	map_clear(&cache->handles_by_user);
}

static int64_t open_action(struct op *op, const struct inode *inode, struct place *place, void *context)
{
	struct share_open *request = context;
	auto_close int fd = request->again ? share_open_own(place->fd, request->cred, place->name, request->flags)
	                                   : SHARE(OPEN, request->cred, .fd = place->fd, .name = place->name,
	                                           .flags = request->flags);

	if (fd < 0)
		return fd == -ELOOP || fd == -EISDIR || fd == -ENXIO ? -ESTALE : fd;
	int r = SHARE(IDENTIFY, request->cred, .fd = fd,
	              .flags = op->cache->traits.keeps_attributes ? AT_STATX_FORCE_SYNC : 0,
	              .buffer = &request->status);

	return r < 0 ? r : is_same_file(inode, &request->status) ? take_fd(&fd) : -ESTALE;
}

static int64_t borrow_action(struct op *op, const struct inode *inode, struct place *place, void *context)
{
	const struct share_open *request = context;
	auto_close int fd = open_action(op, inode, place, context);

	return fd >= 0 && !has_rights_of(inode, &request->status) ? -EACCES : take_fd(&fd);
}

/*
 * An open file outlives its user's right to open it. Where this node has taken that right away, the file is opened as
 * the daemon or, under root_squash, as its owner: but only if it is still exactly the file that this node knows.
 */
static int borrow_rights(struct op *op, uint64_t ino, struct share_open *request)
{
	const struct inode *inode = inode_get(op->cache, ino);
	const struct live *live = live_find(op->cache, ino);

	if (!inode || (!request->runs && (!live || live->foreign_rights || !is_open(op->cache, ino))))
		return -EACCES;
	auto_free struct cred *owner = cred_new(inode->uid, inode->gid, NULL, 0);
	struct share_open borrowed = {.flags = request->flags};
	int fd = on_share(op, ino, NULL, borrow_action, &borrowed);

	borrowed.cred = owner;
	if (fd == -EACCES)
		fd = on_share(op, ino, owner, borrow_action, &borrowed);
	request->status = borrowed.status;
	return fd;
}

static int open_nameless(struct op *op, struct handle *handle, struct share_open *request)
{
	auto_close int fd = SHARE(OPEN, request->cred, .fd = handle_begin_call(op, handle), .flags = request->flags);
	int r = fd < 0 ? fd : SHARE(STAT, request->cred, .fd = fd, .buffer = &request->status);

	handle_end_call(op, handle);
	return r < 0 ? r : take_fd(&fd);
}

/*
 * A file that another node or an earlier daemon has published is known by its size and mtime alone. After a write
 * through this descriptor, nothing else would tell that its names still hold it.
 */
static void learn_id(struct cache *cache, uint64_t ino, const struct statx *status)
{
	struct inode *inode = inode_get(cache, ino);
	struct version found = version_of(status);

	found.ctime = (struct timespec){0};
	if (inode && !inode->seen.id && !(inode->flags & INODE_NEW))
		inode_set_seen(cache, inode, &found);
}

int open_on_share(struct op *op, uint64_t ino, struct share_open *request)
{
	const struct inode *inode = inode_get(op->cache, ino);

	if (inode && !inode->homes && (!inode->nlink || !inode->pending) && handle_on_share(op->cache, ino))
		return open_nameless(op, handle_on_share(op->cache, ino), request);
	int fd = on_share(op, ino, request->cred, open_action, request);

	if (fd == -EACCES && (request->again || request->runs))
		fd = borrow_rights(op, ino, request);
	if (fd >= 0)
		learn_id(op->cache, ino, &request->status);
	return fd;
}

int close_on_share(struct op *op, uint64_t ino, const struct cred *cred, int fd, uint64_t key)
{
	struct live *live = live_get(op->cache, ino);

	live->closing++;
	op_go_to_share(op);
	if (key)
		cache_keep(op->cache, key, -1);
	int r = SHARE(CLOSE, cred, .fd = fd);

	op_return(op);
	live->closing--;
	live_check(op->cache, live);
	cache_wake(op->cache);
	return r;
}

int handle_connect(struct op *op, struct handle *handle)
{
	if (handle->fd >= 0)
		return 0;
	struct handle copy = *handle;
	int fd = open_on_share(op, copy.ino,
	                       &(struct share_open){.cred = copy.cred, .flags = copy.access, .again = true});
	const struct inode *inode = inode_get(op->cache, copy.ino);

	/* The file may have been taken off the share meanwhile, and the handle closed. */
	if (fd < 0)
		return inode && inode->flags & INODE_OWN ? -ERESTART : fd;
	handle = (struct handle *)map_get(&op->cache->handles, copy.id);
	if (handle && handle->fd < 0)
		handle->fd = fd;
	else
		close_on_share(op, copy.ino, copy.cred, fd, 0);
	return -ERESTART;
}

int handle_disconnect(struct op *op, struct handle *handle)
{
	if (handle->fd < 0)
		return 0;
	if (handle->calls)
		return op_wait(op, FOREVER);
	struct handle copy = *handle;

	handle->unflushed = handle->is_kept = handle->is_direct = handle->follows_locks = false;
	int r = close_on_share(op, copy.ino, copy.cred, take_fd(&handle->fd), copy.is_kept ? handle_key(&copy) : 0);

	handle = (struct handle *)map_get(&op->cache->handles, copy.id);
	if (handle && r < 0 && copy.unflushed)
		handle->error = r;
	return -ERESTART;
}

struct handle *any_handle(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	return live ? LIST_FIRST(&live->handles) : NULL;
}

struct handle *handle_on_share(struct cache *cache, uint64_t ino)
{
	struct handle *handle = any_handle(cache, ino);

	while (handle && handle->fd < 0)
		handle = LIST_NEXT(handle, link);
	return handle;
}

int handle_begin_call(struct op *op, struct handle *handle)
{
	int fd = handle->fd;

	handle->calls++;
	op_go_to_share(op);
	return fd;
}

void handle_end_call(struct op *op, struct handle *handle)
{
	op_return(op);
	if (!--handle->calls)
		cache_wake(op->cache);
}

int64_t handle_call(struct op *op, struct handle *handle, struct share_call *call)
{
	call->cred = handle->cred;
	call->fd = handle_begin_call(op, handle);
	share_run(call);
	handle_end_call(op, handle);
	return call->result;
}

int handles_let_go(struct op *op, uint64_t ino)
{
	const struct inode *inode = inode_get(op->cache, ino);
	struct handle *handle = handle_on_share(op->cache, ino);
	const struct live *live = live_find(op->cache, ino);

	/* A caller that is removing a name has not yet taken it out of the count. */
	if (handle && inode && (has_content(inode) || inode->names > (op->keeping == ino)))
		return handle_disconnect(op, handle);
	return live && live->closing ? op_wait(op, FOREVER) : 0;
}
