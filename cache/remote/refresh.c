#include "cache/remote/refresh.h"

#include "cache/inode/anchor.h"
#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/inode/share_path.h"
#include "cache/remote/internal.h"
#include "cache/remote/rights.h"

#include <string.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

bool is_same_file(const struct inode *inode, const struct statx *status)
{
	struct version found = version_of(status);

	if ((inode->mode ^ status->stx_mode) & S_IFMT)
		return false;
	if (is_folder(inode))
		return !inode->seen.id || inode->seen.id == found.id;
	/* The kernel caches a symlink's target for good, so one that may be another gets another inode. */
	if (!inode->seen.id || S_ISLNK(inode->mode))
		return version_matches(&inode->seen, &found);
	return inode->seen.id == found.id;
}

bool has_rights_of(const struct inode *inode, const struct statx *status)
{
	return inode->mode == status->stx_mode && inode->uid == status->stx_uid && inode->gid == status->stx_gid;
}

void take_rights(struct inode *inode, const struct statx *status)
{
	inode->mode = status->stx_mode;
	inode->uid = status->stx_uid;
	inode->gid = status->stx_gid;
}

static bool ctime_moved(const struct inode *inode, const struct version *found)
{
	return inode->seen.ctime.tv_sec && !same_time(inode->seen.ctime, found->ctime);
}

static void refresh_folder(struct cache *cache, struct inode *folder, const struct statx *status,
                           const struct version *found)
{
	bool same = version_matches(&folder->seen, found) && !ctime_moved(folder, found);

	if (!same)
		folder->flags &= ~INODE_COMPLETE;
	folder->size = found->size;
	if (folder->pending)
		return;
	/* In `back` the times are those of this node's calls, not of their publishing. */
	bool keeps_times = folder->flags & INODE_OWN_TIMES &&
	                   (same || cache->up->queue_in_flight(cache, folder->ino)) &&
	                   policy_of(cache, folder).mode == MODE_BACK;

	folder->nlink = folder->busy ? folder->nlink : status->stx_nlink;
	if (keeps_times)
		return;
	if (!folder->busy) {
		folder->flags &= same_time(folder->mtime, found->mtime) ? ~0 : ~INODE_OWN_TIMES;
		folder->mtime = found->mtime;
	} else if (!same) {
		/* Programs take an unchanged mtime to mean an unchanged listing. */
		folder->mtime = folder->ctime = is_later(found->mtime, folder->mtime) ? found->mtime : wall_now();
	}
}

static int64_t tick_of(const struct version *version)
{
	return version->ctime.tv_nsec || version->mtime.tv_nsec ? FINE_TICK : COARSEST_TICK;
}

/* Whether a write just now could have left this version as it is. One that was given an older mtime would show it. */
static bool is_racy(const struct version *version)
{
	if (version->ctime.tv_sec < wall_now().tv_sec - LARGEST_SKEW ||
	    version->mtime.tv_sec < version->ctime.tv_sec - 2 || version->mtime.tv_sec > version->ctime.tv_sec + 2)
		return false;
	return (version->ctime.tv_sec - version->mtime.tv_sec) * SECOND + version->ctime.tv_nsec -
	               version->mtime.tv_nsec <
	       tick_of(version);
}

int64_t race_end(const struct inode *inode)
{
	return inode->flags & INODE_RACY ? inode->confirmed + tick_of(&inode->seen) : 0;
}

/* Returns whether the version is both racy and new. It stops being racy when it is seen again a tick later. */
static bool track_race(struct cache *cache, struct inode *inode, const struct version *found, int64_t when)
{
	if (version_matches(&inode->seen, found) && inode->seen.ctime.tv_sec) {
		inode->flags &= race_end(inode) <= when ? ~INODE_RACY : ~0;
		return false;
	}
	inode->flags = (inode->flags & ~INODE_RACY) | (is_racy(found) ? INODE_RACY : 0);
	inode->confirmed = cache_now(cache);
	return inode->flags & INODE_RACY;
}

static void refresh_file(struct cache *cache, struct inode *inode, const struct statx *status,
                         const struct version *found, int64_t when)
{
	bool same = version_matches(&inode->seen, found);
	/* A rewrite that put the mtime back shows only in the ctime, which a new link moves too. */
	bool suspect = !inode->pending && ctime_moved(inode, found) && inode->nlink == status->stx_nlink;
	struct live *live = live_find(cache, inode->ino);

	bool was_racy = inode->flags & INODE_RACY;

	suspect |= !inode->pending && S_ISREG(inode->mode) && track_race(cache, inode, found, when);
	if (!same) {
		inode->size = found->size;
		inode->mtime = found->mtime;
		inode->ctime = found->ctime;
	}
	if ((!same || suspect) && has_copy(inode))
		content_drop(cache, inode);
	if ((!same || suspect || was_racy) && live)
		live->stale_pages = true;
	if (live && !has_rights_of(inode, status))
		live->foreign_rights = !LIST_EMPTY(&live->handles);
	if (!inode->pending && inode->nlink)
		inode->nlink = status->stx_nlink;
}

