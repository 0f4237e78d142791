/* What this layer remembers of the share, apart from the rows. */
#pragma once

#include "cache/inode/state.h"

struct remote *remote_new(void);
void remote_free(struct remote *remote);
/* Whether a timed query has gone unanswered, and still is. */
bool share_hangs(const struct cache *cache);
