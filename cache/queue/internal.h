/* What the parts of the queue share. The cache's lock guards all of it. */
#pragma once

#include "cache/inode/status.h"
#include "cache/lease/mark.h"
#include "cache/publish/publish.h"
#include "cache/queue/queue.h"

/*
 * NONE -> BUSY -> HELD -> BUSY -> NONE. From HELD it goes to YIELDING when another node or user wants the tree, and to
 * UNSURE when a beat finds the mark changed. A new daemon starts in UNSURE, which the mark on the share then settles.
 */
enum lease_state {
	LEASE_NONE,
	LEASE_BUSY, /* it is being taken or released */
	LEASE_HELD,
	LEASE_YIELDING, /* it takes no more entries, and is released once those that it has are published */
	LEASE_UNSURE,
};

struct lease {
	enum lease_state state;
	struct mark mark; /* as the share last had it */
	const struct cred *cred;
	int top; /* a handle on the top folder, or -1 */
	_Atomic int64_t
	        valid_until; /* nothing is absorbed or published after this, until a beat has reached the share */
	_Atomic int64_t progressed; /* when publishing last moved */
	uint32_t done;              /* for the next beat */
	int64_t taken, used, confirmed, next_beat;
	int64_t read_until;    /* a reader is known to be waiting */
	int64_t resume_at;     /* it is not taken again before this: another node has asked for a turn */
	struct process writer; /* the last */
	pid_t failed_writer;   /* an installer whose work was set aside, and which must not go on */
	bool is_done;          /* the writer counts as having stopped */
	bool has_keeper, has_failed;
	pthread_cond_t due;
};

struct queue {
	LIST_ENTRY(queue) link;
	struct cache *cache;
	/* These are saved as a `struct queue_row`. */
	uint32_t id, uid;
	enum queue_kind kind;
	uint64_t folder;
	uint64_t origin; /* of a tree's batches */
	uint64_t entries, withdrawals, files, bytes;
	uint64_t last_seq;
	uint64_t last_leased; /* the lease is needed until this entry is published */

	uint64_t first_seq;    /* no entry is before this one */
	uint64_t barrier_seq;  /* no entry is moved past this one */
	uint64_t urgent_seq;   /* someone waits for all up to here */
	uint64_t durable_seq;  /* the same, but shipping will do */
	uint64_t synced_seq;   /* the same, and new files that are neither closed nor synced may be left out */
	uint64_t complete_seq; /* see struct batch_run; of the last batch that is published */
	uint64_t last_removal;
	int64_t last_delaying, last_cut;
	int64_t next_follower; /* no batch is cut behind another before this time */
	uint64_t crossed;      /* a batch that the last cut would have crossed */
	bool is_hurried, is_unsaved, is_discarding;
	bool was_disturbed; /* the last cut went stale, so the next keeps the lock */
	unsigned pins;      /* calls that hold it while the lock is let go */
	struct lease lease;
	/* Where its tree was before it became trash, unless that was under an earlier daemon. */
	struct {
		uint64_t folder;
		char *name;
	} trashed;

	int error;
	char *culprit;
	uint64_t failed_attempt; /* the number that the last failed attempt started at */
	uint64_t wanted_attempt; /* someone waits for an attempt that starts after this number */
	int64_t retry_at, backoff;
	bool relieved;     /* removals have gone first since the last failure */
	int doom;          /* why it can never be published */
	int64_t abandoned; /* when entries were last dropped for that */
};

enum batch_run_kind {
	RUN_ORDERED, /* the start of the queue */
	RUN_EXPRESS, /* what a call waits for, or removals that make room */
};

enum shipping {
	SHIPPING_NONE,
	SHIPPING_BEGUN, /* the share may have its shipped batch */
	SHIPPING_DONE,
};

/*
 * CUT -> SAVED -> ATTEMPTED -> ENDED. It goes back to SAVED once its hidden names are cleared away. From CUT or SAVED
 * it ends by giving its entries back, and from ATTEMPTED by retiring them. A new daemon starts in ATTEMPTED.
 */
enum run_state {
	RUN_CUT,       /* it is only in memory */
	RUN_SAVED,     /* it has a file and a row, and the share has at most its shipped batch */
	RUN_ATTEMPTED, /* the share may have its hidden names and its steps */
	RUN_ENDED,
};

