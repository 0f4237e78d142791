#include "fs/compat.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

/* Lookups in one folder run in parallel, and a write is not preceded by a request for security.capability. */
#define WANTED (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2)

/* The kernel's headers on Debian 12 lack these. */
#define INIT_EXTENDED (1U << 30)
#define INIT2_MAP_DIRECT (1U << (36 - 32))
#define INIT2_PASSTHROUGH (1U << (37 - 32))
#define OPEN_PASSTHROUGH (1U << 7)
#define EXPIRE_ONLY 1U
#define EXPIRY_MINOR 38
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

struct init_request {
	struct fuse_in_header header;
	uint32_t major, minor, max_readahead, flags, flags2;
};

struct init_reply {
	uint32_t major, minor, max_readahead, flags, limits[4], flags2, max_stack_depth;
};

struct open_reply {
	uint64_t handle;
	uint32_t flags;
	int32_t backing;
};

static atomic_bool has_passthrough, has_expiry, can_map_direct;
static _Thread_local const struct server *initialising;
static _Thread_local int next_backing, last_error;

static void amend_init(struct init_reply *reply)
{
	reply->flags |= WANTED;
	if (can_map_direct) {
		reply->flags |= INIT_EXTENDED;
		reply->flags2 |= INIT2_MAP_DIRECT;
	}
	if (has_passthrough) {
		reply->flags |= INIT_EXTENDED;
		reply->flags2 |= INIT2_PASSTHROUGH;
		/* With 2, a share could itself be stacked, but overlayfs could not be on top. */
		reply->max_stack_depth = 1;
	}
}

/*
 * Without passthrough, large files need large requests. With it they do not, and a fault in a library had better not
 * read a whole MiB. The answer to INIT can only lower the limit, so this follows it.
 */
static void raise_readahead(dev_t mount)
{
	auto_free char *path = xprintf("/sys/class/bdi/%u:%u/read_ahead_kb", major(mount), minor(mount));
	auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		dprintf(fd, "%d\n", (int)(LARGEST_REQUEST / KIB));
}

static ssize_t write_reply(int device, struct iovec *parts, int count, void *unused)
{
	if (initialising && count == 2 && parts[1].iov_len >= sizeof(struct init_reply))
		amend_init(parts[1].iov_base);
	if (next_backing && count == 2) {
		struct open_reply *reply = (struct open_reply *)((char *)parts[1].iov_base + parts[1].iov_len) - 1;

		reply->flags |= OPEN_PASSTHROUGH;
		reply->backing = next_backing;
	}
	last_error = -((const struct fuse_out_header *)parts[0].iov_base)->error;
	ssize_t written = writev(device, parts, count);

	if (initialising && !has_passthrough)
		raise_readahead(initialising->handover->mount_id);
	initialising = NULL;
	next_backing = 0;
	return written;
}

static ssize_t read_request(int device, void *buffer, size_t size, void *unused)
{
	return read(device, buffer, size);
}

int compat_clone(int device)
{
	auto_close int clone = checked(open("/dev/fuse", O_RDWR | O_CLOEXEC));

	if (clone >= 0 && ioctl(clone, FUSE_DEV_IOC_CLONE, &device) < 0)
		return -errno;
	return take_fd(&clone);
}

int compat_attach(struct fuse_session *session, int device)
{
	static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};

	return fuse_session_custom_io(session, &io, device);
}

void compat_amend_init(const struct server *server, const void *request, size_t size)
{
	struct init_request init = {0};

	memcpy(&init, request, MIN(size, sizeof(init)));
	initialising = server;
	has_passthrough =
	        cache_wants_passthrough(server->cache) && init.flags & INIT_EXTENDED && init.flags2 & INIT2_PASSTHROUGH;
	can_map_direct = init.flags & INIT_EXTENDED && init.flags2 & INIT2_MAP_DIRECT;
	has_expiry = init.minor >= EXPIRY_MINOR;
}

int compat_last_error(void)
{
	int error = last_error;

	last_error = 0;
	return error;
}

void compat_amend_open(int backing)
{
	next_backing = backing;
}

int compat_open_backing(int device, int fd)
{
	return has_passthrough ? checked(ioctl(device, BACKING_OPEN, &(struct backing_map){.fd = fd})) : -EOPNOTSUPP;
}

void compat_close_backing(int device, int id)
{
	ioctl(device, BACKING_CLOSE, &id);
}

/* It fails if the kernel has already forgotten the subject. */
static int notify(int device, int code, const void *body, size_t size, const char *name)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	struct fuse_out_header header = {.len = sizeof(header) + size + name_size, .error = code};

	return checked(writev(
	        device, (struct iovec[]){{&header, sizeof(header)}, {(void *)body, size}, {(void *)name, name_size}},
	        3));
}

void compat_invalidate(int device, uint64_t ino)
{
	struct fuse_notify_inval_inode_out body = {.ino = ino, .off = -1};

	notify(device, FUSE_NOTIFY_INVAL_INODE, &body, sizeof(body), NULL);
}

void compat_invalidate_pages(int device, uint64_t ino)
{
	struct fuse_notify_inval_inode_out body = {.ino = ino};

	notify(device, FUSE_NOTIFY_INVAL_INODE, &body, sizeof(body), NULL);
}

bool compat_can_expire(void)
{
	return has_expiry;
}

void compat_invalidate_name(int device, uint64_t folder, const char *name, bool evict)
{
	struct {
		uint64_t folder;
		uint32_t length, flags;
	} body = {folder, strlen(name), evict ? 0 : EXPIRE_ONLY};

	notify(device, FUSE_NOTIFY_INVAL_ENTRY, &body, sizeof(body), name);
}
