/* The input is a run of records, each after its size. They get true checksums, and the index replays them. */
#include "cache/db/index.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum choice {
	IS_SYNCED = 1 << 0,
	HAS_RAW_END = 1 << 1, /* only the first record gets a checksum */
};

static void write_records(struct index *index, struct input input)
{
	char record[JOURNAL_HEADER_SIZE + UINT8_MAX] __attribute__((aligned(8)));
	uint8_t choices = take_byte(&input);
	struct journal journal;
	auto_close int fd = index_journal(index, &journal);

	do {
		size_t size = JOURNAL_HEADER_SIZE + take_byte(&input);

		for (size_t i = JOURNAL_HEADER_SIZE; i < size; i++)
			record[i] = take_byte(&input);
		require(journal_append(&journal, record, size) >= 0);
	} while (input.left && !(choices & HAS_RAW_END));
	require(disk_write(fd, input.at, input.left, journal.end) >= 0);
	if (choices & IS_SYNCED)
		require(journal_sync(&journal) >= 0);
}

static void read_rows(struct index *index)
{
	char value[UINT8_MAX];
	struct scan scan;

	for (enum table table = 0; table < TABLE_COUNT; table++)
		SCAN_FOREACH (scan, index, &(struct key){.table = table}, true)
			scan_copy(&scan, value, sizeof(value));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *path = make_folder();
	auto_close int folder = open(path, O_RDONLY | O_DIRECTORY);
	struct store *store;
	struct index *index;

	require(store_open(folder, &store) >= 0);
	require(index_open(path, NULL, store, &index) >= 0);
	write_records(index, (struct input){data, size});
	index_close(index);
	index = NULL;
	index_open_to_read(path, NULL, store, &index);
	if (index)
		read_rows(index);
	index_close(index);
	store_close(store);
	remove_folder(path);
	return 0;
}
