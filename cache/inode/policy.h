/* Applies the path rules to what the mount shows. */
#pragma once

#include "cache/inode/state.h"

/* For `name` in `folder`, whether or not it exists. `inode` is what it names, or NULL. */
struct policy policy_for(struct cache *cache, uint64_t folder, const char *name, bool for_folder,
                         const struct inode *inode);
struct policy policy_of(struct cache *cache, const struct inode *inode);

/* The same for a folder, by its number. */
struct policy policy_in(struct cache *cache, uint64_t folder);
/* As inode_path(), but mostly from memory. */
char *folder_path(struct cache *cache, uint64_t folder, size_t *ret_package_top);

/* `package` and `cache`: trees that a tool owns. */
static inline bool is_tool_mode(enum mode mode)
{
	return mode == MODE_PACKAGE || mode == MODE_CACHE;
}

static inline bool keeps_content(struct policy policy)
{
	return is_tool_mode(policy.mode) || policy.cache_data;
}
