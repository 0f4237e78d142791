/* Verifies a cache that is not mounted. */
#include <inttypes.h>

#include "cache/inode/content.h"
#include "cache/inode/status.h"
#include "cache/queue/queue.h"

static bool check_table(struct op *op, enum table table, FILE *report)
{
	struct index *index = op->cache->index;
	struct scan scan;
	uint64_t count = 0;

	SCAN_FOREACH (scan, index, &(struct key){.table = table}, true)
		count++;
	bool good = op_commit(op) >= 0 && count == index_row_count(index, table);

	if (!good)
		fprintf(report, "the index is damaged after row %" PRIu64 " of table %d\n", count, table);
	op->error = 0;
	return good;
}

static bool check_content(struct op *op, const struct inode *inode, FILE *report)
{
	auto_free char *bytes = xrealloc(NULL, PIECE_MAX);
	extent_list extents = {0};

	content_find(op->cache, inode->ino, 0, inode->size, &extents);
	bool good = extents_size(extents.items, extents.count) == inode->stored;

	VEC_FOREACH (extent, extents)
		good = good && store_read(op->cache->store, extent, bytes) >= 0;
	free(extents.items);
	if (!good) {
		auto_free char *path = inode_path(op->cache, inode->ino, NULL);

		fputs("the content is damaged of ", report);
		write_printable(report, path);
		fputc('\n', report);
	}
	return good;
}

/* Content that the share has too is checked when it is read, and fetched again. */
static bool check_files(struct op *op, FILE *report)
{
	struct scan scan;
	bool good = true;

	SCAN_FOREACH (scan, op->cache->index, KEY(INODE), true) {
		const struct inode *inode = inode_get(op->cache, scan.key.a);

		if (inode && inode->flags & INODE_DIRTY && inode->names)
			good &= check_content(op, inode, report);
		op_commit(op);
	}
	return good;
}

int cache_check(struct cache *cache, FILE *report)
{
	bool good = true;
	struct op op;

	op_begin(&op, cache, NULL);
	for (enum table table = 0; table < TABLE_COUNT; table++)
		good &= check_table(&op, table, report);
	good &= check_files(&op, report);
	good &= queues_check(&op, report);
	return op_end(&op, good ? 0 : -EBADMSG);
}
