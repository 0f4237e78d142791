#include "fs/compat.h"

#include <linux/fuse.h>
#include <stdatomic.h>
#include <sys/uio.h>
#include <unistd.h>

/* Lookups in one folder run in parallel, and a write is not preceded by a request for security.capability. */
#define WANTED (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2)

/* Until INIT is answered the kernel sends nothing else, so the first reply is that one. */
static atomic_bool is_initialised;

static ssize_t write_reply(int device, struct iovec *parts, int count, void *unused)
{
	bool is_reply = ((const struct fuse_out_header *)parts[0].iov_base)->unique;

	if (!is_initialised && is_reply && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
		((struct fuse_init_out *)parts[1].iov_base)->flags |= WANTED;
		is_initialised = true;
	}
	return writev(device, parts, count);
}

static ssize_t read_request(int device, void *buffer, size_t size, void *unused)
{
	return read(device, buffer, size);
}

int compat_attach(struct fuse_session *session, int device)
{
	return fuse_session_custom_io(session, &(struct fuse_custom_io){.writev = write_reply, .read = read_request},
	                              device);
}