/* Whether the file's removal is queued. Whoever removed it has not seen what other nodes did since (promise 9). */
static bool keeps_version(struct cache *cache, const struct inode *inode)
{
	return !is_folder(inode) && inode->pending && !inode->nlink && !has_unseen_writes(cache, inode);
}

/* Publishing moves the share's ctime but not ours (promise 1), so only a move that we did not cause ends that. */
static void take_ctime(struct inode *inode, const struct statx *status)
{
	struct version found = version_of(status);
	bool is_idle = !inode->pending && !inode->busy;

	if ((is_idle && ctime_moved(inode, &found)) || !has_rights_of(inode, status))
		inode->flags &= ~INODE_OWN_TIMES;
	if (!(inode->flags & INODE_OWN_TIMES) && (is_idle || !has_rights_of(inode, status)))
		inode->ctime = found.ctime;
}

void refresh_inode(struct cache *cache, struct inode *inode, const struct statx *status, int64_t when)
{
	struct version found = version_of(status);

	if (inode->flags & (INODE_UNPUBLISHED | INODE_DIRTY) || MAX(inode->checked, inode->changed) >= when)
		return;
	if (!same_time(inode->seen.ctime, found.ctime))
		inode->flags |= INODE_ACLS_DOUBT;
	if (!has_rights_of(inode, status) || (!is_folder(inode) && ctime_moved(inode, &found)))
		rights_void(cache, inode->ino);
	if (is_folder(inode))
		refresh_folder(cache, inode, status, &found);
	else
		refresh_file(cache, inode, status, &found, when);
	if (!is_folder(inode) || !inode->pending) {
		take_ctime(inode, status);
		take_rights(inode, status);
	}
	/*
	 * A queued link moves the ctime at some time of its own. A queued removal goes by the one that its caller saw.
	 */
	if (inode->pending && !is_folder(inode))
		found.ctime = keeps_version(cache, inode) ? inode->seen.ctime : (struct timespec){0};
	inode->fingerprint = fingerprint_of(status) ? fingerprint_of(status) : inode->fingerprint;
	inode->allocated = status->stx_blocks * 512;
	if (!keeps_version(cache, inode) || version_matches(&inode->seen, &found))
		inode_set_seen(cache, inode, &found);
	inode->checked = when;
	if (!is_written(cache, inode))
		inode->flags &= ~INODE_WRITTEN;
}

bool is_overtaken(const struct inode *inode, const struct statx *status, int64_t when)
{
	struct version found = version_of(status);

	return !is_folder(inode) && !(inode->flags & (INODE_UNPUBLISHED | INODE_DIRTY)) && inode->checked < when &&
	       inode->changed >= when && (!version_matches(&inode->seen, &found) || !has_rights_of(inode, status));
}

void follow_share_ctime(struct inode *inode)
{
	inode->flags = (inode->flags & ~INODE_OWN_TIMES) | (inode->pending || inode->busy ? INODE_OWN_TIMES : 0);
}

void note_touched(struct cache *cache, struct inode *inode)
{
	inode->seen.ctime = (struct timespec){0};
	inode->changed = cache_now(cache);
}

void note_written(struct cache *cache, struct inode *inode)
{
	struct live *live = live_find(cache, inode->ino);

	if (inode->flags & INODE_DIRTY)
		return;
	if (live)
		live->written = cache_now(cache);
	if (has_copy(inode))
		content_drop(cache, inode);
	inode->flags |= INODE_WRITTEN;
	inode->checked = 0;
}

bool is_written(struct cache *cache, const struct inode *inode)
{
	const struct live *live = live_find(cache, inode->ino);

	return live && ((live->written && live->written >= inode->checked) || (live->backing && live->writers));
}

bool has_unseen_writes(struct cache *cache, const struct inode *inode)
{
	return inode->flags & INODE_WRITTEN || is_written(cache, inode);
}

static dev_t device_of(const struct statx *status)
{
	return makedev(status->stx_dev_major, status->stx_dev_minor);
}

/* A device's own number differs between nodes, so it goes by the path at which it is first seen. */
static uint16_t volume_of(struct cache *cache, uint64_t folder, const char *name, const struct statx *status)
{
	dev_t device = device_of(status);

	if (!device || device == cache->traits.device)
		return device ? 0 : inode_get(cache, folder)->volume;
	if (!map_get(&cache->remote->volumes, device)) {
		auto_free char *path = inode_path(cache, folder, name);

		map_set(&cache->remote->volumes, device, XXH3_64bits(path, strlen(path)) % UINT16_MAX + 1);
	}
	return map_get(&cache->remote->volumes, device);
}

/* Two names are one file only if the share's handle for them is one. */
static struct inode *find_by_id(struct cache *cache, const struct statx *status, int64_t when)
{
	struct version found = version_of(status);
	uint64_t ino;

