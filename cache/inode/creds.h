/* Each set of credentials that has called is kept once, and rows refer to it by its id. See cache_cred() too. */
#pragma once

#include "cache/inode/cache.h"

struct creds *creds_new(void);
void creds_free(struct creds *creds);
int creds_load(struct cache *cache);
/* NULL if there is none. */
const struct cred *cred_by_id(const struct cache *cache, uint32_t id);
