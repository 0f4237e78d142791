#include "cache/db/tables.h"

#include <lmdb.h>
#include <string.h>
#include <xxhash.h>

#define LARGEST_KEY 511

struct tables {
	MDB_env *env;
	MDB_txn *snapshot, *writer;
	const char *const *names;
	unsigned count;
	uint64_t size;

	struct {
		MDB_cursor *cursor; /* in the snapshot; NULL if the file has no such table yet */
		uint64_t rows;
		MDB_dbi written;
	} each[];
};

int bytes_compare(struct bytes a, struct bytes b)
{
	int order = a.size && b.size ? memcmp(a.data, b.data, MIN(a.size, b.size)) : 0;

	return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int errno_of(int code)
{
	switch (code) {
	case MDB_NOTFOUND:
		return -ENOENT;
	case MDB_MAP_FULL:
	case MDB_TXN_FULL:
		return -ENOSPC;
	case MDB_VERSION_MISMATCH:
		return -EPROTONOSUPPORT;
	default:
		return code < 0 ? -EBADMSG : -code;
	}
}

static int open_environment(struct tables *tables, const char *file)
{
	int code = ENOMEM;

	/* The map cannot grow safely, so it is as large as the address space allows. It costs no memory. */
	for (size_t size = 1024 * GIB; (code == ENOMEM || code == EINVAL) && size >= GIB; size /= 4) {
		mdb_env_close(tables->env);
		tables->env = NULL;
		code = mdb_env_create(&tables->env);
		if (!code)
			code = mdb_env_set_maxdbs(tables->env, tables->count);
		if (!code)
			code = mdb_env_set_mapsize(tables->env, size);
		if (!code)
			code = mdb_env_open(tables->env, file, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS | MDB_NORDAHEAD,
			                    0600);
	}
	return code == ENOMEM || code == EINVAL ? -EBADMSG : errno_of(code);
}

/* A table's handle is the writer's to use only once the transaction that opened it has been committed. */
static int open_handles(struct tables *tables)
{
	MDB_txn *txn;
	int code = mdb_txn_begin(tables->env, NULL, MDB_RDONLY, &txn);

	if (code)
		return errno_of(code);
	for (unsigned i = 0; i < tables->count; i++)
		mdb_dbi_open(txn, tables->names[i], 0, &(MDB_dbi){0});
	return errno_of(mdb_txn_commit(txn));
}

int tables_open(const char *file, const char *const *names, unsigned count, struct tables **ret_tables)
{
	struct tables *tables = xcalloc(1, sizeof(*tables) + count * sizeof(*tables->each));

	tables->names = names;
	tables->count = count;
	int r = open_environment(tables, file);

	if (r >= 0)
		r = open_handles(tables);
	if (r >= 0)
		r = tables_snapshot(tables);
	if (r < 0)
		tables_close(tables);
	else
		*ret_tables = tables;
	return r;
}

static void end_snapshot(struct tables *tables)
{
	for (unsigned i = 0; i < tables->count; i++) {
		mdb_cursor_close(tables->each[i].cursor);
		tables->each[i].cursor = NULL;
	}
	mdb_txn_abort(tables->snapshot);
	tables->snapshot = NULL;
}

void tables_close(struct tables *tables)
{
	if (!tables)
		return;
	end_snapshot(tables);
	mdb_env_close(tables->env);
	free(tables);
}

int tables_file(struct tables *tables)
{
	int fd = -1;

	mdb_env_get_fd(tables->env, &fd);
	return fd;
}

static int open_cursor(struct tables *tables, unsigned table)
{
	MDB_stat found = {0};
	MDB_dbi dbi;
	int code = mdb_dbi_open(tables->snapshot, tables->names[table], 0, &dbi);

	if (!code)
		code = mdb_cursor_open(tables->snapshot, dbi, &tables->each[table].cursor);
	if (!code)
		code = mdb_stat(tables->snapshot, dbi, &found);
	tables->each[table].rows = found.ms_entries;
	tables->size += (found.ms_branch_pages + found.ms_leaf_pages + found.ms_overflow_pages) * found.ms_psize;
	return code == MDB_NOTFOUND ? 0 : code;
}

int tables_snapshot(struct tables *tables)
{
	end_snapshot(tables);
	tables->size = 0;
	int code = mdb_txn_begin(tables->env, NULL, MDB_RDONLY, &tables->snapshot);

	for (unsigned i = 0; i < tables->count && !code; i++)
		code = open_cursor(tables, i);
	return errno_of(code);
}

static uint32_t checksum_of(unsigned table, struct bytes key, struct bytes value)
{
	return XXH3_64bits(key.data, key.size) * 3 + XXH3_64bits(value.data, value.size) + table;
}

static struct bytes bytes_of(MDB_val value)
{
	return (struct bytes){value.mv_data, value.mv_size};
}

int tables_get(struct tables *tables, unsigned table, enum seek seek, struct bytes *key, struct bytes *ret_value)
{
	MDB_cursor *cursor = tables->each[table].cursor;
	MDB_val found = {key->size, (void *)key->data}, value;
	MDB_cursor_op how = !key->size ? MDB_FIRST : seek == SEEK_EXACT ? MDB_SET : MDB_SET_RANGE;
	uint32_t checksum;
	/* A cursor that is already on the right page skips the descent. */
	int code = cursor ? mdb_cursor_get(cursor, &found, &value, how) : MDB_NOTFOUND;

	if (!code && seek == SEEK_AFTER && bytes_compare(bytes_of(found), *key) == 0)
		code = mdb_cursor_get(cursor, &found, &value, MDB_NEXT);
	if (code)
		return errno_of(code);
	/* A key that does not lie ahead would keep a scan going for ever. */
	if (value.mv_size < sizeof(checksum) || found.mv_size > LARGEST_KEY ||
	    (seek == SEEK_AFTER && bytes_compare(bytes_of(found), *key) <= 0))
		return -EBADMSG;
	value.mv_size -= sizeof(checksum);
	memcpy(&checksum, (char *)value.mv_data + value.mv_size, sizeof(checksum));
	*key = bytes_of(found);
	*ret_value = bytes_of(value);
	return checksum == checksum_of(table, *key, *ret_value) ? 0 : -EBADMSG;
}

uint64_t tables_row_count(struct tables *tables, unsigned table)
{
	return tables->each[table].rows;
}

uint64_t tables_size(struct tables *tables)
{
	return tables->size;
}

int tables_begin(struct tables *tables)
{
	int code = mdb_txn_begin(tables->env, NULL, 0, &tables->writer);

	for (unsigned i = 0; i < tables->count && !code; i++)
		code = mdb_dbi_open(tables->writer, tables->names[i], MDB_CREATE, &tables->each[i].written);
	return errno_of(code);
}

int tables_set(struct tables *tables, unsigned table, struct bytes key, const struct bytes *value)
{
	MDB_val place = {key.size, (void *)key.data};

	if (!value) {
		int code = mdb_del(tables->writer, tables->each[table].written, &place, NULL);

		return code == MDB_NOTFOUND ? 0 : errno_of(code);
	}
	uint32_t checksum = checksum_of(table, key, *value);
	MDB_val room = {value->size + sizeof(checksum), NULL};
	int code = mdb_put(tables->writer, tables->each[table].written, &place, &room, MDB_RESERVE);

	if (!code)
		memcpy(mempcpy(room.mv_data, value->data, value->size), &checksum, sizeof(checksum));
	return errno_of(code);
}

int tables_end(struct tables *tables, int result)
{
	if (result < 0)
		mdb_txn_abort(tables->writer);
	else
		result = errno_of(mdb_txn_commit(tables->writer));
	tables->writer = NULL;
	return result;
}
