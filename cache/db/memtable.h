/* The rows of one table that have changed lately, in memory and in order. */
#pragma once

#include <bsd/sys/tree.h>

#include "cache/db/tables.h"

struct memrow {
	RB_ENTRY(memrow) link;
	uint64_t head; /* the key's first bytes, which decide most comparisons */
	struct bytes key;
	uint32_t size;
	bool is_deleted;
	char bytes[]; /* the key, and then the value */
};

/* Zero-initialise it. */
struct memtable {
	RB_HEAD(memrows, memrow) rows;
	uint64_t count, deleted, bytes;
};

struct memrow *memtable_seek(const struct memtable *table, enum seek seek, struct bytes key);
struct memrow *memtable_next(struct memrow *row);
/* `old` is the row that has this key, or NULL. With `value` NULL, the row says that it is deleted. */
void memtable_set(struct memtable *table, struct memrow *old, struct bytes key, const struct bytes *value);
void memtable_remove(struct memtable *table, struct memrow *row);
void memtable_clear(struct memtable *table);

static inline struct bytes memrow_value(const struct memrow *row)
{
	return (struct bytes){row->bytes + row->key.size, row->size};
}
