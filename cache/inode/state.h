/*
 * The state behind cache.h, and how a call holds it.
 *
 * One lock guards all of it, and is never held across a call to the share. A call checks everything first and
 * changes rows last. When it needs the share, or must wait, it lets the lock go, takes it again and returns
 * -ERESTART, and RUN() starts it over. Letting go commits the changes so far and ends every struct inode pointer.
 */
#pragma once

#include "cache/db/index.h"
#include "cache/inode/cache.h"
#include "cache/inode/ilock.h"
#include "cache/inode/intent.h"
#include "cache/inode/process.h"
#include "cache/inode/read_set.h"
#include "cache/inode/rows.h"
#include "cache/inode/upcalls.h"
#include "cache/util/lock.h"
#include "cache/util/map.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* A call in progress, or a background thread. */
struct op {
	struct cache *cache;
	struct caller caller;
	int64_t start;      /* answers that the share has given since are fresh */
	int64_t asked;      /* it must see what other nodes had done in a tree by then */
	uint64_t unchecked; /* a tree that the caller may not look at */
	uint64_t base;      /* it is to use no anchor beneath this folder, as the publisher would not; or 0 */
	struct ilock_owner ilocks;
	struct process process; /* see process_describe() */
	struct intent intent;   /* see intent_find() */
	int64_t frozen_since;   /* see frozen.h; or 0 */
	uint64_t works_for;     /* a uid plus one, or 0 */
	struct read_set *read_set;
	int error; /* of a commit */
	bool blocked;
	bool is_publisher; /* so it must not wait for the queue */
	bool takes_stale;  /* the share hangs */
	bool asks_server;  /* about the name that it looks up, past every cache */
	bool wants_lease;  /* of the tree that it waits for, or wants nobody to have it */

	/* What it has found out or tried already, and must not do again when it starts over. */
	bool cannot_lease;
	bool cannot_queue;                /* the publisher could not do as the caller may */
	bool cannot_copy, cannot_connect; /* the open file that it is removing */
	bool cannot_list;                 /* the folder that it is removing */
	bool has_anchored, has_borrowed, has_probed, has_published, has_listed, has_hinted, has_reaped,
	        has_asked_server;
	bool has_drained; /* the queue of the owner of a folder that it is shutting */
	unsigned queries; /* that it has sent */
	unsigned fetches, reopenings;
	uint64_t asked_pack; /* one more than the position that it last asked a pack for */
	uint64_t made_room;  /* one more than the cache's `runs_ended` when it last tried */
};

/* What is known of an inode only while the kernel or a handle refers to it. */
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

struct counters {
	uint64_t absorbed, through; /* changes of names */
	uint64_t hits, misses;      /* lookups answered without and with the share */
	uint64_t published;         /* names */
	uint64_t pack_bytes, fetched_bytes;
};

enum trust {
	TRUST_UNKNOWN,
	TRUST_GIVEN,
	TRUST_REFUSED, /* the built-in rules absorb nothing */
};

/* What kind of share it is; see traits.h. It is stored, for a daemon that starts while the share hangs. */
struct traits {
	uint8_t xattrs, user_xattrs, acls, nfs4_acls;
	uint8_t trust;
	uint8_t allocations_known, allocations_made; /* a bit for each kind of fallocate */

	uint8_t is_nfs4;
	uint8_t keeps_attributes; /* its client does not ask for them again at an open */
	uint8_t sends_umask;      /* apart from the mode, so that an inherited ACL can take its place */
	uint8_t places_by_folder; /* a file gets its striping, pool or storage class from the folder that it is made in
	                           */
	uint64_t device;
};

/* This is stored. */
struct frozen {
	uint64_t ino, uid;
	int64_t since;
};

struct anchors {
	TAILQ_HEAD(, anchor) by_use;
	struct map by_ino, by_fingerprint;
	bool is_trimming;
};

struct cache {
	/* These do not change after cache_start(). */
	const struct config *config;
	char *path;
	int share, folder, batch_folder;
	enum engine_kind engine;
	struct cache_hooks hooks;
	const struct upcalls *up;
	int64_t born, clock_offset;
	int64_t mounted; /* the clock has run without a jump since then */
	struct store *store;

	uint64_t id;        /* tells this cache's batches from other nodes' */
	uint64_t inherited; /* the kernel may know inodes up to this one from an earlier daemon */
	struct handle_table *handle_table;
	bool has_rebooted, is_unmounted;

	atomic_bool stopping;
	atomic_uint contenders, turns; /* the threads that wait for the lock, and a count of those that have had it */
	_Atomic int64_t next_paced_call;

