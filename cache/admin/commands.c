/* What the commands and the daemon set in a running cache: pins, kept content, frozen paths, and whether it absorbs. */
#include "cache/inode/frozen.h"
#include "cache/inode/status.h"
#include "cache/remote/fetch.h"

#include <string.h>

static int pin(struct op *op, const char *path)
{
	auto_free char *copy = xstrdup(path);
	uint64_t ino = ROOT_INO;

	for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
		int r = op->cache->inherited ? 0 : fetch_name(op, ino, name);

		ino = name_get(op->cache, ino, name).local_ino;
		if (r < 0 || !ino)
			return r < 0 ? r : -ENOENT;
		map_set(&op->cache->pinned, ino, true);
		live_get(op->cache, ino)->lookups++;
	}
	return 0;
}

int cache_pin(struct cache *cache, const char *path)
{
	return RUN(cache, NULL, pin(op, path));
}

static int keep_content(struct cache *cache, uint64_t folder, const char *name)
{
	struct inode *inode = inode_get(cache, *name ? name_get(cache, folder, name).local_ino : folder);

	if (inode)
		inode->flags |= INODE_KEEPS;
	cache->policy_epoch++;
	return inode ? 0 : -ESTALE;
}

int cache_keep_content(struct cache *cache, uint64_t folder, const char *name)
{
	return RUN(cache, NULL, keep_content(cache, folder, name));
}

static int set_frozen(struct op *op, uint64_t folder, const char *name, bool is_frozen)
{
	uint64_t ino = *name ? name_get(op->cache, folder, name).local_ino : folder;

	return !ino ? -ESTALE : is_frozen ? frozen_add(op, ino) : frozen_remove(op, ino);
}

int cache_set_frozen(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name,
                     bool is_frozen)
{
	return RUN(cache, caller, set_frozen(op, folder, name, is_frozen));
}

static int set_absorbing(struct cache *cache, bool is_on)
{
	if (cache->is_paused == is_on)
		log_line("absorbing under %s is turned %s", cache->path, is_on ? "on" : "off");
	cache->is_paused = !is_on;
	if (is_on)
		index_delete(cache->index, KEY(META, .name = "paused"));
	else
		index_put(cache->index, KEY(META, .name = "paused"), "", 1);
	return 0;
}

int cache_set_absorbing(struct cache *cache, bool is_on)
{
	return RUN(cache, NULL, set_absorbing(cache, is_on));
}
