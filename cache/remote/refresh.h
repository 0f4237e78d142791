/*
 * Takes what the share has said into the rows. `when` is a time before the share was asked: what the rows have
 * learned since stands, and so does anything queued.
 */
#pragma once

#include "cache/inode/state.h"

/* Whether `status` is of this inode, in whatever state. */
bool is_same_file(const struct inode *inode, const struct statx *status);
/* These are about the mode and the owner. */
bool has_rights_of(const struct inode *inode, const struct statx *status);
void take_rights(struct inode *inode, const struct statx *status);
void refresh_inode(struct cache *cache, struct inode *inode, const struct statx *status, int64_t when);
/* Whether a change here has made an answer about a file too old to take in, though it may hold news. Ask again. */
bool is_overtaken(const struct inode *inode, const struct statx *status, int64_t when);
/* Until then, another node could write to the file and leave its version as it is (promise 7). */
int64_t race_end(const struct inode *inode);
/* `status` NULL: there is no such name. */
void refresh_name(struct cache *cache, uint64_t folder, const char *name, const struct statx *status, int64_t when);
/* After a change that went through: the share's ctime is shown, unless publishing is still to move it. */
void follow_share_ctime(struct inode *inode);
/* This node has just changed the inode on the share, in a way that leaves its content alone. */
void note_touched(struct cache *cache, struct inode *inode);
/* This node is changing the file's content on the share, or has just done so. */
void note_written(struct cache *cache, struct inode *inode);
/* Whether it has done so since the share was last asked about the file. */
bool is_written(struct cache *cache, const struct inode *inode);
/* The same, but it also holds once the file is closed, and across a restart: `seen` may lack this node's own writes. */
bool has_unseen_writes(struct cache *cache, const struct inode *inode);
