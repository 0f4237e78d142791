/* Watches the cache disk, and takes the steps that failover.h shows. */
#pragma once

#include "cache/inode/status.h"

struct op;

/* Notices a cache that has gone, has the queue published, and tries the disk again. */
void health_tick(struct op *op);
/* Reads and writes the index of a cache that no daemon has, in a child, since damage may crash that. */
bool health_is_damaged(const struct config *config, const char *path);
/* Moves the files of a cache that cannot be used into a new subfolder, and says so. */
int health_set_aside(const struct config *config);
/* Adds the cache's own troubles to a status. */
void health_describe(struct cache *cache, struct status *status);
