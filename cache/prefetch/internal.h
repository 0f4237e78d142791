/* What the parts of prefetch/ share. The cache's lock guards all of it. */
#pragma once

#include "cache/pack/pack_dir.h"
#include "cache/prefetch/prefetch.h"

/* Neighbouring ranges of a pack, which one read fetches. */
struct block {
	uint32_t first, end;
	uint32_t first_visit;
	bool is_claimed;
	int64_t fetched;
};

/* A folder, at the place in a pack where it is first needed. */
struct visit {
	uint32_t entry, range;
	int64_t scheduled;
};

/* A pack that has been read, and the order in which to fetch what it speaks of. */
struct prefetch_plan {
	struct pack *pack;
	struct tree *tree;
	unsigned users;
	VEC(struct block) blocks;
	VEC(struct visit) visits;
};

struct use {
	uint64_t ino, start, size;
};

/* A package tree, or one that has been packed by hand, and one owner's files in it. */
struct tree {
	char *path;
	uint32_t uid;
	uint64_t root;
	int64_t used;
	unsigned pending_work, misses;
	struct prefetch_plan *packs[PACK_KINDS];
	int64_t checked[PACK_KINDS];
	bool is_loading[PACK_KINDS];

	/* What its owner has done to it since it was last packed. */
	const struct cred *owner;
	VEC(struct use) trace;
	struct map traced;
	unsigned surprises; /* uses that the start's pack did not foresee */
	unsigned changes;
	struct map changed_folders; /* those that have got a name */
	int64_t last_news, no_pack_before;
};

/* Which packs a user has; see pack_dir_list(). */
struct catalog {
	struct map trees;
	int64_t listed;
};

struct prefetcher {
	struct map trees, catalogs, walks;
	struct map streaks;                     /* by thread */
	struct map asked_ahead, answered_ahead; /* files, each to a time */
	bool is_packing;

	int64_t last_missed;
};

/* trees.c */
struct pack_dir pack_dir_of(const struct cache *cache, const struct cred *cred);
struct tree *tree_get(struct cache *cache, const char *path, uint32_t uid);
/* Takes over `packed`, which is from pack_dir_list(). */
void tree_note_packed(struct cache *cache, struct tree *tree, struct map *packed);
void end_trace(struct tree *tree);
void tree_free(struct tree *tree);

/* plan.c */
struct prefetch_plan *prefetch_plan_new(struct tree *tree, struct pack *pack, enum pack_kind kind);
void prefetch_plan_release(struct prefetch_plan *plan);
/* The range that has this byte of the file as the share has it now, or NONE. UINT64_MAX: its first. */
uint32_t prefetch_plan_find(const struct prefetch_plan *plan, const struct inode *inode, uint64_t position);
struct block *prefetch_plan_block(const struct prefetch_plan *plan, uint32_t range);
void prefetch_plan_fetch(struct op *op, struct prefetch_plan *plan, struct block *block);
void prefetch_plan_open_ahead(struct op *op, const struct prefetch_plan *plan, uint32_t range);
/* A start has come to this range. Returns whether that was foreseen. */
bool prefetch_plan_advance(struct op *op, struct prefetch_plan *plan, uint32_t range);

/* guesser.c */
void siblings_fetch(struct op *op, const struct inode *inode);
void subfolders_list(struct op *op, uint64_t folder);

/* An installer that lists site-packages goes on to read each package's record. */
void records_list(struct op *op, uint64_t folder);

/* walk.c */
/* The caller is about to read the folder. */
void walk_advance(struct op *op, const struct inode *folder);
void walks_expire(struct cache *cache, bool all);

/* opens.c */
/* How many more files the caller will open while an answer still counts, at its pace. 0 outside a streak. */
unsigned streak_reach(const struct op *op);
/* Where no pack foresees a streak, it is taken to go through each folder in order, as a copy or a search does. */
void streak_follow_folder(struct op *op, const struct inode *inode);
/* For a caller that is in one. */
void streak_ask_ahead(struct op *op, const struct inode *inode, bool with_content);
void streaks_expire(struct cache *cache, bool all);
