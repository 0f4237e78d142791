/* What the calls on names share. */
#pragma once

#include "cache/fetch/fetch.h"
#include "cache/policy.h"
#include "cache/queue/queue.h"
#include "cache/tree/tree.h"

enum route {
	ROUTE_THROUGH,
	ROUTE_QUEUE,
	ROUTE_LOCAL,
};

/* A change of names, described as the entry that it would be in the queue. Its `ino` is 0 for a new inode. */
struct change {
	struct entry entry;
	bool of_folder;
	bool exclusive; /* it may be somebody's lock */

	/* route_change() sets these, and the entry's flags. */
	enum route route;
	struct verdict verdict;
	bool below_burst;
};

/* route.c: the one decision between absorbing and going through. Returns 0 once nothing stands in the way. */
int route_change(struct op *op, struct change *change);
/* Waits for other users' queued changes to the inode, to the folders above it and, if `beneath`, to all below. */
int await_other_users(struct op *op, uint64_t ino, bool beneath);

/* through.c: each makes the change on the share, and sets `entry.ino` for a new inode */
int through_make(struct op *op, struct change *change, const struct making *making, int *ret_fd);
int through_link(struct op *op, const struct change *change);
int through_remove(struct op *op, const struct change *change);
int through_rename(struct op *op, const struct change *change, unsigned flags);

/* lookup.c */
void describe(struct op *op, const struct inode *inode, struct found *found);
/* Commits, then describes the inode that has just been given a name, and counts the lookup. */
int hand_out(struct op *op, uint64_t ino, struct found *found);
/* -ENAMETOOLONG, or -EPERM for a name that is the publisher's. */
int check_name(const char *name);

/* attr.c */
int set_attributes_of(struct op *op, uint64_t ino, const struct setting *setting);

/* list.c */
void listings_free(struct cache *cache);
/* Whether a reader, or a call that lists it on the share, counts on its rows to stay. */
bool folder_is_being_read(struct cache *cache, uint64_t folder);
