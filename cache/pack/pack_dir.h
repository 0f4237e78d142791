/* A user's packs, in their part of the state folder. A tree's are named after its path on the share. */
#pragma once

#include "cache/pack/pack.h"

enum pack_kind {
	PACK_START, /* what a start uses, in the order of its first use */
	PACK_ALL,   /* every small file, folder by folder */
	PACK_KINDS,
};

struct pack_dir {
	int root; /* the share */
	const char *state_dir;
	const struct cred *cred;
	uint64_t limit; /* on the size of all of the user's packs */
};

/* Adds the path_key() of each tree that has a pack. */
int pack_dir_list(const struct pack_dir *pack_dir, struct map *trees);
/* -ENOENT: there is none that can be trusted. -EALREADY: it is still `known`, which may be NULL. */
int pack_dir_load(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, const struct pack *known,
                  struct pack **ret_pack);
/*
 * Writes a planned pack in place of the tree's last, and removes the oldest others if need be. -EFBIG: it cannot fit.
 */
int pack_dir_store(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, struct packing *packing,
                   struct pack *pack);
/* Removes a tree's packs, or all if `tree` is NULL. Returns how many. */
int pack_dir_clear(const struct pack_dir *pack_dir, const char *tree);

/* Builds and stores a tree's PACK_ALL. It sets the packing's `root`, `cred` and `previous`. */
int pack_dir_pack_all(const struct pack_dir *pack_dir, const char *tree, struct packing *packing);
