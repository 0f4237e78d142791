/*
 * Preloaded into soakfs, this logs each change and sync below $RECORDER_FOLDER to $RECORDER_LOG, for disk.py.
 * The power fails in sync number $RECORDER_CUT. The file $RECORDER_BOOT stands in for the kernel's boot id.
 */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

struct event {
	uint32_t kind, path_size;
	uint64_t offset, size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long syncs;

static bool is_recorded(int fd, const char *name, char path[static PATH_MAX])
{
	const char *folder = getenv("RECORDER_FOLDER");
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	ssize_t size = readlink(link, path, PATH_MAX - 1);

	if (size < 0 || !folder)
		return false;
	snprintf(path + size, PATH_MAX - size, "%s%s", name ? "/" : "", name ? name : "");
	return strncmp(path, folder, strlen(folder)) == 0;
}

static void append(char kind, const char *path, const void *data, size_t size, uint64_t offset)
{
	struct event event = {kind, strlen(path), offset, size};
	struct iovec parts[] = {{&event, sizeof(event)}, {(void *)path, event.path_size}, {(void *)data, size}};
	int log = syscall(SYS_openat, AT_FDCWD, getenv("RECORDER_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);

	if (syscall(SYS_writev, log, parts, 3) < 0)
		abort();
	close(log);
}

/* Kinds: Create, Folder, Unlink, Write, Sync, and a write that is Durable by itself. */
static bool record(char kind, int fd, const char *name, const void *data, size_t size, uint64_t offset)
{
	const char *cut = getenv("RECORDER_CUT");
	char path[PATH_MAX];

	if (!is_recorded(fd, name, path))
		return false;
	pthread_mutex_lock(&lock);
	if ((kind == 'S' || kind == 'D') && cut && ++syncs == strtol(cut, NULL, 10)) {
		if (kind == 'D')
			append('W', path, data, size, offset);
		/* The daemon and its supervisor. */
		kill(0, SIGKILL);
	}
	append(kind, path, data, size, offset);
	pthread_mutex_unlock(&lock);
	return true;
}

static int open_in(int folder, const char *name, int flags, mode_t mode)
{
	bool is_boot = strcmp(name, "/proc/sys/kernel/random/boot_id") == 0;
	int fd = syscall(SYS_openat, folder, is_boot ? getenv("RECORDER_BOOT") : name, flags, mode);

	if (fd >= 0 && flags & O_CREAT && !lseek(fd, 0, SEEK_END))
		record('C', fd, NULL, NULL, 0, 0);
	else if (fd >= 0 && flags & O_CREAT)
		lseek(fd, 0, SEEK_SET);
	return fd;
}

int openat64(int folder, const char *name, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);
	int fd = open_in(folder, name, flags, flags & O_CREAT ? va_arg(arguments, mode_t) : 0);

	va_end(arguments);
	return fd;
}

int open(const char *name, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);
	int fd = open_in(AT_FDCWD, name, flags, flags & O_CREAT ? va_arg(arguments, mode_t) : 0);

	va_end(arguments);
	return fd;
}

int open64(const char *name, int flags, ...) __attribute__((alias("open")));

int mkdirat(int folder, const char *name, mode_t mode)
{
	int r = syscall(SYS_mkdirat, folder, name, mode);

	if (r >= 0)
		record('F', folder, name, NULL, 0, 0);
	return r;
}

int unlinkat(int folder, const char *name, int flags)
{
	int r = syscall(SYS_unlinkat, folder, name, flags);

	if (r >= 0)
		record('U', folder, name, NULL, 0, 0);
	return r;
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
	ssize_t done = syscall(SYS_pwrite64, fd, data, size, offset);

	if (done > 0)
		record(fcntl(fd, F_GETFL) & O_DSYNC ? 'D' : 'W', fd, NULL, data, done, offset);
	return done;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) __attribute__((alias("pwrite")));

/* LMDB writes runs of pages this way. */
ssize_t writev(int fd, const struct iovec *parts, int count)
{
	char path[PATH_MAX];

	if (!is_recorded(fd, NULL, path))
		return syscall(SYS_writev, fd, parts, count);
	off_t start = lseek(fd, 0, SEEK_CUR), at = start;

	for (int i = 0; i < count; at += parts[i++].iov_len)
		if (pwrite(fd, parts[i].iov_base, parts[i].iov_len, at) != (ssize_t)parts[i].iov_len)
			abort();
	return lseek(fd, at, SEEK_SET) - start;
}

int fsync(int fd)
{
	return record('S', fd, NULL, NULL, 0, 0) ? 0 : syscall(SYS_fsync, fd);
}

int fdatasync(int fd) __attribute__((alias("fsync")));
