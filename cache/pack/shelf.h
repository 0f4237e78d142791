/* A user's packs, in their part of the state folder. A tree's are named after its path on the share. */
#pragma once

#include "cache/pack/pack.h"

enum pack_kind {
	PACK_START, /* what a start uses, in the order of its first use */
	PACK_ALL,   /* every small file, folder by folder */
	PACK_KINDS,
};

struct shelf {
	int root; /* the share */
	const char *state_dir;
	const struct cred *cred;
	uint64_t limit; /* on the size of all of the user's packs */
};

/* Adds the path_key() of each tree that has a pack. */
int shelf_list(const struct shelf *shelf, struct map *trees);
/* -ENOENT: there is none that can be trusted. -EALREADY: it is still `known`, which may be NULL. */
int shelf_load(const struct shelf *shelf, const char *tree, enum pack_kind kind, const struct pack *known,
               struct pack **ret_pack);
/* Writes a planned pack in place of the tree's last, and removes the oldest others if need be. -EFBIG: it cannot fit.
 */
int shelf_store(const struct shelf *shelf, const char *tree, enum pack_kind kind, struct packing *packing,
                struct pack *pack);
/* Removes a tree's packs, or all if `tree` is NULL. Returns how many. */
int shelf_clear(const struct shelf *shelf, const char *tree);

/* Builds and stores a tree's PACK_ALL. It sets the packing's `root`, `cred` and `previous`. */
int shelf_pack_all(const struct shelf *shelf, const char *tree, struct packing *packing);
