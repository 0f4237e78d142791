/*
 * One share and the local state in front of it. tree/tree.h, file/file.h and status.h are the calls that it serves;
 * any number of threads may make them.
 */
#pragma once

#include "cache/config.h"
#include "cache/cred.h"

#define ROOT_INO 1

struct cache;

struct caller {
	const struct cred *cred; /* from cache_cred() */
	pid_t pid;
	bool (*interrupted)(void *request); /* may be NULL */
	void *request;
};

struct cache_hooks {
	/* The calling thread is about to wait, for the share or for another thread. */
	void (*will_block)(void *context);
	/* The attributes that the kernel remembers of an inode are out of date. This must not block. */
	void (*invalidate)(void *context, uint64_t ino);
	void *context;
};

/*
 * Opens the cache that `config` names, for the share whose root is open as `share` and is known to users as `path`.
 * `config` and `share` must outlive it. On failure `*ret_message` says what to do, and the caller frees it.
 */
int cache_open(const struct config *config, const char *path, int share, struct cache **ret_cache, char **ret_message);
/* Whether the share has POSIX ACLs. */
bool cache_has_acls(const struct cache *cache);
/* Starts publishing and upkeep. */
int cache_start(struct cache *cache, const struct cache_hooks *hooks);
/* Stops publishing wherever it is. What is queued stays in the cache. No call may be in progress. */
void cache_close(struct cache *cache);

/* The one copy of these credentials, which lasts as long as the cache. NULL: the cache disk has failed. */
const struct cred *cache_cred(struct cache *cache, uid_t uid, gid_t gid, const gid_t *groups, size_t group_count);
