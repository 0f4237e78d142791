/* The state behind cache.h that the layers have in common. What only one module needs is in an opaque type of its own.
 */
#pragma once

#include "cache/db/index.h"
#include "cache/inode/creds.h"
#include "cache/inode/live.h"
#include "cache/inode/op.h"
#include "cache/inode/read_set.h"
#include "cache/inode/rows.h"
#include "cache/inode/upcalls.h"

#include <pthread.h>
#include <stdatomic.h>

struct counters {
	uint64_t absorbed, through; /* changes of names */
	uint64_t hits, misses;      /* lookups answered without and with the share */
	uint64_t published;         /* names */
	uint64_t pack_bytes, fetched_bytes;
};

/* In bytes; see queue/space.h. */
struct space {
	uint64_t budget; /* of all caches in its root */
	uint64_t size, segment_size;
	uint64_t index;       /* its part of `size`, as of the last housekeeping */
	uint64_t irreducible; /* the use of the store at which reclaiming last found nothing to free */
	uint64_t incoming;    /* being fetched */
	uint64_t garbage;     /* in the store, that rows have let go of since space was last reclaimed */
	bool is_reclaiming;
};

struct cache {
	/* These do not change after cache_start(). */
	const struct config *config;
	char *path;
	int share, folder, batch_folder;
	enum engine_kind engine;
	struct cache_hooks hooks;
	const struct upcalls *up;
	struct store *store;
	int64_t born, clock_offset;
	int64_t mounted;    /* the clock has run without a jump since then */
	uint64_t id;        /* tells this cache's batches from other nodes' */
	uint64_t inherited; /* the kernel may know inodes up to this one from an earlier daemon */
	struct map pinned;  /* the folders on the way to mounts */

	atomic_bool stopping;
	atomic_uint contenders, turns; /* the threads that wait for the mutex, and a count of those that have had it */

	pthread_mutex_t lock;   /* guards the rest; see util/lock.h */
	pthread_cond_t changed; /* something has happened to a queue, a lease or a thread */
	pthread_cond_t housekeeping_due;
	const struct op *dozing; /* the housekeeping thread's, while any other call is to wake it */
	unsigned running_threads;
	struct index *index;
	uint64_t next_number, policy_epoch;
	int64_t clock_limit;
	int64_t next_room;    /* packs are not deleted for a user's quota again before this time */
	int64_t last_locked;  /* when the share last granted a lock */
	int failover_batches; /* a folder, or -1 */
	bool is_checkpointing;
	bool is_paused; /* by `soakfs absorb off` */
	struct traits_row traits;
	struct space space;
	struct counters counters;
	struct map lives;

	/* inode/ */
	struct anchors *anchors;
	struct creds *creds;
	struct frozen_paths *frozen;
	struct handles *handles;
	struct ilock_table *ilocks;
	struct loaded_inodes *loaded;
	struct processes *processes;
	struct read_sets *read_sets;
	struct work_queue *work;
	/* The layers above */
	struct remote *remote;
	struct queues *queues;
	struct prefetcher *prefetcher;
	struct listings *listings;
	struct housekeeper *housekeeper;
};

/* The cache's clock never goes back, across mounts too. Stamps from before `born` are stale. */
static inline int64_t cache_now(const struct cache *cache)
{
	return monotonic_now() + cache->clock_offset;
}

void cache_lock(struct cache *cache);
void cache_unlock(struct cache *cache);
/* Inode numbers and queue positions come from this one sequence, and none is used twice. */
uint64_t cache_next_number(struct cache *cache);
void cache_invalidate(struct cache *cache, uint64_t ino);
void cache_invalidate_name(struct cache *cache, uint64_t folder, const char *name);
/* See the hook. No lock may be held. */
void cache_keep(struct cache *cache, uint64_t key, int fd);
void cache_wake(struct cache *cache);
/* Starts a thread that cache_close() waits for. It ends with cache_thread_ends(), which needs the lock. */
int cache_start_thread(struct cache *cache, void *(*run)(void *), void *argument);
void cache_thread_ends(struct cache *cache);
