#include "cache/inode/read_set.h"

#include "cache/inode/state.h"

/* These say how fresh a row is, or what the read cache does with it. */
#define PASSING_FLAGS (INODE_COMPLETE | INODE_RACY | INODE_ACLS_DOUBT | INODE_KEEPS | INODE_BULK | INODE_OWN_TIMES)

struct read_sets {
	LIST_HEAD(, read_set) all;
	struct read_set *tracked; /* that of the op that has the mutex, if inode_get() is to add to it */
};

struct read_sets *read_sets_new(void)
{
	return xcalloc(1, sizeof(struct read_sets));
}

void read_set_begin(struct op *op, struct read_set *set, uint32_t uid, const void *subject)
{
	*set = (struct read_set){.subject = subject, .uid = uid};
	op_commit(op);
	LIST_INSERT_HEAD(&op->cache->read_sets->all, set, link);
	op->read_set = set;
}

void read_set_end(struct op *op)
{
	if (!op->read_set)
		return;
	LIST_REMOVE(op->read_set, link);
	map_clear(&op->read_set->inos);
	op->read_set = op->cache->read_sets->tracked = NULL;
	cache_wake(op->cache);
}

void read_set_add(struct op *op, uint64_t ino)
{
	if (op->read_set && ino)
		map_set(&op->read_set->inos, ino, true);
}

void read_set_track(struct op *op)
{
	op_commit(op);
	op->cache->read_sets->tracked = op->read_set;
}

bool read_set_pause(struct op *op)
{
	bool was_tracking = op->cache->read_sets->tracked;

	op->cache->read_sets->tracked = NULL;
	if (op->read_set)
		op->read_set->has_paused = true;
	return was_tracking;
}

void read_sets_note_read(struct cache *cache, uint64_t ino)
{
	if (cache->read_sets->tracked)
		map_set(&cache->read_sets->tracked->inos, ino, true);
}

/* Names come and go in a folder all the time, and no batch depends on the times and counts that this leaves. */
static bool matters(const struct inode *a, const struct inode *b)
{
	if ((a->flags ^ b->flags) & ~PASSING_FLAGS || a->mode != b->mode || a->uid != b->uid || a->gid != b->gid ||
	    !a->nlink != !b->nlink || a->seen.id != b->seen.id || a->pending != b->pending ||
	    a->first_seq != b->first_seq || a->last_seq != b->last_seq || a->change != b->change)
		return true;
	if (is_folder(a))
		return a->parent != b->parent;
	return a->size != b->size || a->stored != b->stored || a->nlink != b->nlink || a->published != b->published ||
	       !same_time(a->mtime, b->mtime) || !version_matches(&a->seen, &b->seen) ||
	       !same_time(a->seen.ctime, b->seen.ctime);
}

void read_sets_note_row(struct cache *cache, const struct inode *before, const struct inode *now)
{
	if (!LIST_EMPTY(&cache->read_sets->all) && matters(before, now))
		read_sets_note_inode(cache, now->ino);
}

void read_sets_note_inode(struct cache *cache, uint64_t ino)
{
	struct read_set *set;

	LIST_FOREACH (set, &cache->read_sets->all, link)
		set->is_stale |= set != cache->read_sets->tracked && ino && map_get(&set->inos, ino);
}

void read_sets_note_subject(struct cache *cache, const void *subject)
{
	struct read_set *set;

	LIST_FOREACH (set, &cache->read_sets->all, link)
		set->is_stale |= !subject || set->subject == subject;
}

bool read_sets_hold_up(const struct op *op)
{
	const struct read_set *set;

	LIST_FOREACH (set, &op->cache->read_sets->all, link)
		if (!op->read_set && op->works_for == (uint64_t)set->uid + 1)
			return true;
	return false;
}
