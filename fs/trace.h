/* How long requests take: always as histograms, and one by one while `soakfs trace` is reading. */
#pragma once

#include "cache/inode/cache.h"
#include "cache/util/histogram.h"

enum call_kind {
	CALL_OTHER,
	CALL_LOOKUP,
	CALL_STAT,
	CALL_LIST,
	CALL_OPEN,
	CALL_READ,
	CALL_WRITE,
	CALL_CLOSE,
	CALL_CHANGE,
	CALL_SYNC,
	CALL_LOCK,
	CALL_KINDS,
};

extern const char *const call_kind_names[CALL_KINDS];

struct fuse_in_header;

struct trace *trace_new(struct cache *cache);
void trace_free(struct trace *trace);
/* This thread has served the request. */
void trace_add(struct trace *trace, const struct fuse_in_header *request, int64_t took, uint64_t share_calls);
const struct histogram *trace_times(const struct trace *trace, enum call_kind kind);
/*
 * Writes a line for each call of `uid`, or of ALL_USERS, that has ended since `*ticket`, and moves that on. A reader
 * starts with 0. Calls are recorded only for a few seconds after each read.
 */
void trace_read(struct trace *trace, uint32_t uid, int64_t shortest, uint64_t *ticket, FILE *out);
