/*
 * Tables of rows. A change shows at once, index_commit() makes those since the last commit survive a crash together,
 * and a checkpoint moves them from the journal into LMDB's file. The caller's lock guards every call.
 */
#pragma once

#include "cache/db/journal.h"
#include "cache/db/levels.h"
#include "cache/db/store.h"

#include <limits.h>

/* The numbers are part of the format. A key is up to two numbers, then a name. */
enum table {
	TABLE_META,       /* name */
	TABLE_INODE,      /* ino */
	TABLE_NAME,       /* folder, name */
	TABLE_SHARE_LINK, /* ino, folder, name */
	TABLE_KNOWN,      /* the share's file id */
	TABLE_EXTENT,     /* ino, end of the extent in the file */
	TABLE_XATTR,      /* ino, name */
	TABLE_ORPHAN,     /* ino */
	TABLE_QUEUE,      /* the queue's id, seq */
	TABLE_BATCH,      /* id */
	TABLE_CRED,       /* id */
	TABLE_NOTICE,     /* seq */
	TABLE_TOTALS,     /* the queue's id */
	TABLE_WRITING,    /* ino */
	TABLE_LOCK,       /* ino */
	TABLE_COUNT,
};

struct key {
	enum table table;
	uint64_t a, b;
	const char *name;
};

#define KEY(table_, ...) (&(struct key){.table = TABLE_##table_, __VA_ARGS__})

/* A position in a table. The table may change between steps; `value` lasts until it does. */
struct scan {
	struct key key;
	const void *value;
	size_t size;
	bool whole_table, started;
	char name[NAME_MAX + 1];
};

struct index;

/*
 * Opens the index in the cache folder `path`, and replays the journal. -EPROTONOSUPPORT: a newer format. -EBADMSG:
 * damage.
 *
 * When that folder cannot be written, the index *fails over*: it moves to `failover`, unless that is NULL, and the call
 * in progress goes on. An index that is there outranks the one in `path`.
 */
int index_open(const char *path, const char *failover, struct store *store, struct index **ret_index);
/* The same, but no row is ever written. With -EBADMSG it may still give an index, as far as the journal was whole. */
int index_open_to_read(const char *path, const char *failover, struct store *store, struct index **ret_index);
/* Writes nothing: what was committed is in the journal. */
void index_close(struct index *index);

/* Returns the row's value, unaligned and valid until the next change, or NULL. */
const void *index_find(struct index *index, const struct key *key, size_t *ret_size);
/* Copies a row into `value`, and fills the rest of `size` with zeros. */
bool index_get(struct index *index, const struct key *key, void *value, size_t size);
/* These cannot fail; the commit does. */
void index_put(struct index *index, const struct key *key, const void *value, size_t size);
void index_delete(struct index *index, const struct key *key);
/* The changes in progress count only if this new piece reached the disk too. */
void index_require(struct index *index, const struct piece *piece);

/* Starts at `from`. Unless `whole_table`, it ends where the key's first number changes. */
void index_scan(struct scan *scan, const struct key *from, bool whole_table);
bool index_next(struct index *index, struct scan *scan);
void scan_copy(const struct scan *scan, void *value, size_t size);
#define SCAN_FOREACH(scan, index, from, whole_table)                                                                   \
	for (index_scan(&(scan), from, whole_table); index_next(index, &(scan));)

/* On failure, every change since the last commit is undone. */
int index_commit(struct index *index);
/* Non-zero once a failure could not be undone. The state on disk is still whole. */
int index_broken(const struct index *index);

/* The rows contradict each other. The next commit fails, and breaks the index. */
void index_is_damaged(struct index *index);
/* A copy for journal_sync(), with no lock held, after store_sync(): all that is committed then survives a power cut. */
int index_journal(struct index *index, struct journal *ret_journal);
uint64_t index_row_count(struct index *index, enum table table);
uint64_t index_size(struct index *index);
/* Grows with every commit that changed something. */
uint64_t index_commit_count(const struct index *index);
/* Whether the journal, or the memory that the transaction may hold, has grown too large. */
bool index_wants_checkpoint(struct index *index, uint64_t memory, uint64_t disk);
/* A checkpoint that keeps the caller's lock, and starts a new journal. There must be no uncommitted change. */
int index_checkpoint(struct index *index);
/*
 * The steps of one that lets calls go on; one at a time. The second is made without the caller's lock, and the others
 * with no uncommitted change. The third takes its result, and returns rows for level_free().
 */
void index_freeze(struct index *index);
int index_write_frozen(struct index *index, bool syncs_store);
struct level *index_thaw(struct index *index, int result);

/* The bytes that its files take. */
uint64_t index_disk_size(struct index *index);
/* Whether someone has removed them. */
bool index_is_unlinked(struct index *index);

/* The error for which it has failed over, or 0. */
int index_failure(const struct index *index);
/* For these there must be no uncommitted change. */
int index_fail_over(struct index *index, int error);
int index_fail_back(struct index *index);
/* Removes the outdated index that a failover has left in the cache folder. */
void index_remove_outdated(struct index *index);
