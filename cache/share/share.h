/*
 * All calls on the share. Each carries credentials, and names at most one entry of a folder that is already
 * open, so that no symlink is followed and nothing leads back into the mount.
 */
#pragma once

#include "cache/share/cred.h"
#include "cache/util/histogram.h"

#include <fcntl.h>
#include <sys/stat.h>

enum share_op {
	SHARE_OPEN, /* `name` may be a path of folders */
	SHARE_CLOSE,
	SHARE_READ,
	SHARE_SPLICE, /* reads into the pipe `fd2` */
	SHARE_WRITE,  /* `flags`: RWF_* */
	SHARE_SYNC,
	SHARE_STAT,     /* into a struct statx; `flags`: AT_STATX_* */
	SHARE_IDENTIFY, /* the same, with a fingerprint */
	SHARE_MKDIR,
	SHARE_SYMLINK, /* `name2` is the target */
	SHARE_LINK,
	SHARE_RENAME,
	SHARE_UNLINK, /* `flags`: AT_REMOVEDIR */
	SHARE_MKNOD,  /* `offset` is the device */
	SHARE_READLINK,
	SHARE_LIST, /* one page of struct dirent64 */
	SHARE_CHMOD,
	SHARE_CHOWN,
	SHARE_UTIMES,   /* from two struct timespec */
	SHARE_TRUNCATE, /* to `offset` */
	SHARE_ALLOCATE,
	SHARE_SEEK,     /* `flags`: SEEK_* */
	SHARE_GETXATTR, /* `name2` is the attribute */
	SHARE_SETXATTR,
	SHARE_LISTXATTR,
	SHARE_REMOVEXATTR,
	SHARE_ACCESS,
	SHARE_STATFS, /* into a struct statfs */
	SHARE_ADVISE, /* `flags`: POSIX_FADV_* */
	SHARE_FLOCK,
	SHARE_FCNTL, /* the command in `flags`, on a struct flock */
	SHARE_SET_FLAGS,
};

/* The subject is `name` in the folder `fd`, or `fd` itself where `name` is NULL or ".". */
struct share_call {
	enum share_op op;
	const struct cred *cred;
	int fd, fd2;
	const char *name, *name2;
	int flags;
	mode_t mode, umask;
	uid_t uid;
	gid_t gid;
	void *buffer;
	size_t size;
	uint64_t offset;
	int64_t result;
	int64_t started; /* for an engine */
};

/* What tells one state of a share file from another. An `id` or a `ctime` of zero is not known yet. */
struct version {
	uint64_t id, size;
	struct timespec mtime, ctime;
};

/* The longest tick of a share's clock, and how far that clock may be behind this node's, in seconds. */
#define COARSEST_TICK (1100 * MILLISECOND)
#define LARGEST_SKEW 10
/* Linux stamps files with a clock that moves a few hundred times a second. */
#define FINE_TICK (20 * MILLISECOND)

#define SHARE_STATX_MASK STATX_BASIC_STATS
#define HIDDEN_NAME_SIZE 40

/* Tests set this. It runs before each call, and a negative errno from it fails the call. */
extern int (*_Atomic share_fault)(const struct share_call *call);
/* Counts the call and asks share_fault. An engine that makes a call by other means than share_run() uses it. */
int share_gate(const struct share_call *call);
uint64_t share_call_count(void);
uint64_t share_thread_call_count(void);
/* An engine adds the calls that it makes by other means. */
extern struct histogram share_call_times;

/*
 * Makes the call on this thread, in a process whose umask is 0. Returns its result, a negative errno on failure, and
 * stores it too.
 */
int64_t share_run(struct share_call *call);
#define SHARE(op_, cred_, ...) share_run(&(struct share_call){.op = SHARE_##op_, .cred = (cred_), __VA_ARGS__})

struct open_how;
struct open_how share_open_how(const struct share_call *call);
/* Opens the folder at `path`, of any length, below `root`, as a handle for further calls. */
int share_open_folder(int root, const struct cred *cred, const char *path);
/* Makes the share's client ask the server about the folder at `path`. Opening a handle takes it from the cache. */
void share_revalidate(int root, const struct cred *cred, const char *path);
/* Makes the client of a FUSE share look a name up again. Opening the folder is enough only for NFS. */
void share_forget_name(int folder, const struct cred *cred, const char *name);
/* Opens a file that the caller made, and so may use whatever its mode has become since. */
int share_open_own(int folder, const struct cred *cred, const char *name, int flags);
/* These transfer all of `size` or fail. Reading past the end gives -EBADMSG. */
int share_read(int fd, const struct cred *cred, void *buffer, size_t size, uint64_t offset);
int share_write(int fd, const struct cred *cred, const void *buffer, size_t size, uint64_t offset);
/* Makes the next listing of an open folder come from the server, and so bring every entry's attributes with it. */
void share_forget_listing(int fd, const struct cred *cred);
/* Calls `visit` for each name in the open folder `fd` but . and .., until it fails. */
struct dirent64;
int share_list(int fd, const struct cred *cred, int (*visit)(void *context, const struct dirent64 *entry),
               void *context);

/*
 * A hash of the share's handle for a file, or 0. Snapshots and clones repeat a file's id, size and times, but never its
 * handle. Some shares change a handle over time, so fingerprints that differ prove nothing.
 */
uint64_t share_fingerprint(int fd, const char *name);
/* Whether two descriptors are known by that to be of one file. */
bool share_same_handle(int fd, int other);
uint64_t fingerprint_of(const struct statx *status);
struct version version_of(const struct statx *status);
/* Whether `found` is the file `known`, with the same content. */
bool version_matches(const struct version *known, const struct version *found);
bool same_time(struct timespec a, struct timespec b);
bool is_later(struct timespec a, struct timespec b);

/* Names under which a publisher prepares files. No mount shows them. */
void hidden_name(uint64_t batch_id, uint32_t number, char name[static HIDDEN_NAME_SIZE]);
bool is_hidden_name(const char *name);
#define LEASE_NAME ".soakfs-lease"
/* A hidden name, or that of a lease. */
bool is_reserved_name(const char *name);
/* Whether it names one entry of a folder. */
bool is_plain_name(const char *name);
