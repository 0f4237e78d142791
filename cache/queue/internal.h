/* What the parts of the queue share. The cache's lock guards all of it. */
#pragma once

#include "cache/publish/publish.h"
#include "cache/queue/queue.h"
#include "cache/status.h"

struct user {
	uint32_t uid;
	uint64_t entries, ordering, files, bytes;
	uint64_t last_seq;
	uint64_t barrier_seq; /* no entry is moved past this one */
	uint64_t urgent_seq;  /* someone waits for all up to here */
	uint64_t durable_seq; /* the same, but shipping will do */
	uint64_t last_removal;
	int64_t last_delaying;
	int64_t next_follower; /* no batch is cut behind another before this time */
	bool is_unsaved, is_discarding;
	int shipping_error;

	int error;
	char *culprit;
	uint64_t failed_attempt; /* the number that the last failed attempt started at */
	uint64_t wanted_attempt; /* someone waits for an attempt that starts after this number */
	int64_t retry_at, backoff;
	bool relieved; /* removals have gone first since the last failure */
};

enum lane_kind {
	LANE_ORDERED, /* the start of the queue */
	LANE_EXPRESS, /* what a call waits for, or removals that make room */
};

enum shipping {
	SHIPPING_NONE,
	SHIPPING_BEGUN, /* the share may have its parcel */
	SHIPPING_DONE,
};

/* The stored part of a lane. */
struct batch_row {
	uint32_t kind;
	uint32_t finished; /* its entries are being retired */
	struct progress progress;
	uint16_t shipping;
	uint16_t follows; /* it starts from the state that the user's earlier batches will leave */
	uint64_t order;
};

/* A batch, and the thread that publishes it. */
struct lane {
	LIST_ENTRY(lane) link;
	struct cache *cache;
	struct user *user;
	struct batch *batch;
	struct batch_row row;
	struct map inos, moved_folders;
	uint64_t cut_at;  /* the last number taken before its files were read */
	uint64_t attempt; /* the number that this attempt started at */
	int64_t cut_time;
	bool saved, attempted, revealing;
	bool trusts_files; /* this daemon has shipped its large files, and no other node has had them */
	bool is_outdated;  /* it is to give its entries back */
	atomic_bool is_cancelled;

	/* While the thread runs. */
	struct depot depot;
	struct parcel parcel;
	bool holds_parcel;
	unsigned has_held;
	_Atomic uint32_t begun; /* see struct publication */
	int64_t touched;
	bool running, joinable, ended;
	int result;
	unsigned waiters;
	pthread_t thread;
	struct op *op; /* the thread's */
};

/* The entries of one user that a batch will stand for, ascending. */
struct selection {
	struct user *user;
	number_list seqs;
	bool follows;
};

/* entries.c */
struct user *user_get(struct cache *cache, uint32_t uid);
struct user *user_find(struct cache *cache, uint32_t uid);
/* Room for an entry's names. */
struct entry_text {
	char bytes[2 * (NAME_MAX + 1)];
};
void entry_decode(const struct scan *scan, struct entry *entry, struct entry_text *text);
bool entry_get(struct cache *cache, uint32_t uid, uint64_t seq, struct entry *entry, struct entry_text *text);
/* The user's first entry. */
bool entry_first(struct cache *cache, uint32_t uid, struct entry *entry, struct entry_text *text);
void entry_add(struct op *op, const struct cred *cred, struct entry *entry);
void entry_retire(struct cache *cache, struct user *user, uint64_t seq);
/* Whether it takes rights over a folder from its owner, so that work beneath must come first. */
bool entry_restricts(const struct entry *entry);
void inode_charge(struct cache *cache, struct inode *inode);

/* select.c */
/* A hash that no inode number equals; 0 for no name. */
uint64_t name_key(uint64_t folder, const char *text);
void select_ordered(struct op *op, struct selection *selection);
void select_removals(struct op *op, struct selection *selection);
void select_scope(struct op *op, const struct scope *scope, uint64_t last_seq, struct selection *selection);

/* plan.c: collapses the entries into steps */
struct batch *plan_batch(struct op *op, const struct selection *selection);

/* lane.c */
/* NULL: a path that it needs is being moved, or it would move one that is needed. */
struct lane *lane_cut(struct op *op, const struct selection *selection, enum lane_kind kind);
struct lane *lane_new(struct cache *cache, struct batch *batch, const struct batch_row *row);
void lane_run(struct lane *lane);
void lane_free(struct lane *lane);
struct lane *lane_holding(struct cache *cache, uint32_t uid, uint64_t seq);

/* The lane that has to run before this one can, or itself. */
struct lane *lane_first(struct lane *lane);
/* Has this lane, and those that follow it, give their entries back. */
void lane_outdate(struct lane *lane);
/* These run on the lane's thread, or on another with `op` set while it has none. They let the lock go. */
int lane_save_row(struct lane *lane, const struct batch_row *row, bool durably);
int lane_forget(struct lane *lane);

/* hooks.c */
struct publication lane_publication(struct lane *lane);
/* With the lock let go. */
int lane_go_on(void *lane);

/* shipment.c: a lane's parcel. These let the lock go. */
bool shipment_is_wanted(const struct lane *lane);
/* Ships the batch if that is still to do and can be done. `is_new`: no earlier attempt has begun to. */
int shipment_send(struct lane *lane, bool is_new);
enum holding {
	HOLDING_OURS,
	HOLDING_THEIRS, /* another node is publishing it */
	HOLDING_PUBLISHED,
};
/* Makes sure that no other node publishes the batch, and catches up with what one has done. */
int shipment_hold(struct lane *lane);
/* Removes what can be removed of the hidden names. */
void shipment_clear(struct lane *lane);
int shipment_remove(struct lane *lane);
void shipment_close(struct lane *lane);

/* report.c: takes a publisher's results into the rows */
int report_steps(struct lane *lane, uint32_t first, uint32_t end, const struct outcome *outcomes);

/* survey.c */
void survey_describe(struct cache *cache, uint32_t uid, struct status *status);
void survey_free(struct survey *survey);

/* status.c */
void problem_add(const struct cache *cache, problem_list *list, uint32_t uid, const char *path, const char *cause);
void notice_add(struct cache *cache, uint32_t uid, uint64_t folder, const char *name, const char *cause);
