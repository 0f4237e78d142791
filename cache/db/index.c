#include "cache/db/index.h"

#include "cache/db/index_files.h"
#include "cache/db/levels.h"
#include "cache/util/lock.h"

#include <endian.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_VERSION 2
#define KEY_MAX (16 + NAME_MAX)
/* Bounds the time that a replay takes. */
#define JOURNAL_LIMIT (64 * MIB)
/* A scan has to step over each. */
#define DELETED_LIMIT 16384

static const char *const table_names[TABLE_COUNT] = {"meta",   "inode",  "name",   "home",    "known",
                                                     "extent", "xattr",  "orphan", "queue",   "batch",
                                                     "cred",   "notice", "user",   "writing", "lock"};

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

/* Where the journal goes on from the tables. In format 1 it is the number alone. */
struct journal_position {
	uint64_t number, start;
};

struct index {
	struct levels levels;
	/*
	 * With the caller's lock, it guards the choice of files and the frozen level. Either is enough to read those.
	 */
	pthread_mutex_t checkpoint_lock;
	uint64_t active_start; /* in the journal */
	uint64_t frozen_end;
	struct store *store;
	char *path, *failover;
	int failure;
	int journal_folder;
	struct journal journal;
	VEC(char) record;
	int error, broken;
	uint64_t commit_count;
	bool is_recovering, check_pieces, is_read_only;
};

/* The size of the numbers in a key. */
static size_t prefix_of(enum table table)
{
	bool two = table == TABLE_SHARE_LINK || table == TABLE_EXTENT || table == TABLE_QUEUE;

	return table == TABLE_META ? 0 : (two ? 2 : 1) * sizeof(uint64_t);
}

static struct bytes encode(const struct key *key, char buffer[static KEY_MAX])
{
	const uint64_t numbers[] = {htobe64(key->a), htobe64(key->b)};
	char *end = mempcpy(buffer, numbers, prefix_of(key->table));

	if (key->name)
		end = mempcpy(end, key->name, strnlen(key->name, NAME_MAX));
	return (struct bytes){buffer, end - buffer};
}

/* Requests and replay change rows through this one function. */
static int apply_item(struct index *index, const struct item *item, const char *bytes)
{
	struct bytes key = {bytes, item->key_size}, value = {bytes + item->key_size, item->value_size};

	return item->kind == ITEM_REQUIRE
	               ? 0
	               : levels_set(&index->levels, item->table, key, item->kind == ITEM_PUT ? &value : NULL);
}

