#include "cache/index.h"

#include "cache/journal.h"

#include <endian.h>
#include <lmdb.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define KEY_MAX (16 + NAME_MAX)
/* Bounds the time that a replay takes. */
#define JOURNAL_LIMIT (64 * MIB)

static const struct {
	const char *name;
	unsigned numbers;
} tables[TABLE_COUNT] = {
        [TABLE_META] = {"meta", 0},   [TABLE_INODE] = {"inode", 1},   [TABLE_NAME] = {"name", 1},
        [TABLE_HOME] = {"home", 2},   [TABLE_KNOWN] = {"known", 1},   [TABLE_EXTENT] = {"extent", 2},
        [TABLE_XATTR] = {"xattr", 1}, [TABLE_ORPHAN] = {"orphan", 1}, [TABLE_QUEUE] = {"queue", 2},
        [TABLE_BATCH] = {"batch", 1}, [TABLE_CRED] = {"cred", 1},     [TABLE_NOTICE] = {"notice", 1},
};

enum item_kind {
	ITEM_PUT,
	ITEM_DELETE,
	ITEM_REQUIRE,
};

/* A journal record is a run of these, each followed by its key and its value. */
struct item {
	uint8_t kind, table;
	uint16_t key_size;
	uint32_t value_size;
};

struct index {
	MDB_env *env;
	MDB_txn *txn;
	MDB_dbi dbis[TABLE_COUNT];
	MDB_cursor *cursors[TABLE_COUNT];
	struct store *store;
	int journal_folder;
	struct journal journal;
	VEC(char) record;
	int error, broken;
	uint64_t commit_count, changes; /* changes: since the last checkpoint */
	bool check_pieces;
};

static int errno_of(int code)
{
	if (code >= 0)
		return -code;
	return code == MDB_MAP_FULL ? -ENOSPC : code == MDB_VERSION_MISMATCH ? -EPROTONOSUPPORT : -EIO;
}

static MDB_val encode(const struct key *key, char buffer[static KEY_MAX])
{
	const uint64_t numbers[] = {htobe64(key->a), htobe64(key->b)};
	char *end = mempcpy(buffer, numbers, tables[key->table].numbers * sizeof(uint64_t));

	if (key->name)
		end = mempcpy(end, key->name, strnlen(key->name, NAME_MAX));
	return (MDB_val){end - buffer, buffer};
}

/* Requests and replay change rows through this one function. */
static int apply_item(struct index *index, const struct item *item, const char *bytes)
{
	MDB_val key = {item->key_size, (void *)bytes}, value = {item->value_size, (void *)(bytes + item->key_size)};
	MDB_cursor *cursor = index->cursors[item->table];
	int code = 0;

	index->changes++;
	if (item->kind == ITEM_PUT) {
		code = mdb_cursor_put(cursor, &key, &value, 0);
	} else if (item->kind == ITEM_DELETE) {
		code = mdb_cursor_get(cursor, &key, &value, MDB_SET);
		code = code == MDB_NOTFOUND ? 0 : code ? code : mdb_cursor_del(cursor, 0);
	}
	return errno_of(code);
}

static int check_item(struct index *index, const struct item *item, const char *bytes)
{
	struct extent extent = {0};

	if (item->table >= TABLE_COUNT || item->kind > ITEM_REQUIRE || item->key_size > KEY_MAX)
		return -EBADMSG;
	if (item->kind != ITEM_REQUIRE || !index->check_pieces)
		return 0;
	memcpy(&extent.piece, bytes + item->key_size, MIN(item->value_size, sizeof(extent.piece)));
	extent.size = extent.piece.size;
	auto_free char *buffer = xrealloc(NULL, PIECE_MAX);

	return store_read(index->store, &extent, buffer);
}

static int each_item(struct index *index, const char *record, size_t size,
                     int (*visit)(struct index *, const struct item *, const char *))
{
	for (struct item item; size;) {
		if (size < sizeof(item))
			return -EBADMSG;
		memcpy(&item, record, sizeof(item));
		size_t length = sizeof(item) + item.key_size + item.value_size;
		int r = length > size ? -EBADMSG : visit(index, &item, record + sizeof(item));

		if (r < 0)
			return r;
		record += length;
		size -= length;
	}
	return 0;
}

static int replay_record(void *context, const void *record, size_t size)
{
	int r = each_item(context, record, size, check_item);

	return r < 0 ? r : each_item(context, record, size, apply_item);
}

static int begin(struct index *index)
{
	int code = mdb_txn_begin(index->env, NULL, 0, &index->txn);

	for (int table = 0; table < TABLE_COUNT && !code; table++) {
		code = mdb_dbi_open(index->txn, tables[table].name, MDB_CREATE, &index->dbis[table]);
		if (!code)
			code = mdb_cursor_open(index->txn, index->dbis[table], &index->cursors[table]);
	}
	index->changes = 0;
	return errno_of(code);
}

