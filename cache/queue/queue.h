/*
 * Absorbed changes, in order, and waiting for them to be published. A user has one queue for each tree, one for each
 * cache, and one for all that is in `back`. Each is published, or refused, apart from the others.
 */
#pragma once

#include "cache/inode/state.h"

/* The numbers are stored. */
enum queue_kind {
	QUEUE_BACK,
	QUEUE_TREE,
	QUEUE_CACHE, /* with no folder: the user's bytecode */
};

struct queue;

/* These numbers are stored too, and so are the flags. */
enum entry_kind {
	ENTRY_ADD,    /* `ino` gets a name; for a link, `from_folder` is where its source is */
	ENTRY_DROP,   /* it loses `from_name` */
	ENTRY_MOVE,   /* both, and `victim` loses the name */
	ENTRY_CHANGE, /* a folder's attributes, or anything about a file, changed; it is in `folder` */
};

enum entry_flag {
	ENTRY_WITHDRAWS = 1 << 0,  /* it takes away something that a plain node could run */
	ENTRY_DELAYS = 1 << 1,     /* it puts publishing off */
	ENTRY_EARLY = 1 << 2,      /* it may appear with the new folder that it is in */
	ENTRY_DISPOSABLE = 1 << 3, /* it is dropped if it loses a conflict */
	/* Format 1 gave bit 4 a meaning. */
	ENTRY_RECORD = 1 << 5,     /* it points to what was made before it, and so waits for its turn */
	ENTRY_INCOMPLETE = 1 << 6, /* it makes a record's folder, whose package is still being installed */
};

/* One change in a queue. */
struct entry {
	enum entry_kind kind;
	unsigned flags; /* enum entry_flag */
	uint32_t cred;
	uint32_t set, mode, uid, gid; /* enum attribute, and a folder's attributes as of this entry */
	pid_t writer;                 /* of an ENTRY_INCOMPLETE */
	int64_t time;
	uint64_t ino, victim, folder, from_folder;

	uint64_t seq;
	const char *name, *from_name; /* "" for none */
};

/* What a call needs to be published first. Zeros are unused slots. */
struct scope {
	uint64_t inos[4];
	uint64_t beneath[2];
	uint64_t within;                      /* a folder's own entries */
	const uint32_t *uid, *other_than_uid; /* these and the rest choose among the queues */
	const struct queue *other_than;
	bool only_back, only_trees;
	struct {
		uint64_t folder;
		const char *text;
	} names[2];
};

/* Loads the queues and the batches that were being published. On failure `*ret_message` says what to do. */
int queue_load(struct cache *cache, char **ret_message);
/* Only reads them, and sets `*message`, unless it is set, if one is damaged. */
void queue_check_batches(struct cache *cache, char **message);
/* Returns whether every entry can be read. */
bool queues_check(struct op *op, FILE *report);
/* Saves the batches that are being published once more, after a failover. */
void queue_save_batches(struct cache *cache);
int queue_start(struct cache *cache);
void queue_stop(struct cache *cache);
/* Ends the writes of files that no daemon has open any more. After a power cut, it sets such files aside. */
int queue_end_writes(struct op *op, bool has_rebooted);

/* queues.c. A pointer to a queue lasts until the lock is let go. Those that take one and change nothing accept NULL. */

/* `folder` is the top of a tree, the folder that holds a cache, or 0. */
struct queue *queue_find(struct cache *cache, uint32_t uid, enum queue_kind kind, uint64_t folder);
struct queue *queue_get(struct cache *cache, uint32_t uid, enum queue_kind kind, uint64_t folder);
struct queue *queue_by_id(struct cache *cache, uint32_t id);
/* The queue of the inode's last entry, or NULL if it has none. */
struct queue *queue_of(struct cache *cache, const struct inode *inode);
enum queue_kind queue_kind(const struct queue *queue);
bool queue_is_of(const struct queue *queue, uint32_t uid);
bool queue_id_is_of(struct cache *cache, uint32_t id, uint32_t uid);
/* Whether it is a cache's, whose changes may be dropped. */
bool queue_is_disposable(struct cache *cache, uint32_t id);
/* Each queue's totals are a row, so that mounting reads no entries. These load and store them. */
void queues_recount(struct cache *cache);
void queues_write_back(struct cache *cache);
struct queues *queues_new(void);
void queues_free(struct cache *cache);

/* The error with which the share refuses it, or 0. */
int queue_refusal(const struct queue *queue);
/* Whether it can never be published, and is about to be emptied. */
bool queue_is_doomed(const struct queue *queue);
/* The position of its last entry, or 0. */
uint64_t queue_last_seq(const struct queue *queue);
bool queue_has_user(struct cache *cache, uint32_t uid);

/* These are about all queues. */
bool queue_is_empty(struct cache *cache);
bool queue_has_batches(struct cache *cache);
bool queue_is_stuck(struct cache *cache);

/* entries.c */

void queue_add(struct op *op, struct queue *queue, const struct cred *cred, struct entry *entry);
/* An INODE_DIRTY file has been changed by `cred`. */
void queue_file_changed(struct op *op, struct inode *inode, const struct cred *cred);
/* The last writer has closed an INODE_DIRTY file, which counts in the order from here (promise 4). */
void queue_file_closed(struct op *op, struct inode *inode);
/* Whether all its entries up to a position are published. */
bool queue_has_reached(struct cache *cache, const struct queue *queue, uint64_t seq);
/* Whether a batch that is being published refers to the inode. */
bool queue_in_flight(struct cache *cache, uint64_t ino);
bool queue_is_revealing(struct cache *cache, uint64_t ino);
/* Whether its path on the share is unknown, until a batch that a crash cut short has been taken up again. */
bool queue_may_have_moved(struct cache *cache, uint64_t ino);

/* records.c: a package's record neither overtakes its files, nor what they replace (promises 3 and 4) */

/* The flags for an entry in a tree's queue, beyond those of its mode. It sets the entry's `writer`. */
unsigned record_flags(struct op *op, struct entry *entry, bool of_folder);
/* Before `name` is made or written in a tree: if it is a record, waits until what was removed has left the share. */
int record_await_withdrawals(struct op *op, uint64_t top, uint64_t folder, const char *name);
/* `entry` has been added to the queue. */
void record_note_entry(struct op *op, struct queue *queue, const struct entry *entry);

/* status.c */

struct status;
/* It may let the lock go. */
void queues_describe(struct op *op, uint64_t folder, uint32_t uid, struct status *status);

/* wait.c */

/* Publishes what is in scope, and what that depends on, ahead of the rest. Returns whether there was any. */
int queue_publish(struct op *op, const struct scope *scope);
/* The same, for a call that cannot go on as things are. Returns -ERESTART, or the share's error. */
int queue_settle(struct op *op, const struct scope *scope);
/* The same, but it returns 0 if there was nothing. That too ends every struct inode pointer. */
int queue_settle_any(struct op *op, const struct scope *scope);
/* queue_publish() and queue_settle() for one inode. */
int queue_publish_inode(struct op *op, uint64_t ino);
int queue_settle_inode(struct op *op, uint64_t ino);
/* Waits until all that is queued in the tree is shipped or published. */
int queue_ship_tree(struct op *op, uint64_t top);
/* Ends every queue's delay. Returns whether any batch is being published. */
bool queue_hurry(struct cache *cache);
/* The same, and open files are published as they stand. */
void queue_urge(struct cache *cache);