/* A batch, and the thread that publishes it. */
struct batch_run {
	LIST_ENTRY(batch_run) link;
	struct cache *cache;
	struct queue *queue;
	struct batch *batch;
	struct batch_row row;
	struct map inos, moved_folders;
	struct map changed_files; /* those that it makes, changes or takes a name from */
	uint64_t through_seq;     /* see struct selection */
	/* If it has all that could be published at some time: the queue's last entry then, and the lease's beat. */
	uint64_t complete_seq;
	uint32_t beat;
	uint64_t cut_at;  /* the last number taken before its files were read */
	uint64_t attempt; /* the number that this attempt started at */
	int64_t cut_time;
	enum run_state state;
	bool revealing;
	bool is_on_disk;   /* it was saved there, and not after a failover */
	bool is_damaged;   /* it has files that later batches leave out */
	bool in_doubt;     /* an earlier daemon may have taken steps that the rows do not show */
	bool trusts_files; /* this daemon has shipped its large files, and no other node has had them */
	bool is_outdated;  /* it is to give its entries back */
	atomic_bool is_cancelled;

	/* While the thread runs. */
	struct state_dir state_dir;
	struct shipped_batch shipped;
	bool holds_shipped;
	unsigned has_held;
	_Atomic uint32_t begun; /* see struct publication */
	int64_t touched;
	bool running, joinable;
	int result;
	unsigned waiters;
	pthread_t thread;
	struct op *op; /* the thread's */
};

/* All of a cache's queues. */
struct queues {
	LIST_HEAD(, queue) all;
	VEC(struct queue *) unsaved;
	uint32_t last_id;
	LIST_HEAD(, batch_run) runs;
	uint64_t runs_ended;        /* attempts, whatever their result, and shipments */
	struct map shipping_errors; /* uid + 1 to errno */
	struct survey *survey;
	LIST_HEAD(, lockset) lagging_locks;
	bool warned_of_locks;

	pthread_t cut_thread;
	bool has_cut_thread;
	pthread_cond_t cut_due;
	_Atomic int64_t next_paced_call; /* needs no lock */
};

/* The entries of one queue that a batch will stand for, ascending. */
struct selection {
	struct queue *queue;
	number_list seqs;
	bool follows;
	uint64_t through_seq; /* each entry up to here is in this batch or an earlier one */
	bool is_complete;     /* all is, but for open files and incomplete records */

	/* The queue as the selection began. */
	uint64_t last_seq, awaited_seq, wanted_attempt;
	uint32_t beat;
	struct read_set read_set;
	unsigned rows;
};

#define TICK (50 * MILLISECOND)
/* How long a cut that would cross another batch's paths waits before it is planned again. */
#define CROSSED_PAUSE (500 * MILLISECOND)

/* The last entry that some call is waiting for. */
static inline uint64_t awaited_seq(const struct queue *queue)
{
	return MAX(queue->urgent_seq, MAX(queue->durable_seq, queue->synced_seq));
}

/* queues.c */
struct queue *queue_will_change(struct cache *cache, struct queue *queue);
/* Frees the queues that nothing refers to. */
void queues_expire(struct cache *cache);
/* The ids of the queues of `uid`, or of ALL_USERS, that have entries. */
void queues_list(struct cache *cache, uint32_t uid, number_list *ret_ids);
uint64_t queue_origin(const struct cache *cache, const struct queue *queue);
bool queue_has_runs(struct cache *cache, const struct queue *queue);

/* entries.c */
/* Room for an entry's names. */
struct entry_text {
	char bytes[2 * (NAME_MAX + 1)];
};
void entry_decode(const struct scan *scan, struct entry *entry, struct entry_text *text);
bool entry_get(struct cache *cache, const struct queue *queue, uint64_t seq, struct entry *entry,
               struct entry_text *text);
bool entry_first(struct cache *cache, const struct queue *queue, struct entry *entry, struct entry_text *text);
/* Stores an entry again as it now is; with `at_end`, as the last of the queue. */
void entry_rewrite(struct cache *cache, struct queue *queue, struct entry *entry, bool at_end);
void entry_retire(struct cache *cache, struct queue *queue, uint64_t seq);
/* Whether it takes rights over a folder from its owner, so that work beneath must come first. */
bool entry_restricts(const struct entry *entry);
void inode_charge(struct cache *cache, struct inode *inode);

/* selection.c: a long cut lets other calls in, and comes to nothing if they get in its way */
void selection_begin(struct op *op, struct selection *selection);
/* For each row that the cut reads. It may let the lock go, and returns false if the selection is stale. */
bool selection_go_on(struct op *op, struct selection *selection);
/* These go around work that needs no row. */
void selection_step_out(struct op *op);
void selection_return(struct op *op);
bool selection_is_stale(const struct selection *selection);
void selection_end(struct op *op, struct selection *selection);

