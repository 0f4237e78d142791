#include "cache/inode/policy.h"

#include <string.h>

#include "cache/config/config.h"

_Static_assert(ROOT_ID == ROOT_INO, "the rules know folders by their inode numbers");

static struct policy step(struct cache *cache, struct policy above, const char *path, bool for_folder,
                          const struct inode *inode)
{
	struct subject subject = {.path = path, .is_folder = for_folder};

	if (inode && for_folder) {
		subject.id = inode->ino;
		subject.markers = inode->markers;
	}
	struct policy policy = rules_step(cache->config->rules, above, &subject);

	/* Calls arrive for a bypassed folder only if it could not be mounted. */
	if (policy.mode == MODE_BYPASS || strcmp(path, cache->config->state_dir) == 0)
		policy = (struct policy){.mode = MODE_THROUGH,
		                         .rule_mode = MODE_THROUGH,
		                         .rule_rank = UINT32_MAX,
		                         .cache_data_rank = UINT32_MAX};
	policy.cache_data |= inode && inode->flags & INODE_KEEPS;
	return policy;
}

/* With `name`, `*ret_path` is the path of that name in the folder. A folder that is live remembers its own. */
static struct policy judge(struct cache *cache, uint64_t folder, const char *name, char **ret_path)
{
	struct live *live = live_find(cache, folder);
	char *path = NULL;
	struct policy policy;

	if (live && live->path && live->policy_epoch == cache->policy_epoch) {
		if (name)
			*ret_path = path_join(live->path, name);
		return live->policy;
	}
	const struct inode *inode = inode_get(cache, folder);

	if (inode && inode->parent) {
		policy = judge(cache, inode->parent, inode->name, &path);
		policy = step(cache, policy, path, true, inode);
	} else {
		policy = rules_root(cache->config->rules);
		policy.cache_data |= inode && inode->flags & INODE_KEEPS;
		path = xstrdup("");
	}
	if (name)
		*ret_path = path_join(path, name);
	free(live ? live->path : path);
	if (live) {
		live->path = path;
		live->policy = policy;
		live->policy_epoch = cache->policy_epoch;
	}
	return policy;
}

struct policy policy_in(struct cache *cache, uint64_t folder)
{
	return judge(cache, folder, NULL, NULL);
}

struct policy policy_for(struct cache *cache, uint64_t folder, const char *name, bool for_folder,
                         const struct inode *inode)
{
	auto_free char *path = NULL;
	struct policy above = judge(cache, folder, name, &path);

	return step(cache, above, path, for_folder, inode);
}

struct policy policy_of(struct cache *cache, const struct inode *inode)
{
	if (is_folder(inode) || !inode->parent)
		return policy_in(cache, is_folder(inode) ? inode->ino : ROOT_INO);
	return policy_for(cache, inode->parent, inode->name, false, inode);
}

char *folder_path(struct cache *cache, uint64_t folder, size_t *ret_package_top)
{
	char *path = NULL;

	*ret_package_top = judge(cache, folder, "", &path).package_top;
	return path;
}
