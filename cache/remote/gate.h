/*
 * Keeps the kernel's cache of names from leaking between users (promise 10). The kernel lets anyone follow a name that
 * it has, so it may keep only those in folders that everyone may search. Any other folder is a *closed gate*: each
 * path through it comes to the daemon.
 */
#pragma once

#include "cache/inode/state.h"

bool gate_is_open(struct op *op, const struct inode *folder);
/* Reads the folder's ACL if that is all that keeps it closed. It may let the lock go. */
void gate_learn(struct op *op, uint64_t folder);
/* Shortens the time for which the kernel may keep a name in the folder. */
int64_t gate_limit(struct op *op, uint64_t folder, int64_t valid);
/* Before a lookup in the folder. */
int gate_enter(struct op *op, uint64_t folder);
/* Before a change that may close the folder. Returns 0 once the kernel has none of its names. */
int gate_close(struct op *op, uint64_t folder);
/* A name has been moved into the folder, and the kernel still keeps it for as long as it could in its old one. */
void gate_note_arrival(struct op *op, uint64_t folder, const char *name);

/*
 * A lookup that fails makes the kernel drop the name for everyone, with the mounts beneath it, and whoever works in
 * that folder loses its path. So a caller who is refused such a name is given it all the same, and *barred*: all that
 * it then asks of the folder is refused.
 *
 * This follows a refusal. It returns 0 if the name is to be given, and otherwise the error for the lookup.
 */
int gate_wave_through(struct op *op, uint64_t folder, const char *name);
/* Before any call on an inode that was not looked up just now. */
int gate_check_barred(struct op *op, const struct inode *inode);

/*
 * The share has refused a path to a folder that the caller holds. Anchors that folder and those above, stepping through
 * closed ones as their owners. Returns whether that has added any. It lets the lock go.
 */
bool gates_anchor_past(struct op *op, uint64_t ino);
