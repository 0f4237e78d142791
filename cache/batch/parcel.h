/*
 * A parcel is a batch in its owner's part of the state folder. Its name says who holds it and how far publishing has
 * come, so a rename both records progress and proves that nobody else has claimed it.
 */
#pragma once

#include "cache/batch/batch.h"

#define PARCEL_NAME_SIZE 128
#define HEARTBEAT (10 * SECOND)
/* A holder that has not touched its parcel for this long is taken to be lost. */
#define USUAL_SILENCE (120 * SECOND)

enum parcel_kind {
	PARCEL_WHOLE,
	PARCEL_PART, /* it is being written */
	PARCEL_DONE, /* an empty folder, which tells the batch's own node that another has published it */
	PARCEL_FILE, /* one large file of a batch */
};

struct parcel {
	enum parcel_kind kind;
	uint64_t origin, order; /* the queue that it was cut from, and its place among that one's batches */
	uint64_t id;
	uint64_t holder; /* 0: nobody */
	struct progress progress;
	uint32_t node; /* of a PARCEL_FILE */
};

typedef VEC(struct parcel) parcel_list;

/* An origin is the id of a cache, whose last bits tell one tree's queue from the cache's others. */
#define ORIGIN_QUEUE_BITS 20

static inline bool is_origin_of(uint64_t origin, uint64_t cache_id)
{
	return cache_id && origin >> ORIGIN_QUEUE_BITS == cache_id >> ORIGIN_QUEUE_BITS;
}

/* A user's folder. */
struct depot {
	int fd;
	const struct cred *cred;
};

const char *parcel_name(const struct parcel *parcel, char name[static PARCEL_NAME_SIZE]);
/* Sorted by origin, then order. -EAGAIN: the folder kept changing, so some may be missing. */
int parcels_list(struct depot depot, parcel_list *ret_parcels);
/* How long ago its holder last gave a sign of life. */
int64_t parcel_silence(struct depot depot, const struct parcel *parcel);

/* These give -ESRCH if it is no longer as `parcel` says: another node has claimed it. */
int parcel_touch(struct depot depot, const struct parcel *parcel);
int parcel_change(struct depot depot, struct parcel *parcel, const struct parcel *wanted);
int parcel_mark(struct depot depot, struct parcel *parcel, uint64_t holder, const struct progress *progress);

/* Removes everything of a batch's, its parcel first, but for a PARCEL_DONE. */
int parcels_remove(struct depot depot, uint64_t id);

/* In a parcel, an extent's piece is all of its bytes: in a file of its own, or at this offset after the plan. */
static inline uint64_t piece_offset(const struct piece *piece)
{
	return (uint64_t)piece->offset_high << 32 | piece->offset;
}
