/*
 * Keeps this node's view of a tree fresh (promises 7 and 13).
 *
 * A tree's version is that of its top folder and of its site-packages. Taking or releasing a lease moves it, and so
 * does any install. Each new process has it checked once. If it has moved, all that this node knew beneath is void; if
 * another node has the lease, the caller first waits until what that node had absorbed is published.
 */
#pragma once

#include "cache/inode/state.h"

/* No lease is released sooner. So no other node can have held one unseen between two calls that are closer. */
#define SHORTEST_LEASE (100 * MILLISECOND)

struct status;

/* These return 0 once the caller may go on, and otherwise -ERESTART or an error. `tree` may be in no tree. */
int watch_check(struct op *op, struct policy tree);
/* The same for an open. -ESTALE: the kernel may have come by outdated names, and is to follow the path again. */
int watch_check_open(struct op *op, struct policy tree);
/* The same, for a call that must see all that was done before the call itself. */
int watch_check_now(struct op *op, struct policy tree);
/* Also asks for another node's lease, and waits for its end. Returns 1 if its holder is stuck with it. */
int watch_await_free(struct op *op, struct policy tree);
/* Before `name` is looked up in `folder`. Where the name suggests a venv, it finds out whether the folder is one. */
int watch_lookup(struct op *op, uint64_t folder, const char *name);

/* What was learned in the folder before this time is void, and so is what the share's client has cached there. */
int64_t watch_void_before(struct op *op, uint64_t folder);
/* Shortens the time for which the kernel may keep an answer about an entry of `folder`. `name` NULL: its attributes. */
int64_t watch_limit(struct op *op, uint64_t folder, const char *name, int64_t valid);
/* Whether the kernel may keep a miss in the folder. In a tree it would hide a new file from a new process's first open.
 */
bool watch_allows_miss(struct op *op, uint64_t folder);
/* Until when the kernel may enter the tree without asking. */
int64_t watch_open_until(struct cache *cache, uint64_t top);

/* This node has taken the tree's lease, or lost it. Another node may have changed the tree since it was checked. */
void watch_note_lease(struct cache *cache, uint64_t top, bool is_lost);
/* Takes a version that this node has made as seen. With `move`, it moves it first. It lets the lock go. */
void watch_note_change(struct op *op, uint64_t top, const struct cred *cred, bool move);

/* These go around a change in place that is made on the share. The second lets the lock go. */
int watch_before_edit(struct op *op, const struct inode *inode);
void watch_after_edit(struct op *op, uint64_t ino, const struct cred *cred);

void watches_describe(struct cache *cache, uint32_t uid, struct status *status);
void watches_expire(struct cache *cache);