	pthread_mutex_t lock;   /* guards the rest; see util/lock.h */
	pthread_cond_t changed; /* something that a call may wait for has happened */
	pthread_cond_t housekeeping_due, cut_due;
	struct index *index;
	struct traits traits;
	bool may_chown; /* root may, as of: */
	int64_t chown_tried;
	struct anchors anchors;
	VEC(struct frozen) frozen;
	struct map grants;  /* see rights.c */
	struct map volumes; /* the share's other devices, each to its number */
	uint64_t next_number;
	int64_t clock_limit;
	struct loaded_inodes loaded;
	struct ilock_table *ilocks;
	LIST_HEAD(, read_set) read_sets;
	struct read_set *tracked; /* that of the op that has the lock, if inode_get() is to add to it */
	uint64_t listing_bytes;
	struct map lives, handles, watches, pinned;
	struct map listings, readers; /* by folder, and by the number of a reader */
	struct map handles_by_user;   /* uid + 1 to a count */
	struct map shipping_errors;   /* uid + 1 to errno */
	struct known_thread threads[KNOWN_THREADS];
	LIST_HEAD(, queue) queues;
	uint32_t last_queue_id;
	unsigned running_threads, overdue_queries;
	struct survey *survey;
	struct work_queue *work;
	struct prefetcher *prefetcher;
	uint64_t policy_epoch;
	VEC(struct cred *) creds;
	struct map creds_by_hash;
	LIST_HEAD(, batch_run) runs;
	uint64_t runs_ended; /* attempts, whatever their result, and shipments */
	VEC(struct queue *) unsaved_queues;
	LIST_HEAD(, lockset) lagging_locks;
	bool warned_of_locks;
	bool is_paused;      /* by `soakfs absorb off` */
	int64_t last_locked; /* when the share last granted a lock */
	int64_t last_shut;   /* when a folder last lost its owner's right to search it */
	struct counters counters;

	const struct op *dozing; /* the housekeeping thread's, while any other call is to wake it */
	pthread_t housekeeping_thread, cut_thread;
	bool has_housekeeping_thread, has_cut_thread;
	bool reclaiming, is_checkpointing;
	int failover_batches; /* a folder, or -1 */
	int usage;            /* see admin/root.h */
	uint64_t budget;      /* of all caches in its root */
	uint64_t size, segment_size;
	uint64_t index_bytes;    /* its part of `size`, as of the last housekeeping */
	int64_t next_disk_trial; /* 0 unless a failover has been noted */
	uint64_t irreducible;    /* the use of the store at which reclaiming last found nothing to free */
	uint64_t incoming;       /* bytes that are being fetched */
	int64_t next_eviction, next_room;
	uint64_t garbage; /* bytes of the store that rows have let go of since space was last reclaimed */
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
const struct cred *cred_by_id(const struct cache *cache, uint32_t id);
void cache_invalidate(struct cache *cache, uint64_t ino);
void cache_invalidate_name(struct cache *cache, uint64_t folder, const char *name);
/* See the hook. No lock may be held. */
void cache_keep(struct cache *cache, uint64_t key, int fd);
void cache_wake(struct cache *cache);
/* Starts a thread that cache_close() waits for. It ends with cache_thread_ends(), which needs the lock. */
int cache_start_thread(struct cache *cache, void *(*run)(void *), void *argument);
void cache_thread_ends(struct cache *cache);

void op_begin(struct op *op, struct cache *cache, const struct caller *caller);
/* Returns `result`, or the error of a commit. */
int64_t op_end(struct op *op, int64_t result);
/* Commits, and ends every struct inode pointer. Returns the first error of any of this op's commits. */
int op_commit(struct op *op);
/* Lets the lock go, for local work or for the share. */
void op_step_out(struct op *op);
void op_go_to_share(struct op *op);
void op_return(struct op *op);
/* Lets other calls in, during long work. */
int op_yield(struct op *op);
/* Releases the inode locks that a call takes again when it starts over, before a wait that could depend on them. */
void op_stand_back(struct op *op);
/* Waits for cache_wake(), for `longest` at most. Returns -ERESTART. */
int op_wait(struct op *op, int64_t longest);
/* The same, but it returns -EINTR once a fatal signal has come for the caller. */
int op_wait_killably(struct op *op, int64_t longest);
void op_wait_on(struct op *op, pthread_cond_t *condition, int64_t longest);
/* Makes all that is committed survive a power cut. It lets the lock go. */
int op_sync(struct op *op);
/* Moves all that is committed from the journal into the tables. It lets the lock go. */
int op_checkpoint(struct op *op);

/* Serves a call. `attempt` is an expression that uses `op`. */
#define RUN(cache, caller, attempt)                                                                                    \
	({                                                                                                             \
		struct op storage_, *op = &storage_;                                                                   \
		int64_t result_;                                                                                       \
		op_begin(op, cache, caller);                                                                           \
		do                                                                                                     \
			result_ = op->error ? op->error : (attempt);                                                   \
		while (result_ == -ERESTART);                                                                          \
		op_end(op, result_);                                                                                   \
	})

struct live *live_find(struct cache *cache, uint64_t ino);
struct live *live_get(struct cache *cache, uint64_t ino);
/* Frees it if nothing refers to it. */
void live_check(struct cache *cache, struct live *live);
bool is_open(struct cache *cache, uint64_t ino);
bool has_writers(struct cache *cache, uint64_t ino);
bool has_locks(struct cache *cache, uint64_t ino);
