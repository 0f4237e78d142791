#include "cache/db/journal.h"

#include <fcntl.h>
#include <string.h>
#include <xxhash.h>

static const struct label label = {"soakfs log", 1};

struct header {
	uint64_t checksum; /* of all that follows it */
	uint64_t size;     /* of the record, with this header */
};

_Static_assert(sizeof(struct header) == JOURNAL_HEADER_SIZE, "the header is part of the format");

/* Follows the label. It is written after each sync, and so never says too much. */
struct mark {
	uint64_t checksum, synced;
};

/* Appends wait while a hole is punched, so each is small. */
#define DISCARDED_AT_ONCE MIB
#define BLOCK_SIZE (4 * KIB)
#define FIRST_RECORD (sizeof(label) + sizeof(struct mark))

/* The seed ties a record to its place, so that stale blocks of an older journal cannot pass for records. */
static uint64_t checksum_of(const struct journal *journal, uint64_t offset, const char *record, size_t size)
{
	return XXH3_64bits(record + sizeof(uint64_t), size - sizeof(uint64_t)) ^
	       XXH3_64bits_withSeed(&offset, sizeof(offset), journal->number);
}

int journal_create(int folder, uint64_t number, struct journal *ret_journal)
{
	auto_close int fd = disk_create(folder, number, &label);
	int r = fd < 0 ? fd : disk_write(fd, &(struct mark){0}, sizeof(struct mark), sizeof(label));

	if (r >= 0)
		r = disk_sync(fd);

	if (r >= 0)
		r = disk_sync(folder);
	if (r >= 0)
		*ret_journal = (struct journal){.fd = take_fd(&fd), .number = number, .end = FIRST_RECORD};
	return r;
}

int journal_open(int folder, uint64_t number, struct journal *ret_journal)
{
	auto_close int fd = disk_open(folder, number, &label);
	int64_t size = fd < 0 ? fd : disk_size(fd);

	struct mark mark;
	int r = size < 0 ? size : disk_read(fd, &mark, sizeof(mark), sizeof(label));

	if (r < 0)
		return r;
	*ret_journal = (struct journal){.fd = take_fd(&fd), .number = number, .end = size};
	if (mark.checksum == checksum_of(ret_journal, 0, (const char *)&mark, sizeof(mark)))
		ret_journal->synced = mark.synced;
	return 0;
}

int journal_sync(const struct journal *journal)
{
	struct mark mark = {.synced = journal->end};
	int r = disk_sync(journal->fd);

	mark.checksum = checksum_of(journal, 0, (const char *)&mark, sizeof(mark));
	return r < 0 ? r : disk_write(journal->fd, &mark, sizeof(mark), sizeof(label));
}

bool journal_is_empty(const struct journal *journal)
{
	return journal->end <= FIRST_RECORD;
}

uint64_t journal_size(const struct journal *journal)
{
	return journal->end - MIN(journal->start, journal->end);
}

void journal_discard(const struct journal *journal, uint64_t end)
{
	for (uint64_t at = MAX(journal->start / BLOCK_SIZE, 1) * BLOCK_SIZE; at < end; at += DISCARDED_AT_ONCE)
		fallocate(journal->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at,
		          MIN(end - at, DISCARDED_AT_ONCE));
}

int journal_append(struct journal *journal, void *record, size_t size)
{
	struct header *header = record;

	header->size = size;
	header->checksum = checksum_of(journal, journal->end, record, size);
	int r = disk_write(journal->fd, record, size, journal->end);

	if (r >= 0)
		journal->end += size;
	return r;
}

/* Returns the record's size. */
static int64_t read_record(const struct journal *journal, uint64_t offset, char **buffer)
{
	struct header header;
	int r = disk_read(journal->fd, &header, sizeof(header), offset);
	if (r < 0)
		return r;
	if (header.size < sizeof(header) || header.size > journal->end - offset)
		return -EBADMSG;
	*buffer = xrealloc(*buffer, header.size);
	r = disk_read(journal->fd, *buffer, header.size, offset);
	if (r < 0)
		return r;
	return checksum_of(journal, offset, *buffer, header.size) == header.checksum ? (int64_t)header.size : -EBADMSG;
}

int journal_replay(struct journal *journal, uint64_t start,
                   int (*apply)(void *context, const void *record, size_t size, bool synced), void *context)
{
	auto_free char *record = NULL;

	for (uint64_t offset = MAX(start, FIRST_RECORD); offset < journal->end;) {
		int64_t size = read_record(journal, offset, &record);
		int64_t r = size < 0 ? size
		                     : apply(context, record + JOURNAL_HEADER_SIZE, size - JOURNAL_HEADER_SIZE,
		                             offset < journal->synced);

		if (r == -EBADMSG)
			journal->end = offset;
		else if (r < 0)
			return r;
		else
			offset += size;
	}
	return journal->end < journal->synced ? -EBADMSG : 0;
}
