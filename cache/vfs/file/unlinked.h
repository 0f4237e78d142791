#pragma once

#include "cache/inode/state.h"

/* Before a file loses a name in `folder`: sees to it that whoever has it open can go on. */
int unlinked_prepare(struct op *op, uint64_t ino, uint64_t folder);
/* Returns 0 once `cred` may change the file, here if it is INODE_DIRTY and otherwise on the share. */
int await_file(struct op *op, const struct inode *inode, const struct cred *cred);
/* Whether an open has lately come too late for a file that was replaced in the folder. */
bool has_raced(struct op *op, uint64_t folder);
