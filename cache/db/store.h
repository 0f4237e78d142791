/*
 * File content on the cache disk: checksummed pieces, appended to segment files and never changed. Space comes
 * back a segment at a time. Any thread may call; no lock is held across I/O on content.
 */
#pragma once

#include "cache/db/disk.h"

/* A read checks a whole piece, so pieces are no larger than a typical read. */
#define PIECE_MAX (128 * KIB)

struct piece {
	uint32_t segment, offset, size;
	uint32_t offset_high; /* only in a shipped batch */
	uint64_t checksum;
};

/* `size` bytes of a file, from `start`, are those of `piece` from `skip`. */
struct extent {
	uint64_t start;
	uint32_t size, skip;
	struct piece piece;
};

typedef VEC(struct extent) extent_list;

uint64_t extents_size(const struct extent *extents, size_t count);

struct segment_use {
	uint32_t number;
	uint64_t size;
};

typedef VEC(struct segment_use) segment_list;

/* A segment is evicted whole, so content of different worth never shares one. */
enum tier {
	TIER_MAIN,
	TIER_BULK,
	TIER_COUNT,
};

struct store;

int store_open(int cache_folder, struct store **ret_store);
void store_close(struct store *store);
void store_set_segment_size(struct store *store, uint64_t size);
uint64_t store_used(struct store *store);

/* Appends `size` bytes, which belong at `start` in some file, and adds their extents, pinned, to `extents`. */
int store_append(struct store *store, enum tier tier, const void *data, size_t size, uint64_t start,
                 extent_list *extents);
/* Reads an extent's bytes. -EBADMSG: they are damaged or missing. */
int store_read(struct store *store, const struct extent *extent, void *buffer);
/* A pinned extent's segment is not removed. */
void store_pin(struct store *store, const struct extent *extents, size_t count);
void store_unpin(struct store *store, const struct extent *extents, size_t count);
int store_sync(struct store *store);
/* Whether a new segment could be written. */
int store_try(struct store *store);

/* The segments that are not pinned, oldest first. The one that the main tier is filling counts only with `seal`. */
void store_list(struct store *store, bool seal, segment_list *ret_segments);
/* Removes a segment, unless it is pinned. */
void store_remove(struct store *store, uint32_t number);
