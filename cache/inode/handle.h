/* An open file. It has a descriptor on the share only while it needs one, and finds the file again by its inode. */
#pragma once

#include "cache/inode/state.h"

#include <fcntl.h>

struct handle {
	LIST_ENTRY(handle) link;
	uint64_t id, ino;
	const struct cred *cred;
	int access; /* O_RDONLY, O_WRONLY or O_RDWR */
	int fd;
	bool unflushed;
	bool is_direct;     /* `fd` has O_DIRECT */
	bool follows_locks; /* `fd` is a copy of the descriptor that holds the file's locks */
	bool has_edited;    /* the file on the share, since its tree's version was last moved */
	bool is_kept;       /* a copy of `fd` outlives the daemon, since no name leads to the file */
	bool is_start;      /* its reads are worth learning from */
	uint64_t sequential, sequential_end,
	        read_ahead; /* the bytes read in a row, their end, and that of those asked for */
	uint64_t forgotten; /* the end of those that the share's client need not keep */
	int error;          /* from closing `fd` in its user's absence */
};

static inline bool opens_to_write(int flags)
{
	return (flags & O_ACCMODE) != O_RDONLY;
}

struct handles *handles_new(void);
void handles_free(struct cache *cache);
/* `fd` is as for cache_open(). */
int handles_open_table(struct cache *cache, int fd);
/* Whether an earlier daemon has served this mount. */
bool handles_are_inherited(const struct cache *cache);
/* A number that no handle or listing of this mount has had. It needs no lock. */
uint64_t handles_next_serial(struct cache *cache);
/* From uid + 1 to how many files that user has open. */
const struct map *handles_by_user(const struct cache *cache);

/* Each open file may need one of the daemon's descriptors. A user gets -ENFILE once they have as many as are left. */
int handle_check_quota(struct op *op);
/* Lists a new handle in the handle table, with the file's passthrough as it is. */
struct handle *handle_add(struct op *op, uint64_t ino, int access);
/* NULL if it has been closed. */
struct handle *handle_find(struct cache *cache, uint64_t id);
/* Builds the handle again if this daemon has not seen it. */
struct handle *handle_get(struct cache *cache, uint64_t ino, uint64_t id);
/*
 * Takes it out of the handle table. This needs no lock, so that a daemon that dies waiting for it leaves nothing open.
 */
void handle_strike_off(struct cache *cache, uint64_t id);
/* Builds the handles that are in the handle table. */
void handles_inherit(struct cache *cache);
/* For cache_keep(). Handles have odd keys. */
uint64_t handle_key(const struct handle *handle);
bool handle_adopt(struct cache *cache, uint64_t key, int fd);
/* The handle must have no descriptor. */
void handle_free(struct cache *cache, struct handle *handle);

struct handle *any_handle(struct cache *cache, uint64_t ino);
/* One of the inode's handles that has a descriptor, or NULL. */
struct handle *handle_on_share(struct cache *cache, uint64_t ino);
/* Keeps its descriptor open until handle_unpin(). */
void handle_pin(struct op *op, const struct handle *handle);
void handle_unpin(struct op *op, const struct handle *handle);
/* Returns 0 unless another call has it pinned. Then it waits, and returns -ERESTART. */
int handle_await_calls(struct op *op, const struct handle *handle);
/* Lets the lock go, and returns the descriptor, which stays open until handle_end_call(). */
int handle_begin_call(struct op *op, struct handle *handle);
void handle_end_call(struct op *op, struct handle *handle);
/* Makes one call on the descriptor, as the handle's user. */
int64_t handle_call(struct op *op, struct handle *handle, struct share_call *call);
