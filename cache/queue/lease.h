/*
 * The leases that this node holds (promise 13). One belongs to a tree's queue, and has a thread that beats, and that
 * releases it once the queue is published and its writer has stopped.
 */
#pragma once

#include "cache/queue/queue.h"

/*
 * Before the caller changes a name in a tree. Returns 0 once no other node or user absorbs there, and gives the queue
 * if the caller has the lease. It has none without `take`, where the share refuses one, or where the holder is stuck.
 */
int lease_acquire(struct op *op, struct policy tree, bool take, struct queue **ret_queue);
/* Returns 0 once no node has the lease, but one that is stuck. */
int lease_await_end(struct op *op, struct policy tree);
/* The user's queue in the tree, if it has the lease and can take entries. */
struct queue *lease_queue(struct cache *cache, uint64_t top, uint32_t uid);
bool lease_is_held_by(struct cache *cache, uint64_t top, uint32_t uid);
bool lease_is_here(struct cache *cache, uint64_t top);
/* Whether it is here, and is not about to be released. */
bool lease_is_in_use(struct cache *cache, uint64_t top);