static int check_item(struct index *index, const struct item *item, const char *bytes)
{
	struct extent extent = {0};

	if (item->table >= TABLE_COUNT || item->kind > ITEM_REQUIRE || item->key_size > KEY_MAX ||
	    (!item->key_size && item->kind != ITEM_REQUIRE))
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

static int replay_record(void *context, const void *record, size_t size, bool synced)
{
	struct index *index = context;

	index->check_pieces = index->is_recovering && !synced;
	int r = each_item(index, record, size, check_item);

	/* Damage in the tables must not pass for the end of the journal. */
	if (r >= 0 && (r = each_item(index, record, size, apply_item)) == -EBADMSG)
		r = -EUCLEAN;
	return r;
}

static void break_down(struct index *index, int error)
{
	if (error == -EBADMSG || error == -EUCLEAN)
		log_line("the cache is damaged");
	else
		log_line("the cache disk has failed: %s", strerror(-error));
	index->broken = -EIO;
}

static void clear_active(struct index *index, uint64_t start)
{
	level_free(index->levels.active);
	index->levels.active = level_new(TABLE_COUNT);
	index->active_start = start;
}

/* Makes the active level anew from the journal. */
static void roll_back(struct index *index)
{
	uint64_t end = index->journal.end;

	clear_active(index, index->active_start);
	int r = journal_replay(&index->journal, index->active_start, replay_record, index);

	if (r < 0 || index->journal.end != end)
		break_down(index, r < 0 ? r : -EBADMSG);
}

/* The same for all that the tables lack. It needs both locks. */
static void roll_back_to_tables(struct index *index)
{
	struct journal_position position;

	level_free(index->levels.frozen);
	index->levels.frozen = NULL;
	clear_active(index, 0);
	index->error = 0;
	index_get(index, KEY(META, .name = "journal"), &position, sizeof(position));
	index->journal.start = index->active_start = position.start;
	if (index->error)
		break_down(index, index->error);
	else
		roll_back(index);
}

static bool get(struct index *index, enum table table, enum seek seek, size_t prefix, struct bytes *key,
                struct bytes *ret_value)
{
	int r = index->broken || index->error ? -ENOENT
	                                      : levels_get(&index->levels, table, seek, prefix, key, ret_value);

	if (r < 0 && r != -ENOENT)
		index->error = r;
	return r >= 0;
}

const void *index_find(struct index *index, const struct key *key, size_t *ret_size)
{
	char buffer[KEY_MAX];
	struct bytes encoded = encode(key, buffer), value;

	if (!get(index, key->table, SEEK_EXACT, 0, &encoded, &value))
		return NULL;
	*ret_size = value.size;
	return value.data;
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
	if (index->broken || index->error)
		return;
	VEC_RESERVE(index->record, sizeof(struct item) + KEY_MAX + size);
	char *start = index->record.items + index->record.count, *bytes = start + sizeof(struct item);
	struct item item = {kind, key->table, encode(key, bytes).size, size};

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
	struct bytes key = encode(&scan->key, buffer), value;
	size_t prefix = prefix_of(scan->key.table), shared = scan->whole_table ? 0 : sizeof(scan->key.a);

	if (!get(index, scan->key.table, scan->started ? SEEK_AFTER : SEEK_FROM, shared, &key, &value) ||
	    key.size < prefix || key.size > prefix + NAME_MAX)
		return false;
	/* The scan would find such a name again and again. */
	if (memchr((const char *)key.data + prefix, '\0', key.size - prefix)) {
		index_is_damaged(index);
		return false;
	}
	copy_value(numbers, sizeof(numbers), key.data, prefix);

	*(char *)mempcpy(scan->name, (const char *)key.data + prefix, key.size - prefix) = '\0';
	scan->key = (struct key){scan->key.table, be64toh(numbers[0]), be64toh(numbers[1]), scan->name};
	scan->value = value.data;
	scan->size = value.size;
	scan->started = true;
	return true;
}

void scan_copy(const struct scan *scan, void *value, size_t size)
{
	copy_value(value, size, scan->value, scan->size);
}

static int open_files(struct index *index, const char *folder)
{
	auto_free char *file = path_join(folder, INDEX_NAME);
	struct tables *tables;
	auto_close int journals = index_files_journals(folder);
	int r = journals < 0 ? journals : tables_open(file, table_names, TABLE_COUNT, &tables);

	if (r < 0)
		return r;
	tables_close(index->levels.tables);
	closep(&index->journal_folder);
	index->levels.tables = tables;
	index->journal_folder = take_fd(&journals);
	return 0;
}

/* Goes on from a copy of the files in another folder. Changes that are not committed are undone. */
static int move_files(struct index *index, const char *folder)
{
	struct journal journal = {.fd = -1};
	int r = index_files_copy(tables_file(index->levels.tables), &index->journal, folder);
	auto_close int journals = r < 0 ? r : index_files_journals(folder);

	r = journals < 0 ? journals : journal_open(journals, index->journal.number, &journal);
	if (r >= 0)
		r = open_files(index, folder);
	closep(r < 0 ? &journal.fd : &index->journal.fd);
	if (r < 0 && !index->failure)
		index_files_remove(folder);
	if (r < 0)
		return r;
	index->journal = journal;
	roll_back_to_tables(index);
	return index->broken;
}

static int move_to(struct index *index, const char *folder)
{
	ALLOW_BLOCKING;

	lock_take(&index->checkpoint_lock, LOCK_CHECKPOINT);
	int r = move_files(index, folder);

	lock_release(&index->checkpoint_lock, LOCK_CHECKPOINT);
	return r;
}

static bool can_fail_over(const struct index *index, int error)
{
	return index->failover && !index->failure && !index->broken && error != -EBADMSG && error != -EUCLEAN &&
	       error != -EPROTONOSUPPORT;
}

static int move_to_failover(struct index *index, int error)
{
	int r = can_fail_over(index, error) ? move_to(index, index->failover) : error;

	if (r < 0 && can_fail_over(index, error))
		log_line("cannot move the index to %s: %s; set cache.failover_dir", index->failover, strerror(-r));
	index->failure = r < 0 ? index->failure : error;
	return r < 0 ? error : 0;
}

/* The checkpoint spares a later replay from needing pieces that the disk may not have. */
static int end_failover(struct index *index)
{
	index_put(index, KEY(META, .name = "failure"), &index->failure, sizeof(index->failure));
	index_commit(index);
	index_checkpoint(index);
	return index->broken;
}

int index_fail_over(struct index *index, int error)
{
	if (index->failure)
		return 0;
	int r = move_to_failover(index, error);

	return r < 0 ? r : end_failover(index);
}

int index_fail_back(struct index *index)
{
	ALLOW_BLOCKING;
	int r = store_sync(index->store);

	if (r >= 0)
		r = index_checkpoint(index);
	if (r >= 0)
		r = move_to(index, index->path);
	if (r < 0)
		return r;
	index_files_remove(index->failover);
	index->failure = 0;
	return 0;
}

int index_failure(const struct index *index)
{
	return index->failure;
}

void index_remove_outdated(struct index *index)
{
	if (index->failure)
		index_files_remove(index->path);
}

static int append_record(struct index *index)
{
	int r = journal_append(&index->journal, index->record.items, index->record.count);

	if (r >= 0 || move_to_failover(index, r) < 0)
		return r;
	r = each_item(index, index->record.items + JOURNAL_HEADER_SIZE, index->record.count - JOURNAL_HEADER_SIZE,
	              apply_item);
	if (r >= 0)
		r = journal_append(&index->journal, index->record.items, index->record.count);
	index->record.count = JOURNAL_HEADER_SIZE;
	return r < 0 ? r : end_failover(index);
}

int index_commit(struct index *index)
{
	int r = index->broken ? index->broken : index->error;

	if (!r && index->record.count > JOURNAL_HEADER_SIZE && !index->is_read_only) {
		r = append_record(index);
		index->commit_count++;
	}
	index->record.count = JOURNAL_HEADER_SIZE;
	index->error = 0;
	if (r == -EBADMSG && index->is_read_only)
		return r;
	if (r == -EBADMSG)
		break_down(index, r);
	if (r < 0 && !index->broken)
		roll_back(index);
	return r == -EBADMSG ? -EIO : r;
}

int index_broken(const struct index *index)
{
	return index->broken;
}

void index_is_damaged(struct index *index)
{
	index->error = index->error ? index->error : -EBADMSG;
}

int index_journal(struct index *index, struct journal *ret_journal)
{
	*ret_journal = index->journal;
	return ret_journal->fd = checked(fcntl(index->journal.fd, F_DUPFD_CLOEXEC, 0));
}

uint64_t index_row_count(struct index *index, enum table table)
{
	return levels_row_count(&index->levels, table);
}

uint64_t index_size(struct index *index)
{
	return levels_size(&index->levels);
}

uint64_t index_commit_count(const struct index *index)
{
	return index->commit_count;
}

uint64_t index_disk_size(struct index *index)
{
	return MAX(disk_size(tables_file(index->levels.tables)), (int64_t)index_size(index)) +
	       journal_size(&index->journal);
}

bool index_is_unlinked(struct index *index)
{
	return disk_is_unlinked(index->journal.fd) || disk_is_unlinked(tables_file(index->levels.tables));
}

bool index_wants_checkpoint(struct index *index, uint64_t memory, uint64_t disk)
{
	struct level_use use = level_use(index->levels.active);
	/* The transaction holds at most one new page for each row. */
	uint64_t pages = MIN(use.rows * getpagesize(), index_size(index));

	return journal_size(&index->journal) > MIN(JOURNAL_LIMIT, disk / 16) || use.deleted > DELETED_LIMIT ||
	       pages + 2 * use.bytes > memory / 4;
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

/* Commits the frozen level, and `active` unless it is NULL. It needs the checkpoint's lock. */
static int write_levels(struct index *index, const struct level *active, struct journal_position position)
{
	struct tables *tables = index->levels.tables;
	char buffer[KEY_MAX];

	assert_may_block();
	int r = tables_begin(tables);

	if (r >= 0)
		r = level_write(index->levels.frozen, tables);
	if (r >= 0)
		r = level_write(active, tables);
	if (r >= 0)
		r = tables_set(tables, TABLE_META, encode(KEY(META, .name = "journal"), buffer),
		               &(struct bytes){&position, sizeof(position)});
	return tables_end(tables, r < 0 ? r : disk_gate());
}

/* After that. It needs both locks, and gives the frozen level to the caller to free. */
static struct level *follow_tables(struct index *index, uint64_t start)
{
	struct level *frozen = index->levels.frozen;
	int r = tables_snapshot(index->levels.tables);

	if (r < 0)
		break_down(index, r);
	index->levels.frozen = NULL;
	index->journal.start = start;
	return frozen;
}

int index_checkpoint(struct index *index)
{
	ALLOW_BLOCKING;
	struct journal next;
	int r = index->broken || index->failure ? index->broken : store_sync(index->store);

	if (r >= 0)
		r = index->error ? index->error
		                 : journal_create(index->journal_folder, index->journal.number + 1, &next);
	if (r < 0)
		return r;
	lock_take(&index->checkpoint_lock, LOCK_CHECKPOINT);
	r = write_levels(index, index->levels.active, (struct journal_position){next.number, 0});
	closep(r < 0 ? &next.fd : &index->journal.fd);
	if (r >= 0) {
		index->journal = next;
		level_free(follow_tables(index, 0));
		clear_active(index, 0);
		remove_other_journals(index);
	}
	lock_release(&index->checkpoint_lock, LOCK_CHECKPOINT);
	index->record.count = JOURNAL_HEADER_SIZE;
	return r < 0 ? r : index->broken;
}

void index_freeze(struct index *index)
{
	struct level *active = level_new(TABLE_COUNT);

	lock_take(&index->checkpoint_lock, LOCK_CHECKPOINT);
	index->levels.frozen = index->levels.active;
	index->levels.active = active;
	index->frozen_end = index->active_start = index->journal.end;
	lock_release(&index->checkpoint_lock, LOCK_CHECKPOINT);
}

int index_write_frozen(struct index *index, bool syncs_store)
{
	int r = syncs_store ? store_sync(index->store) : 0;

	lock_take(&index->checkpoint_lock, LOCK_CHECKPOINT);
	if (r >= 0 && index->levels.frozen)
		r = write_levels(index, NULL, (struct journal_position){index->journal.number, index->frozen_end});
	if (r >= 0 && index->levels.frozen)
		journal_discard(&index->journal, index->frozen_end);
	lock_release(&index->checkpoint_lock, LOCK_CHECKPOINT);
	return r;
}

struct level *index_thaw(struct index *index, int result)
{
	struct level *written = NULL;

	lock_take(&index->checkpoint_lock, LOCK_CHECKPOINT);
	if (index->levels.frozen && result == -EBADMSG)
		break_down(index, result);
	else if (index->levels.frozen && result < 0)
		roll_back_to_tables(index);
	else if (index->levels.frozen)
		written = follow_tables(index, index->frozen_end);
	lock_release(&index->checkpoint_lock, LOCK_CHECKPOINT);
	return written;
}

/* Whether a cache with no tables has lost them, rather than never had any. */
static bool has_records(struct index *index)
{
	number_list numbers = {0};
	bool found = false;

	disk_list(index->journal_folder, &numbers);
	VEC_FOREACH (number, numbers) {
		struct journal journal = {.fd = -1};

		found |= *number > 1 ||
		         (journal_open(index->journal_folder, *number, &journal) >= 0 && !journal_is_empty(&journal));
		closep(&journal.fd);
	}
	free(numbers.items);
	return found;
}

static int recover(struct index *index)
{
	uint32_t format = FORMAT_VERSION;
	struct journal_position position;

	if (!index_get(index, KEY(META, .name = "journal"), &position, sizeof(position))) {
		index_put(index, KEY(META, .name = "format"), &format, sizeof(format));
		return has_records(index) ? -EBADMSG : index->error;
	}
	index_get(index, KEY(META, .name = "format"), &format, sizeof(format));
	if (format > FORMAT_VERSION || index->error)
		return index->error ? index->error : -EPROTONOSUPPORT;
	int r = journal_open(index->journal_folder, position.number, &index->journal);

	index->journal.start = index->active_start = position.start;

	index->is_recovering = true;
	if (r >= 0)
		r = journal_replay(&index->journal, position.start, replay_record, index);
	index->is_recovering = false;
	return r == -ENOENT || r == -EUCLEAN ? -EBADMSG : r;
}

/* LMDB needs to write even where nothing is committed, so an index on a read-only disk is opened from a copy. */
static int find_files(struct index *index)
{
	bool has_failed_over = index->failover && index_files_exist(index->failover);
	int r = has_failed_over ? -EIO : open_files(index, index->path);

	if (r >= 0 || !can_fail_over(index, r) ||
	    (!has_failed_over && index_files_clone(index->path, index->failover) < 0))
		return r;
	index->failure = r;
	return open_files(index, index->failover);
}

int index_open_to_read(const char *path, const char *failover, struct store *store, struct index **ret_index)
{
	struct index *index = xcalloc(1, sizeof(*index));

	index->store = store;
	index->levels.active = level_new(TABLE_COUNT);
	pthread_mutex_init(&index->checkpoint_lock, NULL);
	index->path = xstrdup(path);
	index->failover = failover ? xstrdup(failover) : NULL;
	index->journal.fd = index->journal_folder = -1;
	index->is_read_only = true;
	VEC_RESERVE(index->record, JOURNAL_HEADER_SIZE);
	index->record.count = JOURNAL_HEADER_SIZE;
	int r = find_files(index), failure;

	if (r < 0) {
		index_close(index);
		return r;
	}
	*ret_index = index;
	r = recover(index);
	if (index->failure == -EIO && index_get(index, KEY(META, .name = "failure"), &failure, sizeof(failure)))
		index->failure = failure;
	return r;
}

/* A fresh journal, so that nothing is ever appended after a torn record. */
static int start_writing(struct index *index)
{
	/* Rows of format 1 read as they are, but a program that knows only that one would misread the new ones. */
	index_put(index, KEY(META, .name = "format"), &(uint32_t){FORMAT_VERSION}, sizeof(uint32_t));
	if (index->failure)
		index_put(index, KEY(META, .name = "failure"), &index->failure, sizeof(index->failure));
	int r = index_checkpoint(index);

	return r < 0 ? r : index_files_sync(index->failure ? index->failover : index->path);
}

int index_open(const char *path, const char *failover, struct store *store, struct index **ret_index)
{
	struct index *index = NULL;
	int r = index_open_to_read(path, failover, store, &index);

	if (r >= 0 && index && (r = start_writing(index)) < 0 && index->journal.fd >= 0 &&
	    move_to_failover(index, r) >= 0)
		r = start_writing(index);
	if (r < 0 || !index) {
		index_close(index);
		return r;
	}
	index->is_read_only = false;
	*ret_index = index;
	return 0;
}

void index_close(struct index *index)
{
	if (!index)
		return;
	level_free(index->levels.active);
	level_free(index->levels.frozen);
	tables_close(index->levels.tables);
	closep(&index->journal.fd);
	closep(&index->journal_folder);
	free(index->record.items);
	free(index->path);
	free(index->failover);
	free(index);
}
