/* Saves queued files as a plain tree in a local folder, with a list of every queued change. */
#pragma once

#include "cache/queue/internal.h"

/* It writes as the op's caller and lets the lock go. What is damaged is left out, and gives -EBADMSG in the end. */
int export_queues(struct op *op, const number_list *ids, int to, FILE *report);
