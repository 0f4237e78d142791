#pragma once

#include "cache/inode/state.h"

struct listings *listings_new(void);
void listings_free(struct cache *cache);
/* Whether a reader, or a call that lists it on the share, counts on its rows to stay. */
bool folder_is_being_read(struct cache *cache, uint64_t folder);
