#include "cache/db/tables.h"

#include <lmdb.h>
#include <string.h>
#include <xxhash.h>

#include "cache/db/guard.h"

#define LARGEST_KEY 511

struct tables {
	MDB_env *env;
	MDB_txn *txn;
	const char *const *names;
	unsigned count;
	bool is_damaged;

	struct {
		MDB_dbi dbi;
		MDB_cursor *cursor;
	} each[];
};

static int errno_of(struct tables *tables, int code)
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
		tables->is_damaged |= code < 0;
		return code < 0 ? -EBADMSG : -code;
	}
}

/* Not inlined: nothing of its caller may live in a register across the jump. */
__attribute__((noinline)) static int guarded(struct tables *tables, int (*call)(struct tables *, void *), void *context)
{
	return tables->is_damaged ? -EBADMSG : errno_of(tables, GUARDED(call(tables, context), MDB_CORRUPTED));
}

static void on_assertion(MDB_env *env, const char *message)
{
	guard_escape();
}

static int open_environment(struct tables *tables, void *file)
{
	int code = ENOMEM;

	/* The map cannot grow safely, so it is as large as the address space allows. It costs no memory. */
	for (size_t size = 1024 * GIB; (code == ENOMEM || code == EINVAL) && size >= GIB; size /= 4) {
		mdb_env_close(tables->env);
		tables->env = NULL;
		code = mdb_env_create(&tables->env);
		if (!code)
			code = mdb_env_set_assert(tables->env, on_assertion);
		if (!code)
			code = mdb_env_set_maxdbs(tables->env, tables->count);
		if (!code)
			code = mdb_env_set_mapsize(tables->env, size);
		if (!code)
			code = mdb_env_open(tables->env, file, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NORDAHEAD, 0600);
	}
	return code == ENOMEM || code == EINVAL ? MDB_INVALID : code;
}

int tables_open(const char *file, const char *const *names, unsigned count, struct tables **ret_tables)
{
	struct tables *tables = xcalloc(1, sizeof(*tables) + count * sizeof(*tables->each));

	tables->names = names;
	tables->count = count;
	guard_install();
	int r = guarded(tables, open_environment, (void *)file);

	if (r < 0)
		tables_close(tables);
	else
		*ret_tables = tables;
	return r;
}

static int abort_transaction(struct tables *tables, void *unused)
{
	MDB_txn *txn = tables->txn;

	tables->txn = NULL;
	if (txn)
		mdb_txn_abort(txn);
	return 0;
}

static int close_environment(struct tables *tables, void *unused)
{
	abort_transaction(tables, NULL);
	mdb_env_close(tables->env);
	return 0;
}

void tables_close(struct tables *tables)
{
	if (!tables)
		return;
	tables->is_damaged = false;
	guarded(tables, close_environment, NULL);
	free(tables);
}

static int begin(struct tables *tables, void *unused)
{
	abort_transaction(tables, NULL);
	int code = mdb_txn_begin(tables->env, NULL, 0, &tables->txn);

	for (unsigned i = 0; i < tables->count && !code; i++) {
		code = mdb_dbi_open(tables->txn, tables->names[i], MDB_CREATE, &tables->each[i].dbi);
		if (!code)
			code = mdb_cursor_open(tables->txn, tables->each[i].dbi, &tables->each[i].cursor);
	}
	return code;
}

int tables_begin(struct tables *tables)
{
	return guarded(tables, begin, NULL);
}

static int commit(struct tables *tables, void *unused)
{
	MDB_txn *txn = tables->txn;

	tables->txn = NULL;
	return mdb_txn_commit(txn);
}

int tables_commit(struct tables *tables)
{
	return guarded(tables, commit, NULL);
}

struct access {
	unsigned table;
	enum seek seek;
	MDB_val key, value;
	bool deletes;
};

static uint32_t checksum_of(const struct access *access)
{
	return XXH3_64bits(access->key.mv_data, access->key.mv_size) * 3 +
	       XXH3_64bits(access->value.mv_data, access->value.mv_size) + access->table;
}

