/* Takes the share's content into the cache: a small file whole, and a large one in chunks as it is read. */
#include "cache/prefetch/chunks.h"
#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/inode/share_path.h"
#include "cache/pack/pack.h"
#include "cache/prefetch/prefetch.h"
#include "cache/queue/space.h"
#include "cache/remote/connect.h"
#include "cache/remote/refresh.h"
#include "cache/remote/rights.h"

bool is_being_fetched(const struct op *op, uint64_t ino, uint64_t position)
{
	return ilock_is_theirs(op, ino, ILOCK_FETCH, (struct ilock_range){position, position});
}

static int64_t copy_in(struct store *store, enum tier tier, const struct cred *cred, int fd, uint64_t start,
                       uint64_t end, extent_list *extents)
{
	auto_free char *buffer = xrealloc(NULL, MIN(end - start, CHUNK) + 1);
	int r = 0;

	for (; start < end && r >= 0; start += CHUNK) {
		r = share_read(fd, cred, buffer, MIN(end - start, CHUNK), start);
		if (r >= 0)
			r = store_append(store, tier, buffer, MIN(end - start, CHUNK), start, extents);
	}
	return r == -EBADMSG ? -EAGAIN : r;
}

int fetch_content(struct op *op, uint64_t ino, const struct cred *cred, int fd, uint64_t start, uint64_t end)
{
	struct cache *cache = op->cache;
	struct inode *inode = inode_get(cache, ino);
	struct version wanted = inode->seen;
	bool is_bulk = !is_tool_mode(policy_of(cache, inode).mode);
	int64_t when = cache_now(cache);
	extent_list extents = {0};
	struct statx status;

	int64_t race = race_end(inode) - when;

	/* What is read during a race could not be told from what is written after it. */
	if (race > FINE_TICK)
		return -EAGAIN;
	end = MAX(MIN(end, wanted.size), start);
	if (!space_has_room(cache, end - start)) {
		pthread_cond_signal(&cache->housekeeping_due);
		return -ENOSPC;
	}
	ilock_take_range(op, ino, ILOCK_FETCH, (struct ilock_range){start, MAX(end, start + 1) - 1});
	cache->space.incoming += end - start;
	op_go_to_share(op);
	if (race > 0)
		sleep_for(race);
	int r = copy_in(cache->store, is_bulk ? TIER_BULK : TIER_MAIN, cred, fd, start, end, &extents);

	if (r >= 0)
		r = SHARE(STAT, cred, .fd = fd, .buffer = &status);
	op_return(op);
	cache->space.incoming -= end - start;
	ilock_release(op, ino, ILOCK_FETCH);
	inode = inode_get(cache, ino);
	const struct live *live = live_find(cache, ino);
	struct version found = r < 0 ? wanted : version_of(&status);

	if (r >= 0 && inode)
		refresh_inode(cache, inode, &status, when);
	if (r >= 0 && (!inode || !version_matches(&wanted, &found) || !version_matches(&inode->seen, &found) ||
	               inode->size != found.size || (live && (live->written >= when || live->backing))))
		r = -EAGAIN;
	if (r >= 0 && !has_content(inode)) {
		content_fill(cache, inode, extents.items, extents.count);
		inode->flags = (inode->flags & ~INODE_BULK) | (is_bulk ? INODE_BULK : 0);
		cache->counters.fetched_bytes += end - start;
	} else {
		cache->space.garbage += end - start;
	}
	store_unpin(cache->store, extents.items, extents.count);
	free(extents.items);
	return r;
}

int fetch_file(struct op *op, uint64_t ino, const struct cred *cred)
{
	struct share_open request = {.cred = cred, .flags = O_RDONLY, .again = is_open(op->cache, ino)};
	int64_t when = cache_now(op->cache);

	ilock_take(op, ino, ILOCK_FETCH);
	int fd = open_on_share(op, ino, &request);
	struct inode *inode = inode_get(op->cache, ino);
	int r = fd < 0 ? fd : -EFBIG;

	if (fd >= 0 && inode)
		refresh_inode(op->cache, inode, &request.status, when);
	if (fd >= 0 && inode && inode->size <= op->cache->config->large_file) {
		ilock_take(op, ino, ILOCK_PATH);
		r = fetch_content(op, ino, cred, fd, 0, UINT64_MAX);
	}
	ilock_release(op, ino, ILOCK_FETCH);
	if (fd >= 0)
		close_on_share(op, ino, cred, fd, 0);
	return r;
}

