/* Serves the status to Prometheus, over HTTP. A scrape sends nothing to the share. */
#pragma once

#include "cache/inode/cache.h"

struct metrics;

/* Returns a socket that listens at ADDRESS:PORT, or says why there is none. */
int metrics_listen(const char *address);
/* Returns NULL, having said why, if it cannot serve. `cache` and `path` must outlive it. */
struct metrics *metrics_start(const char *address, struct cache *cache, const char *path);
void metrics_stop(struct metrics *metrics);
