#include "cache/inode/creds.h"

#include <xxhash.h>

#include "cache/inode/state.h"

struct creds {
	VEC(struct cred *) by_id;
	struct map by_hash;
};

struct creds *creds_new(void)
{
	return xcalloc(1, sizeof(struct creds));
}

void creds_free(struct creds *creds)
{
	VEC_FOREACH (cred, creds->by_id)
		free(*cred);
	free(creds->by_id.items);
	map_clear(&creds->by_hash);
	free(creds);
}

const struct cred *cred_by_id(const struct cache *cache, uint32_t id)
{
	return id < cache->creds->by_id.count ? cache->creds->by_id.items[id] : NULL;
}

static uint64_t hash_of(const struct cred *cred)
{
	return XXH3_64bits(&cred->uid, cred_size(cred) - offsetof(struct cred, uid)) | 1;
}

/* Takes over `cred`, and returns the one copy. */
static const struct cred *intern(struct cache *cache, struct cred *cred)
{
	uint64_t hash = hash_of(cred);

	for (struct cred *known; (known = (struct cred *)map_get(&cache->creds->by_hash, hash)); hash += 2) {
		if (cred_equal(known, cred)) {
			free(cred);
			return known;
		}
	}
	cred->id = cache->creds->by_id.count;
	VEC_PUSH(cache->creds->by_id, cred);
	map_set(&cache->creds->by_hash, hash, (uintptr_t)cred);
	return cred;
}

const struct cred *cache_cred(struct cache *cache, uid_t uid, gid_t gid, const gid_t *groups, size_t group_count)
{
	struct op op;

	op_begin(&op, cache, NULL);
	const struct cred *cred = intern(cache, cred_new(uid, gid, groups, group_count));

	if (!index_find(cache->index, KEY(CRED, .a = cred->id), &(size_t){0}))
		index_put(cache->index, KEY(CRED, .a = cred->id), cred, cred_size(cred));
	return op_end(&op, 0) < 0 ? NULL : cred;
}

int creds_load(struct cache *cache)
{
	struct scan scan;

	SCAN_FOREACH (scan, cache->index, KEY(CRED), true) {
		struct cred *cred = xcalloc(1, scan.size + sizeof(*cred));

		scan_copy(&scan, cred, scan.size);
		if (cred_size(cred) != scan.size || scan.key.a < cache->creds->by_id.count || scan.key.a > UINT32_MAX) {
			free(cred);
			return -EBADMSG;
		}
		/* A number is skipped where its row could not be written. */
		while (cache->creds->by_id.count < scan.key.a)
			VEC_PUSH(cache->creds->by_id, NULL);
		intern(cache, cred);
	}
	return 0;
}
