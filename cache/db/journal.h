/*
 * The log of what has changed since the index's last checkpoint: a file of checksummed records. It does not know what
 * a record means.
 */
#pragma once

#include "cache/db/disk.h"

/* A record's buffer begins with this many bytes for the journal's own use. */
#define JOURNAL_HEADER_SIZE 16

struct journal {
	int fd;
	uint64_t number, end;
	uint64_t start;  /* records before this are not needed */
	uint64_t synced; /* as recorded when it was opened: what ends before this is damaged, not torn */
};

/* Makes an empty journal, durably. */
int journal_create(int folder, uint64_t number, struct journal *ret_journal);
int journal_open(int folder, uint64_t number, struct journal *ret_journal);
/* Makes a copy's records durable, and notes that they are. It may run beside appends. */
int journal_sync(const struct journal *journal);
bool journal_is_empty(const struct journal *journal);
uint64_t journal_size(const struct journal *journal);
/* Frees the disk space of the records from `start` to `end`. It may run beside appends. */
void journal_discard(const struct journal *journal, uint64_t end);
/* `size` includes the header. After a failure the journal is as it was. */
int journal_append(struct journal *journal, void *record, size_t size);
/*
 * Passes each record from `start` on, less its header, to `apply`. A torn record, or -EBADMSG from `apply`, is the end
 * of the log, and moves `journal->end` there. That fails with -EBADMSG if the log was synced further.
 */
int journal_replay(struct journal *journal, uint64_t start,
                   int (*apply)(void *context, const void *record, size_t size, bool synced), void *context);