	if (S_ISDIR(status->stx_mode) || !index_get(cache->index, KEY(KNOWN, .a = found.id), &ino, sizeof(ino)))
		return NULL;
	struct inode *inode = inode_get(cache, ino);

	uint16_t volume =
	        device_of(status) == cache->traits.device ? 0 : map_get(&cache->remote->volumes, device_of(status));

	if (!inode || !inode->nlink || !is_same_file(inode, status) || !fingerprint_of(status) ||
	    inode->fingerprint != fingerprint_of(status) || inode->volume != volume)
		return NULL;
	/* Under a new name, content that this node did not write may be a new file with a dead one's id. */
	bool changed_here = has_unseen_writes(cache, inode) || inode->changed >= when;

	return version_matches(&inode->seen, &found) || (changed_here && status->stx_nlink > 1) ? inode : NULL;
}

/* Whether the file has a second inode, since another of its names was first seen after an edit elsewhere. */
static bool has_newer_twin(struct cache *cache, const struct inode *inode, const struct statx *status, int64_t when)
{
	if (status->stx_nlink <= 1 || inode->pending || inode->flags & INODE_DIRTY || is_open(cache, inode->ino))
		return false;
	const struct inode *twin = find_by_id(cache, status, when);

	return twin && twin != inode;
}

static struct inode *learn(struct cache *cache, const struct statx *status, uint16_t volume)
{
	struct inode *inode = inode_new(cache, 0);

	inode->volume = volume;

	take_rights(inode, status);
	inode->nlink = MAX(status->stx_nlink, 1);
	inode->device = makedev(status->stx_rdev_major, status->stx_rdev_minor);
	inode->size = status->stx_size;
	inode->atime = (struct timespec){status->stx_atime.tv_sec, status->stx_atime.tv_nsec};
	inode->mtime = version_of(status).mtime;
	inode->ctime = version_of(status).ctime;
	return inode;
}

/* Whether the inode has something beneath or in it that exists nowhere else. What a cache has queued does not count. */
static bool must_stay(struct cache *cache, const struct inode *inode)
{
	return (inode->busy && !cache->up->queue_is_disposable(cache, inode->busy_queue)) || inode->kept ||
	       inode->flags & INODE_DIRTY || (is_folder(inode) && inode->pending);
}

/* A folder that the kernel knows keeps its inode when another node renames it, so that those who work in it follow. */
static struct inode *find_moved_folder(struct cache *cache, uint64_t above, const struct statx *status, uint16_t volume)
{
	struct inode *folder = anchor_find(cache, status);
	char name[NAME_MAX + 1];
	uint64_t home;

	if (!folder || !folder->nlink || folder->volume != volume || folder->busy || must_stay(cache, folder) ||
	    cache->up->queue_in_flight(cache, folder->ino) || inode_is_beneath(cache, above, folder->ino))
		return NULL;
	if (share_link_of(cache, folder->ino, 0, &home, name)) {
		name_put(cache, home, name, &(struct name_row){0});
		name_doubt(cache, home, name);
	}
	return folder;
}

void refresh_name(struct cache *cache, uint64_t folder, const char *text, const struct statx *status, int64_t when)
{
	struct name_row name = name_get(cache, folder, text);
	struct inode *inode = inode_get(cache, name.share_ino), *above = inode_get(cache, folder);
	bool same = inode && status && is_same_file(inode, status) && !has_newer_twin(cache, inode, status, when);

	if (same)
		refresh_inode(cache, inode, status, when);
	if (!above || name.pending || name.flags & NAME_LOCAL || name.checked >= when || above->listed > when)
		return;
	if (!same && inode && !must_stay(cache, inode) && live_find(cache, inode->ino))
		cache_invalidate_name(cache, folder, text);
	if (!same && inode && must_stay(cache, inode)) {
		/* Publishing will merge into a folder that has taken its place, or make it again. */
		if (is_folder(inode) && status && S_ISDIR(status->stx_mode))
			refresh_inode(cache, inode, status, when);
	} else if (!same && status) {
		uint16_t volume = volume_of(cache, folder, text, status);
		bool is_local =
		        S_ISDIR(status->stx_mode) && policy_for(cache, folder, text, true, NULL).mode == MODE_LOCAL;

		inode = S_ISDIR(status->stx_mode) && !is_local ? find_moved_folder(cache, folder, status, volume)
		                                               : find_by_id(cache, status, when);
		if (!inode)
			inode = learn(cache, status, volume);
		name = (struct name_row){.local_ino = inode->ino, .share_ino = inode->ino};
		if (is_local) {
			/* A local folder covers the share's, as a mount would. */
			inode->flags = INODE_LOCAL | INODE_UNPUBLISHED | INODE_COMPLETE;
			inode->nlink = 2;
			name = (struct name_row){.local_ino = inode->ino, .flags = NAME_LOCAL};
		}
		refresh_inode(cache, inode, status, when);
	} else if (!same) {
		name = (struct name_row){0};
	}
	name.checked = when;
	name.flags &= ~NAME_DOUBT;
	name_put(cache, folder, text, &name);
}
