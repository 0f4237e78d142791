/*
 * One share and the local state in front of it. tree/tree.h, file/file.h and status.h are the calls that it serves;
 * any number of threads may make them.
 */
#pragma once

#include "cache/config/config.h"
#include "cache/share/cred.h"

#define ROOT_INO 1
/* Any other failure of a lookup makes the kernel drop the name for everyone, with the mounts beneath it. */
#define LOOKUP_DECLINED ENOMEM

struct cache;

struct caller {
	const struct cred *cred; /* from cache_cred() */
	pid_t pid;
	bool (*interrupted)(void *request); /* may be NULL */
	void *request;
	int64_t first_seen;         /* on the monotonic clock; the process had started by then */
	_Atomic int64_t *last_seen; /* if not NULL, it is set on that clock when a call that has waited ends */
	uint64_t back_folder;       /* `soakfs run` has given it `back` in place of `auto` beneath this one; or 0 */
};

struct cache_hooks {
	/* The calling thread is about to wait, for the share or for another thread. */
	void (*will_block)(void *context);
	/* The attributes that the kernel remembers of an inode are out of date. This must not block. */
	void (*invalidate)(void *context, uint64_t ino);
	/* The same for a name. With `evict`, the kernel is to forget the inode too. */
	void (*invalidate_name)(void *context, uint64_t folder, const char *name, bool evict);
	/* Lets the kernel use a file on the share directly, with this thread's credentials. Returns an id. */
	int (*open_backing)(void *context, int fd);
	void (*close_backing)(void *context, int id);
	/* Has a copy of `fd` outlive this daemon, for the next one's cache_adopt(). An `fd` of -1 closes the copy. */
	void (*keep)(void *context, uint64_t key, int fd);
	/* The index is damaged, so this daemon can serve no more. This must not block. */
	void (*broken)(void *context);
	void *context;
	dev_t device; /* the mount's */
};

/*
 * Opens the cache that `config` names, for the share whose root is open as `share` and is known to users as `path`.
 * `config` and `share` must outlive it. On failure `*ret_message` says what to do, and the caller frees it.
 *
 * `handle_table` is -1, an empty memory file, or one that an earlier daemon of this mount has used: then its open files
 * and locks go on.
 */
int cache_open(const struct config *config, const char *path, int share, int handle_table, struct cache **ret_cache,
               char **ret_message);
/* Opens it without the share and writes nothing. `*ret_message` may be set on success too: a part is damaged. */
int cache_open_to_read(const struct config *config, const char *path, struct cache **ret_cache, char **ret_message);
/* Whether the share has POSIX ACLs. */
bool cache_has_acls(const struct cache *cache);
bool cache_wants_passthrough(const struct cache *cache);
/* Takes over a descriptor that the earlier daemon had kept. Returns whether it is still needed. */
bool cache_adopt(struct cache *cache, uint64_t key, int fd);
/* Something is mounted on this folder, which the kernel would detach if a lookup on the way there ever failed. */
int cache_pin(struct cache *cache, const char *path);
/* Starts publishing and housekeeping. */
int cache_start(struct cache *cache, const struct cache_hooks *hooks);
/* No daemon will follow this one. Other mounts may then delete the cache for its room, if all is published. */
void cache_note_unmounted(struct cache *cache);
/* Stops publishing wherever it is. What is queued stays in the cache. No call may be in progress. */
void cache_close(struct cache *cache);

/* The one copy of these credentials, which lasts as long as the cache. NULL: the cache disk has failed. */
const struct cred *cache_cred(struct cache *cache, uid_t uid, gid_t gid, const gid_t *groups, size_t group_count);