static void abort_transaction(struct index *index)
{
	if (index->txn)
		mdb_txn_abort(index->txn);
	index->txn = NULL;
}

static void break_down(struct index *index, int error)
{
	say("the cache disk has failed: %s. Queued changes are kept; check the disk, then mount again",
	    strerror(-error));
	abort_transaction(index);
	index->broken = -EIO;
}

/* Goes back to the last checkpoint and forward through the journal. */
static void roll_back(struct index *index)
{
	uint64_t end = index->journal.end;

	abort_transaction(index);
	int r = begin(index);

	if (r >= 0)
		r = journal_replay(&index->journal, replay_record, index);
	if (r < 0 || index->journal.end != end)
		break_down(index, r < 0 ? r : -EBADMSG);
}

static void note_failure(struct index *index, int code)
{
	if (code && code != MDB_NOTFOUND && !index->error)
		index->error = errno_of(code);
}

const void *index_find(struct index *index, const struct key *key, size_t *ret_size)
{
	char buffer[KEY_MAX];
	MDB_val encoded = encode(key, buffer), value;

	if (!index->txn)
		return NULL;
	/* A cursor that is already on the right page skips the descent. */
	int code = mdb_cursor_get(index->cursors[key->table], &encoded, &value, MDB_SET);

	note_failure(index, code);
	if (code)
		return NULL;
	*ret_size = value.mv_size;
	return value.mv_data;
}

static void copy_value(void *to, size_t room, const void *from, size_t size)
{
	size = MIN(size, room);
	if (size)
		memcpy(to, from, size);
	memset((char *)to + size, 0, room - size);
}

bool index_get(struct index *index, const struct key *key, void *value, size_t size)
{
	size_t found_size = 0;
	const void *found = index_find(index, key, &found_size);

	copy_value(value, size, found, found_size);
	return found;
}

static void change(struct index *index, enum item_kind kind, const struct key *key, const void *value, size_t size)
{
	if (!index->txn || index->error)
		return;
	VEC_RESERVE(index->record, sizeof(struct item) + KEY_MAX + size);
	char *start = index->record.items + index->record.count, *bytes = start + sizeof(struct item);
	struct item item = {kind, key->table, encode(key, bytes).mv_size, size};

	memcpy(start, &item, sizeof(item));
	copy_value(bytes + item.key_size, size, value, size);
	index->record.count += sizeof(item) + item.key_size + size;
	index->error = apply_item(index, &item, bytes);
}

void index_put(struct index *index, const struct key *key, const void *value, size_t size)
{
	change(index, ITEM_PUT, key, value, size);
}

void index_delete(struct index *index, const struct key *key)
{
	change(index, ITEM_DELETE, key, NULL, 0);
}

void index_require(struct index *index, const struct piece *piece)
{
	change(index, ITEM_REQUIRE, KEY(META), piece, sizeof(*piece));
}

void index_scan(struct scan *scan, const struct key *from, bool whole_table)
{
	scan->key = *from;
	scan->whole_table = whole_table;
	scan->started = false;
}

bool index_next(struct index *index, struct scan *scan)
{
	char buffer[KEY_MAX];
	uint64_t numbers[2];
	MDB_cursor *cursor = index->cursors[scan->key.table];
	MDB_val last = encode(&scan->key, buffer), key = last, value;

	if (!index->txn)
		return false;
	int code = mdb_cursor_get(cursor, &key, &value, MDB_SET_RANGE);

	if (!code && scan->started && key.mv_size == last.mv_size && memcmp(key.mv_data, buffer, key.mv_size) == 0)
		code = mdb_cursor_get(cursor, &key, &value, MDB_NEXT);
	note_failure(index, code);
	size_t prefix = tables[scan->key.table].numbers * sizeof(uint64_t);
	if (code || key.mv_size < prefix || key.mv_size > prefix + NAME_MAX)
		return false;
	copy_value(numbers, sizeof(numbers), key.mv_data, prefix);
	if (!scan->whole_table && be64toh(numbers[0]) != scan->key.a)
		return false;
	*(char *)mempcpy(scan->name, (char *)key.mv_data + prefix, key.mv_size - prefix) = '\0';
	scan->key = (struct key){scan->key.table, be64toh(numbers[0]), be64toh(numbers[1]), scan->name};
	scan->value = value.mv_data;
	scan->size = value.mv_size;
	scan->started = true;
	return true;
}

void scan_copy(const struct scan *scan, void *value, size_t size)
{
	copy_value(value, size, scan->value, scan->size);
}

int index_commit(struct index *index)
{
	int r = index->broken ? index->broken : index->error;

	if (!r && index->record.count > JOURNAL_HEADER_SIZE) {
		r = journal_append(&index->journal, index->record.items, index->record.count);
		index->commit_count++;
	}
	index->record.count = JOURNAL_HEADER_SIZE;
	index->error = 0;
	if (r < 0 && !index->broken)
		roll_back(index);
	return r;
}

