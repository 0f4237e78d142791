#include "cache/db/levels.h"

#include <string.h>

#include "cache/db/memtable.h"

/* A row's header and checksum in LMDB, whose pages are about two thirds full. */
#define ROW_OVERHEAD 14
#define STORED_SIZE(key, value) (int64_t)(((key).size + (value).size + ROW_OVERHEAD) * 3 / 2)

struct level {
	unsigned table_count;
	int64_t added_size;

	struct {
		struct memtable changes;
		int64_t added_rows;
	} each[];
};

struct level *level_new(unsigned table_count)
{
	struct level *level = xcalloc(1, sizeof(*level) + table_count * sizeof(*level->each));

	level->table_count = table_count;
	return level;
}

void level_free(struct level *level)
{
	for (unsigned i = 0; level && i < level->table_count; i++)
		memtable_clear(&level->each[i].changes);
	free(level);
}

int level_write(const struct level *level, struct tables *tables)
{
	int r = 0;

	for (unsigned i = 0; level && i < level->table_count; i++) {
		struct memrow *row = memtable_seek(&level->each[i].changes, SEEK_FROM, (struct bytes){0});

		for (; row && r >= 0; row = memtable_next(row)) {
			struct bytes value = memrow_value(row);

			r = tables_set(tables, i, row->key, row->is_deleted ? NULL : &value);
		}
	}
	return r;
}

struct level_use level_use(const struct level *level)
{
	struct level_use use = {0};

	for (unsigned i = 0; i < level->table_count; i++) {
		use.rows += level->each[i].changes.count;
		use.deleted += level->each[i].changes.deleted;
		use.bytes += level->each[i].changes.bytes;
	}
	return use;
}

static struct memrow *seek_in(const struct level *level, unsigned table, enum seek seek, struct bytes key)
{
	return level ? memtable_seek(&level->each[table].changes, seek, key) : NULL;
}

static int read_row(const struct memrow *row, struct bytes *ret_value)
{
	*ret_value = memrow_value(row);
	return row->is_deleted ? -ENOENT : 0;
}

static int get_below(const struct levels *levels, unsigned table, struct bytes key, struct bytes *ret_value)
{
	const struct memrow *row = seek_in(levels->frozen, table, SEEK_EXACT, key);

	return row ? read_row(row, ret_value) : tables_get(levels->tables, table, SEEK_EXACT, &key, ret_value);
}

/* The nearest row of any level. Returns 1 if it is one that says that it is deleted. */
static int get_nearest(const struct levels *levels, unsigned table, enum seek seek, struct bytes *key,
                       struct bytes *ret_value)
{
	const struct memrow *rows[] = {seek_in(levels->frozen, table, seek, *key),
	                               seek_in(levels->active, table, seek, *key)};
	int r = tables_get(levels->tables, table, seek, key, ret_value);

	for (size_t i = 0; i < ARRAY_SIZE(rows) && (r >= 0 || r == -ENOENT); i++) {
		if (rows[i] && (r < 0 || bytes_compare(rows[i]->key, *key) <= 0)) {
			*key = rows[i]->key;
			r = read_row(rows[i], ret_value) < 0;
		}
	}
	return r;
}

int levels_get(const struct levels *levels, unsigned table, enum seek seek, size_t prefix, struct bytes *key,
               struct bytes *ret_value)
{
	const void *start = key->data;

	if (seek == SEEK_EXACT) {
		const struct memrow *row = seek_in(levels->active, table, seek, *key);

		return row ? read_row(row, ret_value) : get_below(levels, table, *key, ret_value);
	}
	for (;; seek = SEEK_AFTER) {
		int r = get_nearest(levels, table, seek, key, ret_value);

		if (r >= 0 && (key->size < prefix || memcmp(key->data, start, prefix) != 0))
			return -ENOENT;
		if (r <= 0)
			return r;
	}
}

int levels_set(struct levels *levels, unsigned table, struct bytes key, const struct bytes *value)
{
	struct level *level = levels->active;
	struct memtable *changes = &level->each[table].changes;
	struct memrow *row = memtable_seek(changes, SEEK_EXACT, key);
	struct bytes old;
	int below = row && value ? 0 : get_below(levels, table, key, &old);

	if (below < 0 && below != -ENOENT)
		return below;
	bool existed = (row ? read_row(row, &old) : below) >= 0;

	level->each[table].added_rows += !!value - existed;
	level->added_size += (value ? STORED_SIZE(key, *value) : 0) - (existed ? STORED_SIZE(key, old) : 0);
	if (value || below >= 0)
		memtable_set(changes, row, key, value);
	else if (row)
		memtable_remove(changes, row);
	return 0;
}

uint64_t levels_row_count(const struct levels *levels, unsigned table)
{
	return tables_row_count(levels->tables, table) + levels->active->each[table].added_rows +
	       (levels->frozen ? levels->frozen->each[table].added_rows : 0);
}

uint64_t levels_size(const struct levels *levels)
{
	int64_t added = levels->active->added_size + (levels->frozen ? levels->frozen->added_size : 0);

	return MAX((int64_t)tables_size(levels->tables) + added, 0);
}
