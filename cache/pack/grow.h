/* Brings a tree's packs up to date, at a cost that follows what has changed. */
#pragma once

#include "cache/pack/pack_dir.h"

/* A range of a file, by what the share knows it by. */
struct wish {
	uint64_t id, start, size;
};

/* What is new to a tree's packs of one kind. */
struct growth {
	struct map folders;      /* for pack_walk() */
	VEC(struct wish) wishes; /* of a start, in order */
	size_t changes;          /* of names, for the pack of all files */
};

/* Adds the folders above a path in the tree. */
void growth_add_folders(struct growth *growth, const char *path);
void growth_clear(struct growth *growth);

/* These set the packing's `root` and `previous`. -ENOENT: the tree has gone. */
int pack_grow_start(const struct pack_dir *pack_dir, const char *tree, struct packing *packing, struct growth *growth);
int pack_grow_all(const struct pack_dir *pack_dir, const char *tree, struct packing *packing, struct growth *growth);

/* Writes the pack of all files anew, whatever has changed. It sets the packing's `cred` too. */
int pack_all(const struct pack_dir *pack_dir, const char *tree, struct packing *packing);
