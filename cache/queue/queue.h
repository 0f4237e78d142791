/* Each user's absorbed changes, in order, and waiting for them to be published. */
#pragma once

#include "cache/state.h"

enum entry_kind {
	ENTRY_ADD,    /* `ino` gets a name; for a link, `from_folder` is where its source is */
	ENTRY_DROP,   /* it loses `from_name` */
	ENTRY_MOVE,   /* both, and `victim` loses the name */
	ENTRY_CHANGE, /* a folder's attributes, or anything about a file, changed; it is in `folder` */
};

enum entry_flag {
	ENTRY_ORDERS = 1 << 0,     /* the user's later changes queue behind it */
	ENTRY_DELAYS = 1 << 1,     /* it puts publishing off by `delay` */
	ENTRY_EARLY = 1 << 2,      /* it may appear with the new folder that it is in */
	ENTRY_DISPOSABLE = 1 << 3, /* it is dropped if it loses a conflict */
	ENTRY_BURST = 1 << 4,
};

struct entry {
	/* These are stored, and the two names after them. */
	uint32_t kind, flags;
	uint32_t cred;
	uint32_t set, mode, uid, gid; /* enum attribute, and a folder's attributes as of this entry */
	uint32_t unused;
	int64_t time;
	uint64_t ino, victim, folder, from_folder;

	uint64_t seq;
	const char *name, *from_name; /* "" for none */
};

/* What a call needs to be published first. Zeros are unused slots. */
struct scope {
	uint64_t inos[4];
	uint64_t beneath[2];
	uint64_t within;     /* a folder's own entries */
	const uint32_t *uid; /* only of this user's queue */
	struct {
		uint64_t folder;
		const char *text;
	} names[2];
};

/* Loads the queues and the batches that were being published. On failure `*ret_message` says what to do. */
int queue_load(struct cache *cache, char **ret_message);
/* Only reads them, and sets `*message`, unless it is set, if one is damaged. */
void queue_check_batches(struct cache *cache, char **message);
int queue_start(struct cache *cache);
void queue_stop(struct cache *cache);
/* Each user's totals are a row, so that mounting reads no entries. These load and store them. */
void queue_recount(struct cache *cache);
void queue_write_back(struct cache *cache);
/* Ends the writes of files that no daemon has open any more. After a power cut, it sets such files aside (I11). */
int queue_end_writes(struct op *op);

/* Appends an entry to the caller's queue. */
void queue_add(struct op *op, struct entry *entry);
/* An INODE_OWN file has been changed by `cred`. */
void queue_file_changed(struct op *op, struct inode *inode, const struct cred *cred);
/* The last writer has closed an INODE_OWN file, which counts in the order from here (I4). */
void queue_file_closed(struct op *op, struct inode *inode);

/* Whether the user's changes of names must queue behind earlier ones. */
bool queue_orders(struct cache *cache, uint32_t uid);
/* The error with which the share refuses the user's queue, or 0. */
int queue_refusal(struct cache *cache, uint32_t uid);
/* Whether a batch that is being published refers to the inode. */
bool queue_in_flight(struct cache *cache, uint64_t ino);
bool queue_is_revealing(struct cache *cache, uint64_t ino);
/* Whether a burst or a tool has added to the user's queue within the last second. */
bool queue_is_growing(const struct op *op, uint32_t uid);
bool queue_is_empty(struct cache *cache);
/* Whether the last attempt to publish some queue has failed. */
bool queue_is_stuck(struct cache *cache);
bool queue_has_others(struct cache *cache, uint32_t uid);
/* The position of the user's last entry, and whether all up to a position are published. */
uint64_t queue_last_seq(struct cache *cache, uint32_t uid);
bool queue_has_reached(struct cache *cache, uint32_t uid, uint64_t seq);

/* Publishes what is in scope, and what that depends on, ahead of the rest. Returns whether there was any. */
int queue_publish(struct op *op, const struct scope *scope);
/* The same, for a call that cannot go on as things are. Returns -ERESTART, or the share's error. */
int queue_settle(struct op *op, const struct scope *scope);
/* Ends every queue's delay. Returns whether any batch is being published. */
bool queue_hurry(struct cache *cache);
