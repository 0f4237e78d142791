/* A user's packs, in their part of the state folder. A tree's are named after its path on the share. */
#pragma once

#include "cache/pack/pack.h"

/* A pack grows by its supplement, which has what came later. So a small change does not have it written again. */
enum pack_kind {
	PACK_START, /* what a start uses, in the order of its first use */
	PACK_START_SUPPLEMENT,
	PACK_ALL, /* every small file, folder by folder */
	PACK_ALL_SUPPLEMENT,
	PACK_KINDS,
};

#define SUPPLEMENT_OF(kind) ((enum pack_kind)((kind) + 1))

struct pack_dir {
	int root; /* the share */
	const char *state_dir;
	const struct cred *cred;
	uint64_t limit; /* on the size of all of the user's packs */
};

/* Maps the path_key() of each tree that has packs to their kinds, as bits. */
int pack_dir_list(const struct pack_dir *pack_dir, struct map *trees);
/* -ENOENT: there is none that can be trusted. -EALREADY: it is still `known`, which may be NULL. */
int pack_dir_load(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, const struct pack *known,
                  struct pack **ret_pack);
/*
 * Writes a planned pack in place of the tree's last and its supplement, and removes the oldest others if need be.
 * -EFBIG: it cannot fit.
 */
int pack_dir_store(const struct pack_dir *pack_dir, const char *tree, enum pack_kind kind, struct packing *packing,
                   struct pack *pack);
/* Removes a tree's packs, or all if `tree` is NULL. Returns how many. */
int pack_dir_clear(const struct pack_dir *pack_dir, const char *tree);

/* Removes the packs whose trees are no longer at their paths. */
void pack_dir_sweep(const struct pack_dir *pack_dir);