int index_broken(const struct index *index)
{
	return index->broken;
}

int index_journal(struct index *index)
{
	return checked(dup(index->journal.fd));
}

uint64_t index_commit_count(const struct index *index)
{
	return index->commit_count;
}

bool index_wants_checkpoint(struct index *index, uint64_t memory)
{
	MDB_envinfo info;
	uint64_t page = getpagesize();

	if (!index->txn || mdb_env_info(index->env, &info))
		return false;
	/* The transaction holds the pages that it adds, and a copy of at most one old page for each change. */
	uint64_t copies = MIN(index->changes, info.me_last_pgno) * page;

	return index->journal.end > JOURNAL_LIMIT || copies + index->journal.end > memory / 4;
}

static void remove_other_journals(struct index *index)
{
	number_list numbers = {0};

	disk_list(index->journal_folder, &numbers);
	VEC_FOREACH (number, numbers)
		if (*number != index->journal.number)
			disk_remove(index->journal_folder, *number);
	free(numbers.items);
}

int index_checkpoint(struct index *index)
{
	struct journal next;
	int r = index->broken ? index->broken : store_sync(index->store);

	if (r >= 0)
		r = journal_create(index->journal_folder, index->journal.number + 1, &next);
	if (r < 0)
		return r;
	index_put(index, KEY(META, .name = "journal"), &next.number, sizeof(next.number));
	index->record.count = JOURNAL_HEADER_SIZE;
	r = index->error ? index->error : disk_gate();
	index->error = 0;
	if (r >= 0) {
		r = errno_of(mdb_txn_commit(index->txn));
		index->txn = NULL;
	}
	if (r < 0) {
		close(next.fd);
		if (index->journal.fd >= 0)
			roll_back(index);
		return r;
	}
	close_at_exit(&index->journal.fd);
	index->journal = next;
	remove_other_journals(index);
	r = begin(index);
	if (r < 0)
		break_down(index, r);
	return r;
}

static int open_environment(struct index *index, const char *path)
{
	auto_free char *file = xprintf("%s/index", path);
	int code = ENOMEM;

	/* The map cannot grow safely, so it is as large as the address space allows. It costs no memory. */
	for (size_t size = 1024 * GIB; (code == ENOMEM || code == EINVAL) && size >= GIB; size /= 4) {
		mdb_env_close(index->env);
		index->env = NULL;
		code = mdb_env_create(&index->env);
		if (!code)
			code = mdb_env_set_maxdbs(index->env, TABLE_COUNT);
		if (!code)
			code = mdb_env_set_mapsize(index->env, size);
		if (!code)
			code = mdb_env_open(index->env, file, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NORDAHEAD, 0600);
	}
	return code == MDB_INVALID ? -EBADMSG : errno_of(code);
}

static int recover(struct index *index)
{
	uint32_t format = FORMAT_VERSION;
	uint64_t number;

	if (!index_get(index, KEY(META, .name = "journal"), &number, sizeof(number))) {
		index_put(index, KEY(META, .name = "format"), &format, sizeof(format));
		return 0;
	}
	index_get(index, KEY(META, .name = "format"), &format, sizeof(format));
	if (format > FORMAT_VERSION)
		return -EPROTONOSUPPORT;
	int r = journal_open(index->journal_folder, number, &index->journal);

	index->check_pieces = true;
	if (r >= 0)
		r = journal_replay(&index->journal, replay_record, index);
	index->check_pieces = false;
	return r == -ENOENT ? -EBADMSG : r;
}

int index_open(const char *path, int cache_folder, struct store *store, struct index **ret_index)
{
	struct index *index = xcalloc(1, sizeof(*index));

	index->store = store;
	index->journal.fd = -1;
	VEC_RESERVE(index->record, JOURNAL_HEADER_SIZE);
	index->record.count = JOURNAL_HEADER_SIZE;
	index->journal_folder = disk_folder(cache_folder, "journal");
	int r = index->journal_folder < 0 ? index->journal_folder : open_environment(index, path);

	if (r >= 0)
		r = begin(index);
	if (r >= 0)
		r = recover(index);
	if (r >= 0)
		r = disk_sync(cache_folder);
	/* A fresh journal, so that nothing is ever appended after a torn record. */
	if (r >= 0)
		r = index_checkpoint(index);
	if (r < 0) {
		index_close(index);
		return r;
	}
	*ret_index = index;
	return 0;
}

void index_close(struct index *index)
{
	if (!index)
		return;
	abort_transaction(index);
	mdb_env_close(index->env);
	close_at_exit(&index->journal.fd);
	close_at_exit(&index->journal_folder);
	free(index->record.items);
	free(index);
}
