/*
 * A shipped batch is a file in its owner's part of the state folder. Its name says who holds it and how far publishing
 * has come, so a rename both records progress and proves that nobody else has claimed it.
 */
#pragma once

#include "cache/batch/batch.h"

#define SHIPPED_NAME_SIZE 128
#define HEARTBEAT (10 * SECOND)
/* A holder that has not touched its shipped batch for this long is taken to be lost. */
#define USUAL_SILENCE (120 * SECOND)

enum shipped_batch_kind {
	SHIPPED_WHOLE,
	SHIPPED_PART,  /* it is being written */
	SHIPPED_DONE,  /* an empty folder, which tells the batch's own node that another has published it */
	SHIPPED_TRASH, /* a tree that has been removed, and is being emptied; see queue/trash.h */
	SHIPPED_FILE,  /* one large file of a batch */
};

struct shipped_batch {
	enum shipped_batch_kind kind;
	uint64_t origin, order; /* the queue that it was cut from, and its place among that one's batches */
	uint64_t id;
	uint64_t holder; /* 0: nobody */
	struct progress progress;
	uint32_t node; /* of a SHIPPED_FILE */
};

typedef VEC(struct shipped_batch) shipped_batch_list;

/* An origin is the id of a cache, whose last bits tell one tree's queue from the cache's others. */
#define ORIGIN_QUEUE_BITS 20

static inline bool is_origin_of(uint64_t origin, uint64_t cache_id)
{
	return cache_id && origin >> ORIGIN_QUEUE_BITS == cache_id >> ORIGIN_QUEUE_BITS;
}

/* A user's folder. */
struct state_dir {
	int fd;
	const struct cred *cred;
};

const char *shipped_batch_name(const struct shipped_batch *shipped, char name[static SHIPPED_NAME_SIZE]);
/* Sorted by origin, then order. -EAGAIN: the folder kept changing, so some may be missing. */
int shipped_batches_list(struct state_dir state_dir, shipped_batch_list *ret_shipped);
/* How long ago its holder last gave a sign of life. */
int64_t shipped_batch_silence(struct state_dir state_dir, const struct shipped_batch *shipped);

/* These give -ESRCH if it is no longer as `shipped` says: another node has claimed it. */
int shipped_batch_touch(struct state_dir state_dir, const struct shipped_batch *shipped);
int shipped_batch_change(struct state_dir state_dir, struct shipped_batch *shipped, const struct shipped_batch *wanted);
int shipped_batch_mark(struct state_dir state_dir, struct shipped_batch *shipped, uint64_t holder,
                       const struct progress *progress);

/* Removes everything of a batch's, its main file first, but for a SHIPPED_DONE. */
int shipped_batches_remove(struct state_dir state_dir, uint64_t id);

/* In a shipped batch, an extent's piece is all of its bytes: in a file of its own, or at this offset after the plan. */
static inline uint64_t piece_offset(const struct piece *piece)
{
	return (uint64_t)piece->offset_high << 32 | piece->offset;
}
