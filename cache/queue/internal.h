/* What the parts of the queue share. The cache's lock guards all of it. */
#pragma once

#include "cache/publish/publish.h"
#include "cache/queue/queue.h"

struct user {
	uint32_t uid;
	uint64_t entries, ordering, files, bytes;
	uint64_t last_seq;
	uint64_t barrier_seq; /* no entry is moved past this one */
	uint64_t urgent_seq;  /* someone waits for all up to here */
	int64_t last_delaying;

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

/* The stored part of a lane. */
struct batch_row {
	uint32_t kind;
	uint32_t finished; /* its entries are being retired */
	struct progress progress;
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
	bool saved, attempted, revealing;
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
void entry_retire(struct cache *cache, struct user *user, uint64_t seq);
/* Whether it takes rights over a folder from its owner, so that work beneath must come first. */
bool entry_restricts(const struct entry *entry);
void inode_charge(struct cache *cache, struct inode *inode);

/* select.c */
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

/* report.c: takes a publisher's results into the rows */
int report_steps(struct op *op, const struct batch *batch, uint32_t first, uint32_t end,
                 const struct outcome *outcomes);

/* status.c */
void notice_add(struct cache *cache, uint32_t uid, uint64_t folder, const char *name, const char *cause);
