/*
 * The cache root, which holds a cache for each of a node's shares. In the default root each is a subfolder. A root that
 * the config names is itself the cache of the first share that was mounted with it, and the others are in its `shares`.
 */
#pragma once

#include "cache/config/config.h"

/* Points `cache_dir` at the mount's own cache, if that is a subfolder. */
void cache_root_find(struct config *config);
/* The same for a new mount, while the share is in sight at `path`. It makes the subfolder if one is needed. */
int cache_root_claim(struct config *config, const char *path, char **ret_message);
/* Records the mount as the owner of the cache that it has opened. */
void cache_root_note_owner(const struct config *config, const char *path);

/* What the root's other caches take. Those that are mounted tell each other in a file. */
struct neighbours {
	uint64_t used;
	uint64_t stranded; /* of that, in caches that are neither mounted nor idle */
	unsigned mounted;
	char *oldest_idle; /* one that is not mounted, and has nothing that exists nowhere else; or NULL */
};

struct neighbours cache_root_survey(const struct config *config);
/* Opens that file, and takes away the mark that the cache is idle. Sync the folder before anything is queued. */
int cache_usage_open(int folder);
void cache_usage_tell(int usage, uint64_t used);
void cache_mark_idle(int folder);
/* Deletes a cache, if it is still idle. */
void cache_drop_idle(const char *path);