/* select.c */
/* A hash that no inode number equals; 0 for no name. */
uint64_t name_key(uint64_t folder, const char *text);
void select_ordered(struct op *op, struct selection *selection);
void select_removals(struct op *op, struct selection *selection);
void select_scope(struct op *op, const struct scope *scope, uint64_t last_seq, struct selection *selection);

/* plan.c: collapses the entries into steps */
/* NULL: the selection is stale. */
struct batch *plan_batch(struct op *op, struct selection *selection);

/* schedule.c */
/* Whether a shipped batch is not to be published yet, since its installer is still busy. */
bool batch_run_awaits_pause(const struct batch_run *run);

/* run.c */
/* NULL: a path that it needs is being moved, it would move one that is needed, or the selection is stale. */
struct batch_run *batch_run_cut(struct op *op, struct selection *selection, enum batch_run_kind kind);
struct batch_run *batch_run_new(struct cache *cache, struct queue *queue, struct batch *batch,
                                const struct batch_row *row);
void batch_run_start(struct batch_run *run);
void batch_run_free(struct batch_run *run);
struct batch_run *batch_run_holding(struct cache *cache, const struct queue *queue, uint64_t seq);

/* The run that has to run before this one can, or itself. */
struct batch_run *batch_run_first(struct batch_run *run);
/* Has this run, and those that follow it, give their entries back. */
void batch_run_outdate(struct batch_run *run);
/* These run on the run's thread, or on another with `op` set while it has none. They let the lock go. */
int batch_run_save_row(struct batch_run *run, const struct batch_row *row, bool durably);
int batch_run_forget(struct batch_run *run);
/* Retires the entries of a batch that is published, and forgets it. */
int batch_run_finish(struct batch_run *run);

/* lease.c */
/* Has a tree's queue from an earlier daemon look for its lease. */
int lease_resume(struct cache *cache, struct queue *queue);
/* Waits, on a run's thread, until the batch may be published. */
int lease_await_valid(struct batch_run *run);
/* Has the lease released if nothing needs it. Returns whether that is still to come. */
bool lease_hurry(struct cache *cache, struct queue *queue);
void leases_describe(struct cache *cache, uint32_t uid, struct status *status);

/* records.c */
/* Whether the entry makes a record's folder that has to stay out of batches for now. */
bool record_is_held_back(struct op *op, const struct queue *queue, const struct entry *entry);

/* damage.c */
/* Finds the files of the batch whose content cannot be read. Returns whether there are any. It lets the lock go. */
bool batch_run_leave_out_damaged(struct batch_run *run);

/* discard.c */
/* Has the queue emptied, since `error` will never pass. A tree's files are set aside; a cache's are dropped. */
void queue_doom(struct cache *cache, struct queue *queue, int error);
/* Does that. It lets the lock go. */
int queue_abandon(struct op *op, struct queue *queue);

/* hooks.c */
struct publication batch_run_publication(struct batch_run *run);
/* With the lock let go. */
int batch_run_go_on(void *run);

/* shipment.c: a run's shipped batch. These let the lock go. */
bool shipment_is_wanted(const struct batch_run *run);
bool queue_is_shipping(struct cache *cache, const struct queue *queue);
/* Ships the batch if that is still to do and can be done. `is_new`: no earlier attempt has begun to. */
int shipment_send(struct batch_run *run, bool is_new);
enum holding {
	HOLDING_OURS,
	HOLDING_THEIRS, /* another node is publishing it */
	HOLDING_PUBLISHED,
};
/* Makes sure that no other node publishes the batch, and catches up with what one has done. */
int shipment_hold(struct batch_run *run);
/* Removes what can be removed of the hidden names. */
void shipment_clear(struct batch_run *run);
int shipment_remove(struct batch_run *run);
void shipment_close(struct batch_run *run);

/* report.c: takes a publisher's results into the rows */
int report_steps(struct batch_run *run, uint32_t first, uint32_t end, const struct outcome *outcomes);

/* survey.c */
void survey_describe(struct cache *cache, uint32_t uid, struct status *status);
void survey_free(struct survey *survey);

/* status.c */
void notice_add(struct cache *cache, uint32_t uid, uint64_t folder, const char *name, const char *cause);
