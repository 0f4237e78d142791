/* What the calls on names share. */
#pragma once

#include "cache/inode/policy.h"
#include "cache/queue/lease.h"
#include "cache/queue/queue.h"
#include "cache/queue/trash.h"
#include "cache/remote/fetch.h"
#include "cache/remote/watch.h"
#include "cache/vfs/tree/tree.h"

enum route {
	ROUTE_THROUGH,
	ROUTE_QUEUE,
	ROUTE_LOCAL,
};

/* A change of names, described as the entry that it would be in a queue. Its `ino` is 0 for a new inode. */
struct change {
	struct entry entry;
	bool of_folder;
	/* route_change() sets these, and the entry's flags. */
	enum route route;
	struct queue *queue;
	struct policy policy;
	char trash_name[SHIPPED_NAME_SIZE]; /* unless it is empty, a removal goes through as a rename to that */
	struct {
		uint64_t top;
		bool moves;
	} versions[2]; /* the trees whose versions it bears on without a lease; see watch_note_change() */
};

/* route.c: the one decision between absorbing and going through. Returns 0 once nothing stands in the way. */
int route_change(struct op *op, struct change *change);

/* depend.c: each returns 0 once no queued change stands in the way */
int await_queues(struct op *op, const struct change *change, bool leaves_rules);
int await_other_queues(struct op *op, const struct change *change);
int await_name(struct op *op, uint64_t folder, const char *name, const struct queue *other_than);
/* Waits for another user's queued changes to the inode. */
int await_other_user(struct op *op, const struct inode *inode);
/* Whether the share is not yet in the state that the change starts from. */
bool depends_on_queue(struct cache *cache, const struct entry *entry);

/* through.c: each makes the change on the share, and sets `entry.ino` for a new inode */
int through_make(struct op *op, struct change *change, const struct create_args *args, int *ret_fd);
int through_link(struct op *op, const struct change *change);
int through_remove(struct op *op, const struct change *change);
int through_rename(struct op *op, const struct change *change, unsigned flags);

/* trash.c: it makes the change a move */
int through_trash(struct op *op, struct change *change);

/* lookup.c */
void describe(struct op *op, const struct inode *inode, struct entry_reply *found);
/* For how long the kernel may keep a name that is fresh for `valid`. `inode` is what it names, or NULL. */
int64_t name_validity(struct op *op, uint64_t folder, const char *name, const struct inode *inode, int64_t valid);
/* A file is governed by the name that it was last reached by; but a name in a cache does not replace one that it still
 * has. */
void follow_link(struct cache *cache, struct inode *inode, uint64_t folder, const char *text);
void count_lookup(struct op *op, struct inode *inode);
/* Commits, then describes the inode that has just been given a name, and counts the lookup. */
int fill_entry_reply(struct op *op, uint64_t ino, struct entry_reply *found);
/* -ENAMETOOLONG, or -EPERM for a name that is reserved. */
int check_name(const char *name);

/* attr.c */
int set_attributes_of(struct op *op, uint64_t ino, const struct setting *setting);
