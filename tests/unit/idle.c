#include "tests/unit/idle.h"

#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#include <stdio.h>
#include <unistd.h>

struct cache *idle_cache;
int idle_share;
static struct config *config;

void idle_setup(void)
{
	idle_setup_with("[path /]\nmode = back\ncache_data = yes\n");
}

void idle_setup_with(const char *rules)
{
	scratch_setup();
	auto_free char *dir = xprintf("cache.dir=%s/cache", scratch_path);
	auto_free char *path = xprintf("%s/share", scratch_path);
	auto_free char *message = NULL;
	auto_free char *file = xprintf("%s/config", scratch_path);
	FILE *out = fopen(file, "w");

	fprintf(out, "[cache]\nsize = 16M\nttl = 1h\n[flush]\ndelay = 1h\nmax_delay = 1h\n%s", rules);
	fclose(out);
	ck_assert_int_eq(mkdirat(scratch, "share", 0755), 0);
	idle_share = openat(scratch, "share", O_PATH | O_DIRECTORY);
	ck_assert_msg(config_load(path, file, (char *[]){dir, NULL}, &config, &message) >= 0, "%s", message);
	ck_assert_msg(cache_open(config, path, idle_share, -1, &idle_cache, &message) >= 0, "%s", message);
}

void idle_teardown(void)
{
	cache_close(idle_cache);
	config_free(config);
	close(idle_share);
	scratch_teardown();
}
