/* What kind of share it is, and what may be relied on there. */
#pragma once

#include "cache/inode/state.h"

/* `asks`: the share is new to this mount. */
void traits_learn(struct cache *cache, bool asks);
void traits_save(struct cache *cache);
/*
 * Returns whether the built-in rules may absorb. On a kind of share that is not tested, the first caller's folder is
 * used to find that out: then it returns -ERESTART.
 */
int traits_allow_absorbing(struct op *op, uint64_t folder);

/* The same, for whether the share lets the caller, who is root, give files away. `folder` need not be published. */
int traits_allow_chown(struct op *op, uint64_t folder);
