/* What the commands ask of a running cache. */
#pragma once

#include "cache/inode/cache.h"

#define ALL_USERS UINT32_MAX

struct problem {
	uint32_t uid;
	char *path, *cause;
};

typedef VEC(struct problem) problem_list;

struct usage {
	uint32_t uid;
	uint64_t pending_files, pending_bytes, local_bytes, open_files;
};

struct status {
	uint64_t pending_files, pending_bytes;
	uint64_t prepared_files; /* about so many of them are written under hidden names */
	int64_t age;             /* of the oldest queued change */
	problem_list errors, conflicts, warnings;
	problem_list leases, waits; /* the trees that this node has leased, and those for which it waits */
	problem_list frozen, packs;
	problem_list queued;                         /* the oldest few */
	VEC(struct usage) users;                     /* in the whole mount */
	uint64_t shipped_batches;                    /* this node's, that are not yet published */
	uint64_t foreign_batches, abandoned_batches; /* other nodes', and those of them that wait for `recover` */

	/* These are of the whole mount. */
	const char *mount, *engine;
	bool has_failed_over, is_absorbing;
	uint64_t requests; /* from the kernel; fs/ counts them */
	uint64_t cache_used, cache_size;
	uint64_t absorbed, through, published, hits, misses, share_calls, share_time;
	uint64_t pack_bytes, fetched_bytes; /* taken into the cache from packs, and from plain files */
};

void status_clear(struct status *status);
/* `path` is relative to the mount. */
void problem_add(const struct cache *cache, problem_list *list, uint32_t uid, const char *path, const char *cause);
/* Looks at the state folder for the next status, unless that was done just now. It waits a second at most. */
void cache_survey(struct cache *cache);
/* Describes what `uid`, or ALL_USERS, has under a folder. Errors and warnings are those of the whole mount. */
void cache_status(struct cache *cache, uint64_t folder, uint32_t uid, struct status *ret_status);
/* The user's entry in `users`, which is added if need be. It lasts until the next call. */
struct usage *status_usage(struct status *status, uint32_t uid);
/* The absolute path of an inode, or of `name` in it unless that is NULL, and whether it has others. The caller frees
 * it. */
char *cache_path_of(struct cache *cache, uint64_t ino, const char *name, bool *ret_has_others);
/* While it is off, new changes go through. That outlasts the daemon, but not the mount. */
int cache_set_absorbing(struct cache *cache, bool is_on);

struct flush {
	uint64_t folder;
	uint32_t uid;
	uint64_t ticket; /* 0 at first; the call sets it, so that the next goes on with the same wait */
	bool durable;    /* being shipped is enough */
};

/*
 * Waits until what was queued under the folder is published. -ETIMEDOUT: not yet. -EREMOTEIO: the share refuses
 * some of it. `ret_status` has the refusals and, unless it timed out, the conflicts that no flush has reported yet.
 */
int cache_flush(struct cache *cache, struct flush *flush, int64_t timeout, struct status *ret_status);

/* These write a line to `report` for what they have done, and for each problem. */

/* Saves the queue into the empty local folder `to`, with the caller's rights, and then drops it. */
int cache_discard(struct cache *cache, const struct caller *caller, uint32_t uid, int to, FILE *report);
int cache_export(struct cache *cache, int to, FILE *report);
/* Reads every row and all queued content. -EBADMSG: something is damaged. */
int cache_check(struct cache *cache, FILE *report);

/* Packs a published folder now. -EACCES: it is somebody else's. -EFBIG: `pack_size` has no room for it. */
int cache_pack(struct cache *cache, const struct caller *caller, uint64_t folder);
/* Builds the packs that are due without waiting for the node to be idle. It gives up after a minute. */
void cache_finish_packs(struct cache *cache);
/* Keeps the content of a file, or of all beneath a folder, whatever the rules say. */
int cache_keep_content(struct cache *cache, uint64_t folder, const char *name);

/* Freezes or thaws the same for the caller; see frozen.h. Thawing returns how many paths were frozen. */
int cache_set_frozen(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name,
                     bool is_frozen);

struct recovery;
/* Fills in where and as which node to recover. */
void cache_prepare_recovery(const struct cache *cache, struct recovery *recovery);
