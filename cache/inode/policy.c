#include "cache/inode/policy.h"

#include <string.h>

#include "cache/config/config.h"

_Static_assert(ROOT_ID == ROOT_INO, "the rules know folders by their inode numbers");

static struct verdict step(struct cache *cache, struct verdict above, const char *path, bool for_folder,
                           const struct inode *inode)
{
	struct subject subject = {.path = path, .is_folder = for_folder};

	if (inode && for_folder) {
		subject.id = inode->ino;
		subject.markers = inode->markers;
	}
	struct verdict verdict = rules_step(cache->config->rules, above, &subject);

	/* Calls arrive for a bypassed folder only if it could not be mounted. */
	if (verdict.mode == MODE_BYPASS || strcmp(path, cache->config->state_dir) == 0)
		verdict = (struct verdict){.mode = MODE_THROUGH,
		                           .rule_mode = MODE_THROUGH,
		                           .rule_rank = UINT32_MAX,
		                           .cache_data_rank = UINT32_MAX};
	verdict.cache_data |= inode && inode->flags & INODE_KEEPS;
	return verdict;
}

/* With `name`, `*ret_path` is the path of that name in the folder. A folder that is live remembers its own. */
static struct verdict judge(struct cache *cache, uint64_t folder, const char *name, char **ret_path)
{
	struct live *live = live_find(cache, folder);
	char *path = NULL;
	struct verdict verdict;

	if (live && live->path && live->verdict_epoch == cache->verdict_epoch) {
		if (name)
			*ret_path = path_join(live->path, name);
		return live->verdict;
	}
	const struct inode *inode = inode_get(cache, folder);

	if (inode && inode->parent) {
		verdict = judge(cache, inode->parent, inode->name, &path);
		verdict = step(cache, verdict, path, true, inode);
	} else {
		verdict = rules_root(cache->config->rules);
		verdict.cache_data |= inode && inode->flags & INODE_KEEPS;
		path = xstrdup("");
	}
	if (name)
		*ret_path = path_join(path, name);
	free(live ? live->path : path);
	if (live) {
		live->path = path;
		live->verdict = verdict;
		live->verdict_epoch = cache->verdict_epoch;
	}
	return verdict;
}

struct verdict verdict_in(struct cache *cache, uint64_t folder)
{
	return judge(cache, folder, NULL, NULL);
}

struct verdict verdict_for(struct cache *cache, uint64_t folder, const char *name, bool for_folder,
                           const struct inode *inode)
{
	auto_free char *path = NULL;
	struct verdict above = judge(cache, folder, name, &path);

	return step(cache, above, path, for_folder, inode);
}

struct verdict verdict_of(struct cache *cache, const struct inode *inode)
{
	if (is_folder(inode) || !inode->parent)
		return verdict_in(cache, is_folder(inode) ? inode->ino : ROOT_INO);
	return verdict_for(cache, inode->parent, inode->name, false, inode);
}

char *folder_path(struct cache *cache, uint64_t folder, size_t *ret_package_top)
{
	char *path = NULL;

	*ret_package_top = judge(cache, folder, "", &path).package_top;
	return path;
}