static int get(struct tables *tables, void *context)
{
	struct access *a = context;
	MDB_cursor *cursor = tables->each[a->table].cursor;
	MDB_val wanted = a->key;
	uint32_t checksum;
	/* A cursor that is already on the right page skips the descent. */
	int code = mdb_cursor_get(cursor, &a->key, &a->value,
	                          !wanted.mv_size         ? MDB_FIRST
	                          : a->seek == SEEK_EXACT ? MDB_SET
	                                                  : MDB_SET_RANGE);

	if (!code && a->seek == SEEK_AFTER && mdb_cmp(tables->txn, tables->each[a->table].dbi, &a->key, &wanted) == 0)
		code = mdb_cursor_get(cursor, &a->key, &a->value, MDB_NEXT);
	if (code)
		return code;
	/* A key that does not lie ahead would keep a scan going for ever. */
	if (a->value.mv_size < sizeof(checksum) || a->key.mv_size > LARGEST_KEY ||
	    (a->seek == SEEK_AFTER && mdb_cmp(tables->txn, tables->each[a->table].dbi, &a->key, &wanted) <= 0))
		return MDB_CORRUPTED;
	a->value.mv_size -= sizeof(checksum);
	memcpy(&checksum, (char *)a->value.mv_data + a->value.mv_size, sizeof(checksum));
	return checksum == checksum_of(a) ? 0 : MDB_CORRUPTED;
}

int tables_get(struct tables *tables, unsigned table, enum seek seek, struct bytes *key, struct bytes *ret_value)
{
	struct access access = {.table = table, .seek = seek, .key = {key->size, (void *)key->data}};
	int r = guarded(tables, get, &access);

	if (r >= 0) {
		*key = (struct bytes){access.key.mv_data, access.key.mv_size};
		*ret_value = (struct bytes){access.value.mv_data, access.value.mv_size};
	}
	return r;
}

static int set(struct tables *tables, void *context)
{
	struct access *a = context;
	MDB_cursor *cursor = tables->each[a->table].cursor;
	uint32_t checksum = checksum_of(a);
	MDB_val room = {a->value.mv_size + sizeof(checksum), NULL};
	int code = a->deletes ? mdb_cursor_get(cursor, &a->key, &room, MDB_SET)
	                      : mdb_cursor_put(cursor, &a->key, &room, MDB_RESERVE);

	if (a->deletes)
		return code == MDB_NOTFOUND ? 0 : code ? code : mdb_cursor_del(cursor, 0);
	if (!code)
		memcpy(mempcpy(room.mv_data, a->value.mv_data, a->value.mv_size), &checksum, sizeof(checksum));
	return code;
}

int tables_set(struct tables *tables, unsigned table, struct bytes key, const struct bytes *value)
{
	struct access access = {.table = table, .key = {key.size, (void *)key.data}, .deletes = !value};

	if (value)
		access.value = (MDB_val){value->size, (void *)value->data};
	return guarded(tables, set, &access);
}

static MDB_stat statistics_of(struct tables *tables, unsigned table)
{
	MDB_stat found = {0};

	if (tables->txn && !tables->is_damaged)
		mdb_stat(tables->txn, tables->each[table].dbi, &found);
	return found;
}

uint64_t tables_row_count(struct tables *tables, unsigned table)
{
	return statistics_of(tables, table).ms_entries;
}

uint64_t tables_size(struct tables *tables)
{
	uint64_t size = 0;

	for (unsigned i = 0; i < tables->count; i++) {
		MDB_stat found = statistics_of(tables, i);

		size += (found.ms_branch_pages + found.ms_leaf_pages + found.ms_overflow_pages) * found.ms_psize;
	}
	return size;
}

int tables_file(struct tables *tables)
{
	int fd = -1;

	mdb_env_get_fd(tables->env, &fd);
	return fd;
}
