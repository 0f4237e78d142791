#include "cache/share/share.h"
#include "cache/util/lock.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <xxhash.h>

#define HIDDEN_PREFIX ".soakfs-"
#define LIST_PAGE (32 * KIB)

int (*_Atomic share_fault)(const struct share_call *call);
static _Atomic uint64_t call_count;
static _Thread_local uint64_t thread_call_count;
struct histogram share_call_times;

int share_gate(const struct share_call *call)
{
	int (*fault)(const struct share_call *) = share_fault;

	atomic_fetch_add_explicit(&call_count, 1, memory_order_relaxed);
	thread_call_count++;
	return fault ? fault(call) : 0;
}

uint64_t share_call_count(void)
{
	return call_count;
}

uint64_t share_thread_call_count(void)
{
	return thread_call_count;
}

struct open_how share_open_how(const struct share_call *call)
{
	/* O_NONBLOCK: a name that has become a FIFO must not hang the daemon. */
	int flags = call->flags | O_CLOEXEC | (call->flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY);

	return (struct open_how){.flags = flags,
	                         .mode = flags & O_CREAT ? call->mode & 07777 : 0,
	                         .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
}

uint64_t share_fingerprint(int fd, const char *name)
{
	union {
		struct file_handle handle;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} found = {.handle.handle_bytes = MAX_HANDLE_SZ};
	int mount;

	if (name_to_handle_at(fd, name ? name : "", &found.handle, &mount, name ? 0 : AT_EMPTY_PATH) < 0)
		return 0;
	return XXH3_64bits(&found, sizeof(found.handle) + found.handle.handle_bytes) | 1;
}

bool share_same_handle(int fd, int other)
{
	uint64_t fingerprint = share_fingerprint(fd, NULL);

	return fingerprint && fingerprint == share_fingerprint(other, NULL);
}

/* It travels in a field that soakfs has no other use for. */
uint64_t fingerprint_of(const struct statx *status)
{
	return status->stx_attributes_mask;
}

static int run_stat(const struct share_call *c, const char *name)
{
	struct statx *status = c->buffer;
	int r = statx(c->fd, name ? name : "", AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | c->flags, SHARE_STATX_MASK,
	              status);

	/* Through a handle, some shares go on showing a folder that has been removed. */
	if (r >= 0 && !name && S_ISDIR(status->stx_mode) && !status->stx_nlink) {
		errno = ESTALE;
		return -1;
	}
	if (r >= 0)
		status->stx_attributes_mask = c->op == SHARE_IDENTIFY ? share_fingerprint(c->fd, name) : 0;
	return r;
}

/*
 * These have no form that takes a mere handle. Its link in /proc leads to the file itself, and needs no right to
 * search a folder.
 */
static int64_t run_on_path(const struct share_call *c, const char *name)
{
	char path[32 + NAME_MAX];

	snprintf(path, sizeof(path), "/proc/self/fd/%d%s%s", c->fd, name ? "/" : "", name ? name : "");
	switch (c->op) {
	case SHARE_OPEN:
		return open(path, (int)share_open_how(c).flags, 0);
	case SHARE_CHMOD:
		return chmod(path, c->mode & 07777);
	case SHARE_UTIMES:
		return utimensat(AT_FDCWD, path, c->buffer, 0);
	case SHARE_GETXATTR:
		return (name ? lgetxattr : getxattr)(path, c->name2, c->buffer, c->size);
	case SHARE_SETXATTR:
		return (name ? lsetxattr : setxattr)(path, c->name2, c->buffer, c->size, c->flags);
	case SHARE_LISTXATTR:
		return (name ? llistxattr : listxattr)(path, c->buffer, c->size);
	default:
		return (name ? lremovexattr : removexattr)(path, c->name2);
	}
}

/* A short read would mean the end of the file. */
static int64_t splice_fully(const struct share_call *c)
{
	loff_t offset = c->offset;

	for (int64_t moved = 1; moved && offset - c->offset < c->size;) {
		moved = splice(c->fd, &offset, c->fd2, NULL, c->size - (offset - c->offset), SPLICE_F_NONBLOCK);
		if (moved < 0)
			return -1;
	}
	return offset - c->offset;
}

static int64_t system_call(const struct share_call *c)
{
	const char *entry = c->name && strcmp(c->name, ".") != 0 ? c->name : NULL, *name = entry ? entry : "";
	int at = AT_SYMLINK_NOFOLLOW | (entry ? 0 : AT_EMPTY_PATH);

	switch (c->op) {
	case SHARE_OPEN: {
		struct open_how how = share_open_how(c);

		return entry ? syscall(SYS_openat2, c->fd, name, &how, sizeof(how)) : run_on_path(c, NULL);
	}
	case SHARE_CLOSE:
		return close(c->fd);
	case SHARE_READ:
		return pread(c->fd, c->buffer, c->size, c->offset);
	case SHARE_SPLICE:
		return splice_fully(c);
	case SHARE_WRITE:
		return pwritev2(c->fd, &(struct iovec){c->buffer, c->size}, 1, c->offset, c->flags);
	case SHARE_SYNC:
		return fsync(c->fd);
	case SHARE_STAT:
	case SHARE_IDENTIFY:
		return run_stat(c, entry);
	case SHARE_MKDIR:
		return mkdirat(c->fd, name, c->mode & 07777);
	case SHARE_SYMLINK:
		return symlinkat(c->name2, c->fd, name);
	case SHARE_LINK:
		return linkat(c->fd, entry ? entry : ".", c->fd2, c->name2, 0);
	case SHARE_RENAME:
		return renameat2(c->fd, name, c->fd2, c->name2, c->flags);
	case SHARE_UNLINK:
		return unlinkat(c->fd, name, c->flags);
	case SHARE_MKNOD:
		return mknodat(c->fd, name, c->mode, c->offset);
	case SHARE_READLINK:
		return readlinkat(c->fd, name, c->buffer, c->size);
	case SHARE_LIST:
		return getdents64(c->fd, c->buffer, c->size);
	case SHARE_CHMOD:
		if (entry)
			return fchmodat(c->fd, name, c->mode & 07777, at);
		return c->name ? run_on_path(c, NULL) : fchmod(c->fd, c->mode & 07777);
	case SHARE_CHOWN:
		return fchownat(c->fd, name, c->uid, c->gid, at);
	case SHARE_UTIMES:
		if (entry)
			return utimensat(c->fd, name, c->buffer, at);
		return c->name ? run_on_path(c, NULL) : futimens(c->fd, c->buffer);
	case SHARE_TRUNCATE:
		return ftruncate(c->fd, c->offset);
	case SHARE_ALLOCATE:
		return fallocate(c->fd, c->flags, c->offset, c->size);
	case SHARE_SEEK:
		return lseek(c->fd, c->offset, c->flags);
	case SHARE_ACCESS:
		return faccessat(c->fd, name, c->mode, at | AT_EACCESS);
	case SHARE_STATFS:
		return fstatfs(c->fd, c->buffer);
	case SHARE_ADVISE:
		errno = posix_fadvise(c->fd, c->offset, c->size, c->flags);
		return errno ? -1 : 0;
	case SHARE_FLOCK:
		return flock(c->fd, c->flags);
	case SHARE_FCNTL:
		return fcntl(c->fd, c->flags, c->buffer);
	case SHARE_SET_FLAGS:
		return fcntl(c->fd, F_SETFL, c->flags | O_NONBLOCK);
	default:
		return run_on_path(c, entry);
	}
}

/* Gives this thread a umask that no other thread shares. */
static int set_own_umask(mode_t mask)
{
	/* Every time: a thread that this one has started since shares with it again. */
	if (unshare(CLONE_FS) < 0)
		return -errno;
	umask(mask);
	return 0;
}

static bool makes_inode(const struct share_call *call)
{
	return call->op == SHARE_MKDIR || call->op == SHARE_MKNOD || (call->op == SHARE_OPEN && call->flags & O_CREAT);
}

int64_t share_run(struct share_call *call)
{
	/* Changing a descriptor's flags asks no server. */
	if (call->op != SHARE_SET_FLAGS)
		assert_may_block();
	int64_t start = monotonic_now(), r = share_gate(call);

	/* Only the share knows whether a default ACL takes the umask's place. */
	if (r >= 0 && call->umask && makes_inode(call))
		r = set_own_umask(call->umask);

	if (r >= 0)
		r = cred_enter(call->cred);
	if (r >= 0)
		r = checked(system_call(call));
	else if (call->op == SHARE_CLOSE)
		close(call->fd); /* as after any failed close, the descriptor is gone */
	cred_leave();
	if (call->umask && makes_inode(call))
		umask(0);
	histogram_add(&share_call_times, monotonic_now() - start);
	call->result = r;
	return r;
}

int share_open_folder(int root, const struct cred *cred, const char *path)
{
	char part[PATH_MAX];
	auto_close int fd = -1;

	do {
		size_t length = strnlen(path, sizeof(part) - 1);

		while (length && path[length] && path[length] != '/')
			length--;
		if (!length && *path)
			return -ENAMETOOLONG;
		*(char *)mempcpy(part, path, length) = '\0';
		path += length + (path[length] == '/');
		auto_close int above = take_fd(&fd);

		fd = SHARE(OPEN, cred, .fd = above < 0 ? root : above, .name = length ? part : ".",
		           .flags = O_PATH | O_DIRECTORY);
	} while (fd >= 0 && *path);
	return take_fd(&fd);
}

void share_revalidate(int root, const struct cred *cred, const char *path)
{
	closep(&(int){SHARE(OPEN, cred, .fd = root, .name = path, .flags = O_RDONLY | O_DIRECTORY)});
}

int share_open_own(int folder, const struct cred *cred, const char *name, int flags)
{
	struct statx status;
	int fd = SHARE(OPEN, cred, .fd = folder, .name = name, .flags = flags);

	if (fd != -EACCES || SHARE(STAT, cred, .fd = folder, .name = name, .buffer = &status) < 0 ||
	    status.stx_uid != cred->uid ||
	    SHARE(CHMOD, cred, .fd = folder, .name = name, .mode = status.stx_mode | 0600) < 0)
		return fd;
	fd = SHARE(OPEN, cred, .fd = folder, .name = name, .flags = flags);
	int r = SHARE(CHMOD, cred, .fd = folder, .name = name, .mode = status.stx_mode);

	if (r < 0 && fd >= 0) {
		close(fd);
		return r;
	}
	return fd;
}

int share_read(int fd, const struct cred *cred, void *buffer, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		int64_t r = SHARE(READ, cred, .fd = fd, .buffer = (char *)buffer + done, .size = size - done,
		                  .offset = offset + done);

		if (r <= 0)
			return r ? r : -EBADMSG;
		done += r;
	}
	return 0;
}

