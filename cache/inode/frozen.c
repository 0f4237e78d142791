#include "cache/inode/frozen.h"

#define USER_LIMIT 64

struct frozen_paths {
	VEC(struct frozen_row) rows;
};

struct frozen_paths *frozen_paths_new(void)
{
	return xcalloc(1, sizeof(struct frozen_paths));
}

void frozen_paths_free(struct frozen_paths *paths)
{
	free(paths->rows.items);
	free(paths);
}

const struct frozen_row *frozen_at(const struct cache *cache, size_t which)
{
	return which < cache->frozen->rows.count ? &cache->frozen->rows.items[which] : NULL;
}

void frozen_load(struct cache *cache)
{
	size_t size = 0;

	index_find(cache->index, KEY(META, .name = "frozen"), &size);
	VEC_RESERVE(cache->frozen->rows, size / sizeof(struct frozen_row) + 1);
	cache->frozen->rows.count = size / sizeof(struct frozen_row);
	index_get(cache->index, KEY(META, .name = "frozen"), cache->frozen->rows.items,
	          cache->frozen->rows.count * sizeof(struct frozen_row));
}

static void save(struct cache *cache)
{
	index_put(cache->index, KEY(META, .name = "frozen"), cache->frozen->rows.items,
	          cache->frozen->rows.count * sizeof(struct frozen_row));
}

/* With a `cred`, only that user's, and those beneath the inode too. Those whose inodes have gone are dropped as well.
 */
static int drop(struct cache *cache, uint64_t ino, const struct cred *cred)
{
	size_t before = cache->frozen->rows.count;
	int count = 0;

	for (size_t i = before; i--;) {
		struct frozen_row *frozen = &cache->frozen->rows.items[i];
		bool matches =
		        (!cred || frozen->uid == cred->uid) && (inode_is_beneath(cache, ino, frozen->ino) ||
		                                                (cred && inode_is_beneath(cache, frozen->ino, ino)));

		count += matches;
		if (matches || !inode_get(cache, frozen->ino))
			*frozen = cache->frozen->rows.items[--cache->frozen->rows.count];
	}
	if (cache->frozen->rows.count != before)
		save(cache);
	return count;
}

int frozen_add(struct op *op, uint64_t ino)
{
	struct cache *cache = op->cache;
	struct frozen_row fresh = {ino, op->caller.cred->uid, op->start};
	unsigned count = 0;

	drop(cache, 0, NULL);
	VEC_FOREACH (frozen, cache->frozen->rows) {
		count += frozen->uid == fresh.uid;
		if (frozen->uid == fresh.uid && frozen->ino == ino) {
			*frozen = fresh;
			save(cache);
			return 0;
		}
	}
	if (count >= USER_LIMIT)
		return -EDQUOT;
	VEC_PUSH(cache->frozen->rows, fresh);
	save(cache);
	return 0;
}

int frozen_remove(struct op *op, uint64_t ino)
{
	return drop(op->cache, ino, op->caller.cred);
}

void frozen_enter(struct op *op, uint64_t ino)
{
	op->frozen_since = 0;
	VEC_FOREACH (frozen, op->cache->frozen->rows)
		if (op->caller.cred && frozen->uid == op->caller.cred->uid &&
		    inode_is_beneath(op->cache, ino, frozen->ino))
			op->frozen_since = MAX(op->frozen_since, MAX(frozen->since, op->cache->born));
}

bool frozen_covers(const struct op *op, int64_t stamp)
{
	return op->frozen_since && stamp >= op->frozen_since;
}

void frozen_note_change(struct cache *cache, uint64_t ino)
{
	if (cache->frozen->rows.count)
		drop(cache, ino, NULL);
}
