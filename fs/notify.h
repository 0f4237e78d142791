/*
 * Tells the kernel of names and pages that have changed. The kernel may then wait, and not even for a signal, until a
 * request in flight is answered. So a process of its own does the telling, and the daemon can always die.
 */
#pragma once

#include "cache/util/util.h"

struct notifier;

int notifier_new(int device, struct notifier **ret_notifier);
/* It never blocks. When too many wait, the name is left to its timeout. */
void notifier_add(struct notifier *notifier, uint64_t folder, const char *name, bool evict);
/* It returns when they are dropped. */
void notifier_drop_pages(struct notifier *notifier, uint64_t ino);
/* Ends every wait. */
void notifier_stop(struct notifier *notifier);
void notifier_free(struct notifier *notifier);
