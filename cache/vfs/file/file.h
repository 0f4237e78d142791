/* The calls on open files. Each returns a negative errno on failure. */
#pragma once

#include "cache/inode/cache.h"
#include "cache/inode/ranges.h"

#include <fcntl.h>

/* Among the flags of an open that is for execve(). */
#define OPEN_TO_RUN 0x20

struct opened {
	uint64_t handle; /* with the inode's number, all that is needed to open it again */
	int backing;     /* see the hook; 0 for none */
	bool is_direct;  /* reads and writes come straight here, past the page cache */
	bool keep_pages; /* those that the kernel has are still right */
	bool skip_flush; /* closing has nothing to wait for */
};

/* An open file, as the kernel names it. */
struct file {
	struct cache *cache;
	uint64_t ino, handle;
};

int file_open(struct cache *cache, const struct caller *caller, uint64_t ino, int flags, struct opened *ret_opened);
/* One of its descriptors is closed. `owner` is that of the process's fcntl locks. `caller` needs no credentials. */
int file_flush(struct file file, const struct caller *caller, uint64_t owner);
void file_release(struct file file);

/* Where a read's bytes go. */
struct destination {
	void *buffer;
	int pipe; /* -1, or an empty one with room, which takes what comes from the share without a copy */
	bool used_pipe;
	bool is_direct; /* O_DIRECT */
};

int64_t file_read(struct file file, struct destination *to, size_t size, uint64_t offset);
/* `flags` are those of the open file, of which O_APPEND and O_DIRECT count. */
int64_t file_write(struct file file, const void *data, size_t size, uint64_t offset, int flags);
/* Lets two files share bytes in the cache. -EOPNOTSUPP: they have to be read and written. */
int64_t file_copy(struct file from, uint64_t from_offset, struct file to, uint64_t offset, uint64_t size);
int file_allocate(struct file file, int mode, uint64_t offset, uint64_t size);
/* Whether a mapping may hold changes to it that the kernel has not written yet. */
bool file_may_be_mapped(struct file file);
/* For SEEK_DATA and SEEK_HOLE. */
int64_t file_seek(struct file file, uint64_t offset, int whence);
int file_sync(struct file file, const struct caller *caller);
int folder_sync(struct cache *cache, const struct caller *caller, uint64_t ino);

/* Returns 1 if the share has granted it: the pages that the kernel has of the file may be out of date. */
int file_lock(struct file file, const struct caller *caller, const struct lock *lock, bool wait);
/* Replaces `lock` with one that is in its way, or sets its type to F_UNLCK. */
int file_test_lock(struct file file, struct lock *lock);
