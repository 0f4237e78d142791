#include "cache/policy.h"

#include <string.h>

static char *join(const char *folder, const char *name)
{
	size_t length = strlen(folder), name_size = strlen(name) + 1;
	char *path = xrealloc(NULL, length + 1 + name_size);
	char *end = mempcpy(path, folder, length);

	if (length)
		*end++ = '/';
	memcpy(end, name, name_size);
	return path;
}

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
		} else {
			above = rules_root(cache->config->rules);
			path = xstrdup("");
		}
		if (live) {
			free(live->path);
			live->path = xstrdup(path);
			live->verdict = above;
			live->verdict_epoch = cache->verdict_epoch;
		}
	}
	subject.path = *ret_path = join(live ? live->path : path, name);
	return rules_step(cache->config->rules, above, &subject);
}

struct verdict verdict_for(struct cache *cache, uint64_t folder, const char *name, bool for_folder,
                           const struct inode *inode)
{
	auto_free char *path = NULL;
	struct subject subject = {.is_folder = for_folder,
	                          .below_burst = inode && inode->flags & INODE_BELOW_BURST,
	                          .markers = inode ? inode->markers : 0};

	return judge(cache, folder, name, subject, &path);
}

struct verdict verdict_of(struct cache *cache, const struct inode *inode)
{
	if (!inode->parent)
		return rules_root(cache->config->rules);
	return verdict_for(cache, inode->parent, inode->name, is_folder(inode), inode);
}
