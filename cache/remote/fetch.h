/*
 * Keeps rows fresh enough to answer from (promise 7). Each call returns 0 if they are, and otherwise asks the share and
 * returns -ERESTART, or an error.
 */
#pragma once

#include "cache/inode/share_path.h"

int fetch_name(struct op *op, uint64_t folder, const char *name);
/* Takes the share's word alone for a miss, however fresh the rows are. */
int fetch_missing(struct op *op, uint64_t folder, const char *name);
/* The same for a name that the rows have, before an exclusive create (promise 8). */
int fetch_taken(struct op *op, uint64_t folder, const char *name);
/* -ESTALE: another node has removed it. */
int fetch_inode(struct op *op, uint64_t ino);
int fetch_listing(struct op *op, uint64_t folder);
/* Lists a folder of a tool's so that its entries' attributes last a while yet. Two calls share one listing. */
int fetch_members(struct op *op, uint64_t folder);

/* The same ahead of a walk, in one call. Outside a tool's folders it only confirms the names, unless `with_members`. */
int fetch_for_walk(struct op *op, uint64_t folder, bool with_members);
bool members_are_known(struct op *op, const struct inode *folder);
int fetch_acls(struct op *op, uint64_t ino);
bool acls_are_fresh(struct op *op, const struct inode *inode);

/* For how much longer they will be fresh. */
int64_t name_time_left(struct op *op, const struct inode *folder, const struct name_row *name);
int64_t inode_time_left(struct op *op, const struct inode *inode);
bool inode_is_fresh(struct op *op, const struct inode *inode);

/*
 * Runs `action` on the inode where the share has it, with the lock let go and `where->fd` open. A share link at which
 * it returns -ENOENT or -ESTALE is dropped, and the next is tried. Never returns -ERESTART once `action` has succeeded.
 */
typedef int64_t share_action(struct op *op, const struct inode *inode, struct share_path *where, void *context);
int64_t on_share(struct op *op, uint64_t ino, const struct cred *cred, share_action *action, void *context);
/* For an action: fails with -ESTALE unless the path has this inode. */
int confirm_path(const struct cred *cred, const struct inode *inode, const struct share_path *where,
                 struct statx *status);

/* Returns `result`, unless a queued change or a closed folder on the way to `ino` may be why the share refused. */
int64_t after_refusal(struct op *op, uint64_t ino, int64_t result);
/* The folder is not where the rows say: the next walk from above finds out what became of it. */
void doubt_folder(struct cache *cache, uint64_t ino);
/* Waits until no other call is renaming in the folder on the share: half a rename must not be observed. */
void await_renames(struct op *op, uint64_t folder);
