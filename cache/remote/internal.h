/* What the parts of remote/ share. */
#pragma once

#include "cache/remote/fetch.h"
#include "cache/remote/watch.h"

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
bool is_settled(const struct inode *folder);
int confirm_listing(struct op *op, uint64_t ino);