bool confirm_file(struct op *op, uint64_t ino, bool with_content)
{
	const struct cred *cred = op->caller.cred;
	struct share_open request = {.cred = cred, .flags = O_RDONLY};
	struct inode *inode = inode_get(op->cache, ino);
	int64_t when = cache_now(op->cache);

	if (!inode || inode->flags & INODE_DIRTY)
		return false;
	struct version known = inode->seen;

	ilock_take_range(op, ino, ILOCK_FETCH, (struct ilock_range){0, 0});
	int fd = open_on_share(op, ino, &request);
	struct version found = version_of(&request.status);

	inode = fd < 0 ? NULL : inode_get(op->cache, ino);
	if (inode)
		refresh_inode(op->cache, inode, &request.status, when);
	if (inode && (!version_matches(&known, &found) || !same_time(known.ctime, found.ctime)))
		cache_invalidate(op->cache, ino);
	bool is_confirmed = inode && version_matches(&inode->seen, &found) &&
	                    same_time(inode->seen.ctime, found.ctime) && !(inode->flags & INODE_RACY);

	if (inode && inode->uid != cred->uid)
		rights_note_granted(op, ino, R_OK, when);
	if (is_confirmed && with_content && !has_content(inode) && inode->size <= SMALL_FILE) {
		ilock_take(op, ino, ILOCK_PATH);
		fetch_content(op, ino, cred, fd, 0, UINT64_MAX);
		ilock_take_range(op, ino, ILOCK_FETCH, (struct ilock_range){0, 0});
	}
	if (fd >= 0) {
		ilock_take(op, ino, ILOCK_PATH);
		close_on_share(op, ino, cred, fd, 0);
	}
	ilock_release(op, ino, ILOCK_FETCH);
	return is_confirmed;
}

/* Fetches the first part of a range that is neither here nor on its way. The handle must have a descriptor. */
static int fetch_gap(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end)
{
	end = MIN(end, content_seek(op->cache, inode, start, false));
	if (end > start + 1)
		end = ilock_first_theirs(op, inode->ino, ILOCK_FETCH, (struct ilock_range){start + 1, end - 1});
	handle_pin(op, handle);
	int r = fetch_content(op, inode->ino, handle->cred, handle->fd, start, end);

	handle_unpin(op, handle);
	return r;
}

void fetch_chunk(struct op *op, const struct work *work)
{
	struct handle *handle = handle_find(op->cache, work->a);
	const struct inode *inode = handle && handle->fd >= 0 ? inode_get(op->cache, handle->ino) : NULL;
	uint64_t end = inode ? MIN(work->b + CHUNK, inode->size) : 0;
	uint64_t start = work->b < end ? content_first_gap(op->cache, inode, work->b, end) : end;

	if (start < end && !op->cache->stopping && !is_being_fetched(op, inode->ino, start))
		fetch_gap(op, handle, inode, start, end);
}

int fetch_range(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end)
{
	if (op->cannot_copy || start >= inode->size || !content_can_be_kept(op->cache, inode) ||
	    has_writers(op->cache, inode->ino))
		return 0;
	end = MIN(end, inode->size);
	readahead_advance(op, handle, inode, start, end, true);
	uint64_t gap = content_first_gap(op->cache, inode, start, end);

	if (gap == end)
		return 1;
	if (is_being_fetched(op, inode->ino, gap))
		return ilock_await(op, inode->ino, ILOCK_FETCH);
	int r = prefetch_supply(op, inode, gap);

	if (r >= 0)
		r = handle_connect(op, handle);
	if (r < 0)
		return r;
	op->cannot_copy = fetch_gap(op, handle, inode, gap, end) < 0 || ++op->fetches > CHUNK / 4096;
	return -ERESTART;
}
