/* What the parts of remote/ share. */
#pragma once

#include "cache/remote/fetch.h"
#include "cache/remote/remote.h"
#include "cache/remote/watch.h"

struct remote {
	struct map watches; /* by a tree's top */
	struct map grants;  /* see rights.c */
	struct map volumes; /* the share's other devices, each to its number */
	int64_t last_shut;  /* when a folder last lost its owner's right to search it */
	int64_t chown_tried;
	bool may_chown; /* root may, as of that time */
	unsigned overdue_queries;
};

/* Negative once an answer from the time `stamp` is too old for this call. */
int64_t time_left(const struct op *op, int64_t stamp, int64_t ttl);
/* A miss or a listing from before this does not show what the last holder of a lock has made. */
int64_t last_lock(const struct op *op);

/* listings.c */
int64_t last_asked(const struct inode *folder);
int64_t listing_time_left(struct op *op, const struct inode *folder, bool is_known);
bool is_worth_listing(struct op *op, const struct inode *folder);
/* The share has taken this long over one of the folder's files. */
void note_stat_time(struct op *op, uint64_t folder, int64_t took);
/* Returns -ERESTART if it has listed the folder, since asking for its files one by one has cost as much. */
int list_for_stats(struct op *op, const struct inode *folder);
bool is_being_listed(struct op *op, const struct inode *folder);
/* Lists the folder, or waits for another call that is doing so. */
int list_or_await(struct op *op, const struct inode *folder);
bool is_settled(const struct inode *folder);
int confirm_listing(struct op *op, uint64_t ino);
