/*
 * LMDB's file and its one long write transaction. Each value is stored with a checksum, since LMDB has none.
 * Calls return -EBADMSG for damage, after which only tables_close() may follow.
 */
#pragma once

#include "cache/util/util.h"

struct bytes {
	const void *data;
	size_t size;
};

struct tables;

/* `names` must outlive the result. */
int tables_open(const char *file, const char *const *names, unsigned count, struct tables **ret_tables);
void tables_close(struct tables *tables);

/* Drops the transaction in progress, if there is one, and starts another. */
int tables_begin(struct tables *tables);
int tables_commit(struct tables *tables);

enum seek {
	SEEK_EXACT,
	SEEK_FROM,
	SEEK_AFTER,
};

/* Finds a row, and replaces `key` with its key. Both last until the next change. -ENOENT: there is none. */
int tables_get(struct tables *tables, unsigned table, enum seek seek, struct bytes *key, struct bytes *ret_value);
/* `value` NULL deletes the row. */
int tables_set(struct tables *tables, unsigned table, struct bytes key, const struct bytes *value);

uint64_t tables_row_count(struct tables *tables, unsigned table);
/* The bytes in all tables' pages. */
uint64_t tables_size(struct tables *tables);

/* The file as of the last commit. The descriptor stays the tables' own. */
int tables_file(struct tables *tables);
