#include "cache/remote/internal.h"

struct remote *remote_new(void)
{
	return xcalloc(1, sizeof(struct remote));
}

void remote_free(struct remote *remote)
{
	MAP_FOREACH (slot, remote->watches)
		free((void *)slot->value);
	map_clear(&remote->watches);
	map_clear(&remote->grants);
	map_clear(&remote->volumes);
	free(remote);
}

bool share_hangs(const struct cache *cache)
{
	return cache->remote->overdue_queries;
}
