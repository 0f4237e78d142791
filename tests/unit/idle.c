#include "tests/unit/idle.h"

#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#include <unistd.h>

struct cache *idle_cache;
int idle_share;
static struct config *config;

void idle_setup(void)
{
	scratch_setup();
	auto_free char *dir = xprintf("cache.dir=%s/cache", scratch_path);
	auto_free char *path = xprintf("%s/share", scratch_path);
	auto_free char *message = NULL;
	char *options[] = {dir, "cache.size=16M", "cache.ttl=1h", NULL};

	ck_assert_int_eq(mkdirat(scratch, "share", 0755), 0);
	idle_share = openat(scratch, "share", O_PATH | O_DIRECTORY);
	ck_assert_msg(config_load(path, "/dev/null", options, &config, &message) >= 0, "%s", message);
	ck_assert_msg(cache_open(config, path, idle_share, -1, &idle_cache, &message) >= 0, "%s", message);
}

void idle_teardown(void)
{
	cache_close(idle_cache);
	config_free(config);
	close(idle_share);
	scratch_teardown();
}
