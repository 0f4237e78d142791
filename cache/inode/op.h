/*
 * How a call holds the cache. It checks everything first and changes rows last, all in one transaction under the
 * cache's mutex. When it needs the share, or must wait, it commits and lets the mutex go, which ends every struct inode
 * pointer. It then returns -ERESTART, and RUN() starts it over. What must hold meanwhile is kept by the locks of
 * ilock.h.
 */
#pragma once

#include "cache/inode/cache.h"
#include "cache/inode/ilock.h"
#include "cache/inode/intent.h"
#include "cache/inode/process.h"
#include "cache/util/lock.h"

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
	bool is_publisher;      /* so it must not wait for the queue */
	bool takes_stale;       /* the share hangs */
	bool asks_server;       /* about the name that it looks up, past every cache */
	bool is_in_fast_streak; /* see prefetch/opens.c */
	bool wants_lease;       /* of the tree that it waits for, or wants nobody to have it */

	/* What it has found out or tried already, and must not do again when it starts over. */
	bool cannot_lease;
	bool cannot_queue;                /* the publisher could not do as the caller may */
	bool cannot_copy, cannot_connect; /* the open file that it is removing */
	bool cannot_list, cannot_trash;   /* the folder that it is removing */
	bool has_readied_trash;
	bool has_anchored, has_borrowed, has_probed, has_published, has_listed, has_hinted, has_reaped,
	        has_asked_server;
	bool has_drained; /* the queue of the owner of a folder that it is shutting */
	unsigned queries; /* that it has sent */
	unsigned fetches, reopenings;
	uint64_t asked_pack; /* one more than the position that it last asked a pack for */
	uint64_t made_room;  /* one more than the cache's `runs_ended` when it last tried */
};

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
