#include "cache/policy.h"

#include <string.h>

/* Also gives the subject's path, which the caller frees. A folder that is live remembers both. */
static struct verdict judge(struct cache *cache, uint64_t folder, const char *name, struct subject subject,
                            char **ret_path)
{
	struct live *live = live_find(cache, folder);
	auto_free char *path = NULL;
	struct verdict above;

	if (live && live->path && live->verdict_epoch == cache->verdict_epoch) {
		above = live->verdict;
	} else {
		const struct inode *inode = inode_get(cache, folder);

		if (inode && inode->parent) {
			struct subject itself = {.is_folder = true,
			                         .below_burst = inode->flags & INODE_BELOW_BURST,
			                         .markers = inode->markers};

			above = judge(cache, inode->parent, inode->name, itself, &path);
			above.cache_data |= !!(inode->flags & INODE_KEEPS);
		} else {
			above = rules_root(cache->config->rules);
			above.cache_data |= inode && inode->flags & INODE_KEEPS;
			path = xstrdup("");
		}
		if (live) {
			free(live->path);
			live->path = xstrdup(path);
			live->verdict = above;
			live->verdict_epoch = cache->verdict_epoch;
		}
	}
	subject.path = *ret_path = path_join(live ? live->path : path, name);
	if (!*name)
		return above;
	struct verdict verdict = rules_step(cache->config->rules, above, &subject);

	/* Calls arrive for a bypassed folder only if it could not be mounted. */
	if (verdict.mode == MODE_BYPASS || (folder == ROOT_INO && strcmp(name, cache->config->state_dir) == 0))
		verdict =
		        (struct verdict){.mode = MODE_THROUGH, .mode_rank = UINT32_MAX, .cache_data_rank = UINT32_MAX};
	return verdict;
}

struct verdict verdict_for(struct cache *cache, uint64_t folder, const char *name, bool for_folder,
                           const struct inode *inode)
{
	auto_free char *path = NULL;
	struct subject subject = {.is_folder = for_folder,
	                          .below_burst = inode && inode->flags & INODE_BELOW_BURST,
	                          .markers = inode ? inode->markers : 0};

	struct verdict verdict = judge(cache, folder, name, subject, &path);

	verdict.cache_data |= inode && inode->flags & INODE_KEEPS;
	return verdict;
}

struct verdict verdict_of(struct cache *cache, const struct inode *inode)
{
	if (!inode->parent)
		return rules_root(cache->config->rules);
	return verdict_for(cache, inode->parent, inode->name, is_folder(inode), inode);
}

char *folder_path(struct cache *cache, uint64_t folder, size_t *ret_package_top)
{
	char *path;

	/* The verdict for a file with no name is the folder's own. */
	*ret_package_top = judge(cache, folder, "", (struct subject){0}, &path).package_top;
	return path;
}
