/* What is known of an inode only while the kernel or a handle refers to it. */
#pragma once

#include <sys/queue.h>

#include "cache/inode/cache.h"

struct live {
	uint64_t ino, lookups;
	LIST_HEAD(, handle) handles;
	uint32_t writers;
	struct lockset *locks;
	int64_t written;        /* when a write last went through */
	int64_t rights_changed; /* older grants are void */
	bool stale_pages;       /* in the kernel */
	bool foreign_rights;    /* another node has changed its mode or owner while it was open */

	int backing; /* the kernel uses the share's file directly, as this user: */
	const struct cred *backing_cred;

	/* For folders. */
	uint32_t misses, missed_files;
	uint32_t slow_stats; /* of its files, that the server has had to answer since: */
	int64_t slow_since;
	int64_t listed_ahead, records_listed;

	int64_t raced;            /* when an open last came too late for a file that was replaced here */
	int64_t names_kept_until; /* by the kernel */
	uint32_t guarded_lookups; /* since its ACL was last asked for */
	int64_t anchor_asked, grants_asked, acl_asked;
	uint64_t policy_epoch;
	struct policy policy;
	char *path;
};

struct live *live_find(struct cache *cache, uint64_t ino);
struct live *live_get(struct cache *cache, uint64_t ino);
/* Frees it if nothing refers to it. */
void live_check(struct cache *cache, struct live *live);
bool is_open(struct cache *cache, uint64_t ino);
bool has_writers(struct cache *cache, uint64_t ino);
bool has_locks(struct cache *cache, uint64_t ino);
/* Whether they take more than their part of `memory`. */
bool lives_are_too_many(const struct cache *cache);
/* Their locks must have been freed. */
void lives_free(struct cache *cache);
