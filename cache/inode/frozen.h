/*
 * Files and folders that a user has declared unchanging (promise 7). Whatever the share has said of them since stays
 * true for that user's calls. The kernel, whose caches all users share, is told of no longer lifetimes.
 */
#pragma once

#include "cache/inode/state.h"

struct frozen_paths *frozen_paths_new(void);
void frozen_paths_free(struct frozen_paths *paths);
void frozen_load(struct cache *cache);
/* They are numbered from 0. NULL past the last. */
const struct frozen_row *frozen_at(const struct cache *cache, size_t which);
/* -EDQUOT: the user has too many. */
int frozen_add(struct op *op, uint64_t ino);
/* Ends the caller's declarations at, above and beneath an inode. Returns how many there were. */
int frozen_remove(struct op *op, uint64_t ino);
/* Sets `op->frozen_since`, for a call that only reads the inode. */
void frozen_enter(struct op *op, uint64_t ino);
/* Whether an answer from the time `stamp` stands for this call, however old it is. */
bool frozen_covers(const struct op *op, int64_t stamp);
/* The inode is being changed on this node, which ends everyone's declarations at and above it. */
void frozen_note_change(struct cache *cache, uint64_t ino);
