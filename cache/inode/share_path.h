/*
 * Where an inode is on the share. Paths come from the share link rows alone, never from what the mount shows, and
 * finding one takes ILOCK_PATH on each of its inodes until op_return(). A call that has a descriptor which no handle
 * holds takes that lock again, since a move could neither close the descriptor nor wait for it.
 */
#pragma once

#include "cache/inode/state.h"

struct share_path {
	char *path;            /* of the folder, from the top; NULL if another node has moved it */
	struct anchor *anchor; /* the nearest, or NULL */
	char *steps;           /* from there */
	uint64_t folder;       /* 0 where `name` is "." */
	int fd;
	char name[NAME_MAX + 1];
};

void share_path_clear(struct share_path *where);
#define SHARE_PATH(variable) __attribute__((cleanup(share_path_clear))) struct share_path variable = {.fd = -1}

static inline bool is_found(const struct share_path *where)
{
	return where->path || where->anchor;
}

/* These return -ENOENT if it is nowhere on the share, or -ERESTART after waiting for a move. */
int share_path_in(struct op *op, uint64_t folder, const char *name, struct share_path *where);
/* A file may have several share links; those that the mount still shows come first. A folder's anchor comes last. */
int share_path_of(struct op *op, uint64_t ino, unsigned which, struct share_path *where);
/* With the lock let go: opens the folder as `where->fd`. */
int share_path_open(struct op *op, const struct cred *cred, struct share_path *where);
/* The same, after -ESTALE. If the folder has been removed, it finds the one that is at the path now. */
int share_path_reopen(struct op *op, const struct cred *cred, struct share_path *where);

/* Finds one of an inode's share links. `name` has room for NAME_MAX bytes and a NUL. */
bool share_link_of(struct cache *cache, uint64_t ino, unsigned which, uint64_t *ret_folder, char *name);

/* Whether a path leads to a folder, and its modes let `cred` in. A file's other links may be in folders where not. */
bool can_reach(struct cache *cache, uint64_t folder, const struct cred *cred);

/* Keeps other calls off the inode's path until the op ends or stands back. -ERESTART: it had to wait. */
int move_begin(struct op *op, uint64_t ino);
