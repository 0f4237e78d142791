/*
 * All that the inode and remote layers need from those above them. admin/cache.c fills it in. The functions of the same
 * names in queue/queue.h, queue/lease.h and prefetch/prefetch.h say what each does.
 */
#pragma once

#include "cache/share/cred.h"

struct cache;
struct inode;
struct op;

struct upcalls {
	void (*queues_write_back)(struct cache *cache);
	void (*queues_recount)(struct cache *cache);
	bool (*queue_in_flight)(struct cache *cache, uint64_t ino);
	bool (*queue_may_have_moved)(struct cache *cache, uint64_t ino);
	bool (*queue_is_disposable)(struct cache *cache, uint32_t id);
	bool (*queue_id_is_of)(struct cache *cache, uint32_t id, uint32_t uid);
	/* These two wait for the queue. */
	int (*queue_settle_inode)(struct op *op, uint64_t ino);
	int (*queue_publish_inode)(struct op *op, uint64_t ino);

	bool (*lease_is_here)(struct cache *cache, uint64_t top);
	bool (*lease_is_in_use)(struct cache *cache, uint64_t top);
	bool (*lease_is_held_by)(struct cache *cache, uint64_t top, uint32_t uid);

	void (*prefetch_members_wanted)(struct op *op);
	bool (*prefetch_make_room)(struct op *op, const struct cred *cred);
};
