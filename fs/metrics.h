/* Serves the metrics of all of a node's mounts to Prometheus, over HTTP. A scrape sends nothing to the share. */
#pragma once

#include "fs/server.h"

struct metrics;

/* Says why, and fails, if ADDRESS:PORT is neither free nor another mount's. */
int metrics_check(const char *address);
/* Returns NULL, having said why, if it cannot serve. The arguments must outlive it. */
struct metrics *metrics_start(const char *address, const struct server *server);
void metrics_stop(struct metrics *metrics);
