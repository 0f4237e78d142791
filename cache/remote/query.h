/* While the share hangs, what is cached above queued work is served as it is (promise 7). */
#pragma once

#include "cache/inode/state.h"

typedef int question(struct op *op, uint64_t ino, const char *name);

/*
 * Has another thread ask the share, since a call there cannot be given up. Returns -ERESTART or its error, or 0 if
 * the share does not answer: then the caller goes on with the rows that it has.
 */
int query_send(struct op *op, question *ask, uint64_t ino, const char *name);
/* Whether a question about this inode should be a timed query. */
bool query_should_be_timed(const struct op *op, const struct inode *inode);
