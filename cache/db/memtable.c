#include "cache/db/memtable.h"

#include <endian.h>
#include <string.h>

#define ALLOCATOR_OVERHEAD 16

static int compare(const struct memrow *a, const struct memrow *b)
{
	return a->head != b->head ? (a->head < b->head ? -1 : 1) : bytes_compare(a->key, b->key);
}

/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the analyzer does not know the tree's invariants. */
RB_GENERATE_INTERNAL(memrows, memrow, link, compare, __attribute__((unused)) static)

static uint64_t head_of(struct bytes key)
{
	uint64_t head = 0;

	if (key.size)
		memcpy(&head, key.data, MIN(key.size, sizeof(head)));
	return be64toh(head);
}

struct memrow *memtable_seek(const struct memtable *table, enum seek seek, struct bytes key)
{
	struct memrow wanted = {.head = head_of(key), .key = key}, *after = NULL;

	for (struct memrow *row = RB_ROOT(&table->rows); row;) {
		int order = compare(&wanted, row);

		if (!order && seek != SEEK_AFTER)
			return row;
		after = order < 0 ? row : after;
		row = order < 0 ? RB_LEFT(row, link) : RB_RIGHT(row, link);
	}
	return seek == SEEK_EXACT ? NULL : after;
}

struct memrow *memtable_next(struct memrow *row)
{
	return RB_NEXT(memrows, NULL, row);
}

static void count_row(struct memtable *table, const struct memrow *row, int64_t sign)
{
	table->count += sign;
	table->deleted += sign * row->is_deleted;
	table->bytes += sign * (int64_t)(sizeof(*row) + row->key.size + row->size + ALLOCATOR_OVERHEAD);
}

void memtable_set(struct memtable *table, struct memrow *old, struct bytes key, const struct bytes *value)
{
	size_t size = value ? value->size : 0;

	if (old && !old->is_deleted && value && old->size == size) {
		memmove(old->bytes + key.size, value->data, size);
		return;
	}
	struct memrow *row = xrealloc(NULL, sizeof(*row) + key.size + size);

	*row = (struct memrow){.head = head_of(key), .key = {row->bytes, key.size}, .size = size, .is_deleted = !value};
	memcpy(row->bytes, key.data, key.size);
	if (size)
		memcpy(row->bytes + key.size, value->data, size);
	if (old)
		memtable_remove(table, old);
	RB_INSERT(memrows, &table->rows, row);
	count_row(table, row, 1);
}

void memtable_remove(struct memtable *table, struct memrow *row)
{
	RB_REMOVE(memrows, &table->rows, row);
	count_row(table, row, -1);
	free(row);
}

static void free_rows(struct memrow *row)
{
	if (!row)
		return;
	free_rows(RB_LEFT(row, link));
	free_rows(RB_RIGHT(row, link));
	free(row);
}

void memtable_clear(struct memtable *table)
{
	free_rows(RB_ROOT(&table->rows));
	*table = (struct memtable){0};
}
