/* A table of the locks on one file. It knows nothing of the share. */
#pragma once

#include <fcntl.h>

#include "cache/util/util.h"

#define END_OF_FILE ((uint64_t)INT64_MAX)

/* A lock covers the bytes from `start` up to and with `last`. flock's are apart from fcntl's. */
struct lock {
	uint64_t owner, start, last;
	pid_t pid;
	short type; /* F_RDLCK, F_WRLCK or F_UNLCK */
	bool is_flock;
};

/* This is stored, for the next daemon of the same mount. */
struct held_lock {
	struct lock lock;
	uint64_t handle; /* it was taken through this one; 0 if it has been released here but not yet on the share */
	uint32_t uid, cred;
	uint64_t seq; /* the end of the user's queue when it was taken, or when it was released */
};

typedef VEC(struct held_lock) lock_table;

void locks_copy(const lock_table *table, lock_table *ret_copy);
/* Another owner's lock that is in the way, or NULL. */
const struct held_lock *locks_conflict(const lock_table *table, const struct lock *lock);
/* Takes the range of `lock` out of its owner's locks, and adds the pieces to `taken`. */
void locks_cut(lock_table *table, const struct lock *lock, lock_table *taken);
/* The strongest type at `start`, which holds up to `*last`; that is lowered if need be. */
short locks_type_at(const lock_table *table, bool is_flock, uint64_t start, uint64_t *last);

/* The fewest locks and unlocks that make one owner of all in `from` the owner of all in `to`. */
void locks_difference(const lock_table *from, const lock_table *to, lock_table *ret_changes);
