/* Metrics in Prometheus's text format. The caller frees the text. */
#pragma once

#include "fs/server.h"

/* One mount's, labelled with its path. */
char *exposition_of(const struct server *server);
/* Joins several such texts, so that each metric stands once with all of its samples. It changes them. */
char *exposition_merge(char **texts, size_t count);
