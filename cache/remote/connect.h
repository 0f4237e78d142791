/* Opens and closes files on the share, for handles and for other uses. */
#pragma once

#include "cache/inode/handle.h"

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

/* Returns 0 if it has a descriptor, and otherwise gets one and returns -ERESTART, or an error. */
int handle_connect(struct op *op, struct handle *handle);
/* Returns 0 if it has none, and otherwise closes it and returns -ERESTART. */
int handle_disconnect(struct op *op, struct handle *handle);
/* Disconnects the inode's handles, unless they could not go on without. Returns 0 or -ERESTART. */
int handles_let_go(struct op *op, uint64_t ino);
