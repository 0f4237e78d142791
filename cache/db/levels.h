/*
 * The current rows, in three levels. A row in a higher one hides those below it.
 *
 *   active   in memory; it takes every change
 *   frozen   in memory; the active level as it was when a checkpoint began, or NULL
 *   tables   LMDB's file
 *
 * So a checkpoint writes the frozen level to the tables while calls go on.
 */
#pragma once

#include "cache/db/tables.h"

struct level;

struct levels {
	struct level *active, *frozen;
	struct tables *tables;
};

struct level *level_new(unsigned table_count);
void level_free(struct level *level);
/* Makes its changes in a transaction of the tables. */
int level_write(const struct level *level, struct tables *tables);

struct level_use {
	uint64_t rows, deleted, bytes;
};

struct level_use level_use(const struct level *level);

/* As tables_get(), but among the keys that share `prefix` bytes with `key`. The row lasts until the next change. */
int levels_get(const struct levels *levels, unsigned table, enum seek seek, size_t prefix, struct bytes *key,
               struct bytes *ret_value);
/* `value` NULL deletes the row. */
int levels_set(struct levels *levels, unsigned table, struct bytes key, const struct bytes *value);
uint64_t levels_row_count(const struct levels *levels, unsigned table);
/* About what tables_size() will be after a checkpoint. */
uint64_t levels_size(const struct levels *levels);
