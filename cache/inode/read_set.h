/*
 * Lets long work that needs one state of the rows, such as planning a batch, give way to other calls. The set holds the
 * inodes that the work has read, and goes stale if anyone else changes what matters of one. Work that ends with a set
 * that is not stale has the result that it would have had in one go.
 */
#pragma once

#include <sys/queue.h>

#include "cache/inode/rows.h"

struct op;

struct read_set {
	LIST_ENTRY(read_set) link;
	struct map inos;
	const void *subject; /* what else it rests on */
	uint32_t uid;        /* this user's calls wait for its end, since they would make it stale */
	bool is_stale;
	bool has_paused;
};

/* The caller frees it. */
struct read_sets *read_sets_new(void);

void read_set_begin(struct op *op, struct read_set *set, uint32_t uid, const void *subject);
/* These do nothing for an op that has no set. */
void read_set_end(struct op *op);
void read_set_add(struct op *op, uint64_t ino);
/* From now on, each inode that the op gets is added. */
void read_set_track(struct op *op);
/* The op is letting the mutex go, which ends that. Returns whether it was being done. */
bool read_set_pause(struct op *op);
void read_sets_note_read(struct cache *cache, uint64_t ino);

/* These tell the sets of a change. */
void read_sets_note_row(struct cache *cache, const struct inode *before, const struct inode *now);
void read_sets_note_inode(struct cache *cache, uint64_t ino);
/* NULL: every subject. */
void read_sets_note_subject(struct cache *cache, const void *subject);
bool read_sets_hold_up(const struct op *op);
