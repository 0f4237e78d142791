#include "fs/splice.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <unistd.h>

#include "fs/loop.h"

/* The reply's header has to come first, and holds a size that is known last. So there are two. */
static _Thread_local int data[2] = {-1, -1}, reply[2] = {-1, -1};

static bool open_pipe(int ends[2])
{
	return pipe2(ends, O_CLOEXEC | O_NONBLOCK) >= 0 &&
	       fcntl(ends[0], F_SETPIPE_SZ, (int)(2 * LARGEST_REQUEST)) >= 0;
}

int splice_begin(void)
{
	if (data[1] < 0 && !(open_pipe(data) && open_pipe(reply)))
		splice_close();
	return data[1];
}

void splice_reply(fuse_req_t req, size_t size)
{
	const struct fuse_in_header *request = loop_request(&(size_t){0});
	struct fuse_out_header header = {.len = sizeof(header) + size, .unique = request->unique};

	if (write(reply[1], &header, sizeof(header)) == sizeof(header) &&
	    (!size || splice(data[0], NULL, reply[1], NULL, size, 0) == (ssize_t)size) &&
	    splice(reply[0], NULL, fuse_session_fd(server_of(req)->session), NULL, header.len, 0) == header.len) {
		fuse_reply_none(req);
		return;
	}
	splice_close();
	fuse_reply_err(req, EIO);
}

void splice_close(void)
{
	for (int end = 0; end <= 1; end++) {
		closep(&(int){take_fd(&data[end])});
		closep(&(int){take_fd(&reply[end])});
	}
}
