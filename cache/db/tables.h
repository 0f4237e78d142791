/*
 * LMDB's file. Each value is stored with a checksum, since LMDB has none, and calls return -EBADMSG for damage. But
 * LMDB trusts its pages, so a damaged one can crash the process.
 *
 * Reading is from a snapshot. One other thread may write meanwhile, and must not start again before the next snapshot.
 */
#pragma once

#include "cache/util/util.h"

/* LMDB's order. */
int bytes_compare(struct bytes a, struct bytes b);

struct tables;

/* `names` must outlive the result. */
int tables_open(const char *file, const char *const *names, unsigned count, struct tables **ret_tables);
void tables_close(struct tables *tables);
/* The file as of the last commit. The descriptor stays the tables' own. */
int tables_file(struct tables *tables);

enum seek {
	SEEK_EXACT,
	SEEK_FROM,
	SEEK_AFTER,
};

/* Moves the snapshot to the last commit. */
int tables_snapshot(struct tables *tables);
/* Finds a row, and replaces `key` with its key. Both last until the next snapshot. -ENOENT: there is none. */
int tables_get(struct tables *tables, unsigned table, enum seek seek, struct bytes *key, struct bytes *ret_value);
uint64_t tables_row_count(struct tables *tables, unsigned table);
/* The bytes in all tables' pages. */
uint64_t tables_size(struct tables *tables);

int tables_begin(struct tables *tables);
/* `value` NULL deletes the row. */
int tables_set(struct tables *tables, unsigned table, struct bytes key, const struct bytes *value);
/* Commits durably, unless `result` is an error. It must follow tables_begin(). */
int tables_end(struct tables *tables, int result);
