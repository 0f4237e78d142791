/* An open file. It has a descriptor on the share only while it needs one, and finds the file again by its inode. */
#pragma once

#include "cache/inode/state.h"
#include "cache/vfs/file/file.h"

struct work;

struct handle {
	LIST_ENTRY(handle) link;
	uint64_t id, ino;
	const struct cred *cred;
	int access; /* O_RDONLY, O_WRONLY or O_RDWR */
	int fd;
	unsigned calls; /* in progress on `fd` */
	bool unflushed;
	bool is_direct;     /* `fd` has O_DIRECT */
	bool follows_locks; /* `fd` is a copy of the descriptor that holds the file's locks */
	bool has_edited;    /* the file on the share, since its tree's version was last moved */
	bool is_kept;       /* a copy of `fd` outlives the daemon, since no name leads to the file */
	bool is_start;      /* its reads are worth learning from */
	uint64_t streak, streak_end, read_ahead; /* the bytes read in a row, their end, and that of those asked for */
	uint64_t forgotten;                      /* the end of those that the share's client need not keep */
	int error;                               /* from closing `fd` in its user's absence */
};

static inline bool opens_to_write(int flags)
{
	return (flags & O_ACCMODE) != O_RDONLY;
}

/* Each open file may need one of the daemon's descriptors. A user gets -ENFILE once they have as many as are left. */
int handle_check_quota(struct op *op);
/* Takes over `fd`, which may be -1. */
void handle_new(struct op *op, uint64_t ino, int flags, int fd, struct verdict verdict, struct opened *ret_opened);
/* Builds the handle again if this daemon has not seen it. */
struct handle *handle_get(struct cache *cache, uint64_t ino, uint64_t id);
/* Takes it out of the roster. This needs no lock, so that a daemon that dies waiting for it leaves nothing open. */
void handle_strike_off(struct cache *cache, uint64_t id);
/* Builds the handles that are in the roster. */
void handles_inherit(struct cache *cache);
/* For cache_keep(). Handles have odd keys. */
uint64_t handle_key(const struct handle *handle);
bool handle_adopt(struct cache *cache, uint64_t key, int fd);
/*
 * Returns 0 unless the file is passed through in a way that this open could not share. Then it gives the file's names a
 * new inode, and returns -ESTALE so that the kernel looks them up again.
 */
int handle_leave_passthrough(struct op *op, struct inode *inode, int flags);
/* Ends passthrough if this is the file's last handle. It may let the lock go. */
void handle_end_passthrough(struct op *op, struct handle *handle);
/* The handle must have no descriptor. */
void handle_free(struct cache *cache, struct handle *handle);
void handles_free(struct cache *cache);

/* Returns 0 if it has a descriptor, and otherwise gets one and returns -ERESTART, or an error. */
int handle_connect(struct op *op, struct handle *handle);
/* Returns 0 if it has none, and otherwise closes it and returns -ERESTART. */
int handle_disconnect(struct op *op, struct handle *handle);
struct handle *any_handle(struct cache *cache, uint64_t ino);
/* One of the inode's handles that has a descriptor, or NULL. */
struct handle *handle_on_share(struct cache *cache, uint64_t ino);
/* Lets the lock go, and returns the descriptor, which stays open until handle_end_call(). */
int handle_begin_call(struct op *op, struct handle *handle);
void handle_end_call(struct op *op, struct handle *handle);
/* Makes one call on the descriptor, as the handle's user. */
int64_t handle_call(struct op *op, struct handle *handle, struct share_call *call);
/* Disconnects the inode's handles, unless they could not go on without. Returns 0 or -ERESTART. */
int handles_let_go(struct op *op, uint64_t ino);

/* Opens an inode on the share, and confirms that it is the same file. */
struct share_open {
	const struct cred *cred;
	int flags;
	bool again; /* the user has it open, so permissions no longer matter */
	bool runs;  /* the user may execute it, and so need not be able to read it */
	struct statx status;
};

int open_on_share(struct op *op, uint64_t ino, struct share_open *request);
/* Closes a descriptor of the inode on the share, and its copy if it was kept under `key`. It lets the lock go. */
int close_on_share(struct op *op, uint64_t ino, const struct cred *cred, int fd, uint64_t key);

/* chunks.c: the read cache. These let the lock go. */
#define CHUNK MIB
/* Copies a range of the file into the cache from `fd`, which was opened for reading. */
int fetch_content(struct op *op, uint64_t ino, const struct cred *cred, int fd, uint64_t start, uint64_t end);
/* Opens the file for that, and copies all of it unless it is larger than `large_file`. */
int fetch_file(struct op *op, uint64_t ino, const struct cred *cred);
/* Returns 1 if the range is here, 0 if it is to be read from the share, -ERESTART or an error. */
int fetch_range(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end);
/* For the work queue: fetches the chunk at `b` for the handle `a`. */
void fetch_chunk(struct op *op, const struct work *work);
/* Whether another call is fetching this byte. It keeps the lock. */
bool is_being_fetched(const struct op *op, uint64_t ino, uint64_t position);

/* streak.c */
/* Has what follows a sequential read fetched, into the cache or only by the share's client. It keeps the lock. */
void lead_reader(struct op *op, struct handle *handle, const struct inode *inode, uint64_t start, uint64_t end,
                 bool keeps);

/* keep.c */

/* Before a file loses a name in `folder`: sees to it that whoever has it open can go on. */
int keep_open_file(struct op *op, uint64_t ino, uint64_t folder);
/* Returns 0 once `cred` may change the file, here if it is INODE_OWN and otherwise on the share. */
int await_file(struct op *op, const struct inode *inode, const struct cred *cred);
/* Whether an open has lately come too late for a file that was replaced in the folder. */
bool has_raced(struct op *op, uint64_t folder);
