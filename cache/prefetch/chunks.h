/* The read cache. These let the lock go, unless they say otherwise. */
#pragma once

#include "cache/inode/handle.h"
#include "cache/inode/work.h"

#define CHUNK MIB
/* Copies a range of the file into the cache from `fd`, which was opened for reading. */
int fetch_content(struct op *op, uint64_t ino, const struct cred *cred, int fd, uint64_t start, uint64_t end);
/* Opens the file for that, and copies all of it unless it is larger than `large_file`. */
int fetch_file(struct op *op, uint64_t ino, const struct cred *cred);
/* Opens and closes it on the share. Returns whether the rows now have the version that it found, and that is settled.
 */
bool confirm_file(struct op *op, uint64_t ino, bool with_content);
/* Returns 1 if the range is here, 0 if it is to be read from the share, -ERESTART or an error. */
int fetch_range(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end);
/* For the work queue: fetches the chunk at `b` for the handle `a`. */
void fetch_chunk(struct op *op, const struct work *work);
/* Whether another call is fetching this byte. It keeps the lock. */
bool is_being_fetched(const struct op *op, uint64_t ino, uint64_t position);

/* Has what follows a sequential read fetched, into the cache or only by the share's client. It keeps the lock. */
void readahead_advance(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end,
                       bool keeps);