int share_write(int fd, const struct cred *cred, const void *buffer, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		int64_t r = SHARE(WRITE, cred, .fd = fd, .buffer = (char *)buffer + done, .size = size - done,
		                  .offset = offset + done);

		if (r <= 0)
			return r ? r : -EIO;
		done += r;
	}
	return 0;
}

void share_forget_listing(int fd, const struct cred *cred)
{
	SHARE(ADVISE, cred, .fd = fd, .flags = POSIX_FADV_DONTNEED);
}

int share_list(int fd, const struct cred *cred, int (*visit)(void *context, const struct dirent64 *entry),
               void *context)
{
	auto_free char *page = xcalloc(1, LIST_PAGE);
	int64_t size;

	while ((size = SHARE(LIST, cred, .fd = fd, .buffer = page, .size = LIST_PAGE)) > 0) {
		for (int64_t at = 0; at < size;) {
			const struct dirent64 *entry = (const struct dirent64 *)(page + at);
			bool dots = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
			int r = dots ? 0 : visit(context, entry);

			if (r < 0)
				return r;
			at += entry->d_reclen;
		}
	}
	return size;
}

struct version version_of(const struct statx *status)
{
	return (struct version){.id = status->stx_ino,
	                        .size = status->stx_size,
	                        .mtime = {status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec},
	                        .ctime = {status->stx_ctime.tv_sec, status->stx_ctime.tv_nsec}};
}

bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

bool version_matches(const struct version *known, const struct version *found)
{
	if (known->size != found->size)
		return false;
	if (known->id)
		return known->id == found->id && same_time(known->mtime, found->mtime);
	/* The time is the one that we set and never read back: a share may keep whole seconds only. */
	return known->mtime.tv_sec == found->mtime.tv_sec &&
	       (known->mtime.tv_nsec == found->mtime.tv_nsec || !found->mtime.tv_nsec);
}

void hidden_name(uint64_t batch_id, uint32_t number, char name[static HIDDEN_NAME_SIZE])
{
	snprintf(name, HIDDEN_NAME_SIZE, HIDDEN_PREFIX "%016" PRIx64 "-%" PRIu32, batch_id, number);
}

bool is_hidden_name(const char *name)
{
	if (name[0] != '.' || strncmp(name, HIDDEN_PREFIX, strlen(HIDDEN_PREFIX)) != 0)
		return false;
	name += strlen(HIDDEN_PREFIX);
	return strspn(name, "0123456789abcdef") == 16 && name[16] == '-' && name[17] &&
	       !name[17 + strspn(name + 17, "0123456789")];
}

bool is_reserved_name(const char *name)
{
	return is_hidden_name(name) || strcmp(name, LEASE_NAME) == 0;
}

bool is_plain_name(const char *name)
{
	return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
	       strcmp(name, "..") != 0;
}

/* A link to a folder always fails, but only after its new name has been looked up. */
void share_forget_name(int folder, const struct cred *cred, const char *name)
{
	SHARE(LINK, cred, .fd = folder, .name = ".", .fd2 = folder, .name2 = name);
}
