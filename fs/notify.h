/* Tells the kernel of names that have changed. That waits for the folder's lock, so a thread of its own does it. */
#pragma once

#include "cache/util.h"

struct notifier;

int notifier_new(int device, struct notifier **ret_notifier);
/* It never blocks. When too many wait, the name is left to its timeout. */
void notifier_add(struct notifier *notifier, uint64_t folder, const char *name, bool evict);
/* Requests must still be served meanwhile. */
void notifier_stop(struct notifier *notifier);
void notifier_free(struct notifier *notifier);
