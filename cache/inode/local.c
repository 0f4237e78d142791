#include "cache/inode/local.h"

#include <inttypes.h>
#include <string.h>

#define ROW_PREFIX "local/"

static uint64_t bytes_of(const struct inode *inode)
{
	return inode->flags & INODE_LOCAL ? inode->stored : 0;
}

static void count(struct cache *cache, uint32_t uid, uint64_t removed, uint64_t added)
{
	if (removed == added)
		return;
	auto_free char *name = xprintf(ROW_PREFIX "%" PRIu32, uid);
	uint64_t total;

	index_get(cache->index, KEY(META, .name = name), &total, sizeof(total));
	total = total - MIN(removed, total) + added;
	if (total)
		index_put(cache->index, KEY(META, .name = name), &total, sizeof(total));
	else
		index_delete(cache->index, KEY(META, .name = name));
}

void local_bytes_note(struct cache *cache, const struct inode *before, const struct inode *now)
{
	bool has_new_owner = before->uid != now->uid;

	count(cache, before->uid, bytes_of(before), has_new_owner ? 0 : bytes_of(now));
	count(cache, now->uid, 0, has_new_owner ? bytes_of(now) : 0);
}

struct map local_bytes_by_user(struct cache *cache)
{
	struct map users = {0};
	struct scan scan;
	uint64_t total;

	SCAN_FOREACH (scan, cache->index, KEY(META, .name = ROW_PREFIX), true) {
		if (strncmp(scan.name, ROW_PREFIX, strlen(ROW_PREFIX)) != 0)
			break;
		scan_copy(&scan, &total, sizeof(total));
		map_set(&users, strtoull(scan.name + strlen(ROW_PREFIX), NULL, 10) + 1, total);
	}
	return users;
}
