/*
 * The cache is never needed to reach the share (promise 11).
 *
 *            a write fails, or the folder is removed
 *   ON DISK ----------------------------------------> FAILED OVER
 *      |    <----------------------------------------      the index is in `failover_dir`; what is queued is
 *      |     the queue is empty, and the disk works         published, and nothing new is absorbed or kept
 *      v
 *   BROKEN   the index is damaged: the daemon sets the cache aside, and the share is covered again with a new one
 */
#pragma once

#include "cache/inode/state.h"

/* The folder that the index of the cache in `config` would fail over to. The caller frees it. */
char *failover_path(const struct config *config);
bool has_failed_over(const struct cache *cache);
/* It may not after a failover, or when an admin has turned that off. */
bool may_absorb(const struct cache *cache);
/* The cache disk has refused a write. Returns -ERESTART if the call can go on without that disk, or else `error`. */
int failover_begin(struct op *op, int error);
/* Where batches are saved now. */
int failover_batch_folder(struct cache *cache);
