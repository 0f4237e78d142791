/* The request handlers, a file for each group, and what the groups need of each other. */
#pragma once

#include "tests/simshare/node.h"

struct open_file {
	struct node *node;
	int fd;
	uid_t opener;
	bool writable;
	bool synchronous;
	_Atomic bool flocked;
};

static inline struct open_file *open_file_of(const struct fuse_file_info *info)
{
	return (struct open_file *)(uintptr_t)info->fh;
}

/* names.c: lookups, and making, moving and removing names. */
void names_add_handlers(struct fuse_lowlevel_ops *ops);
/* 0 lifts the limit. */
void names_set_link_limit(uint64_t limit);
/* Notes a close. The last one removes the .nfs names that kept the file alive. */
void names_file_closed(struct node *node);

/* inodes.c: attributes, xattrs and symlink targets. */
void inodes_add_handlers(struct fuse_lowlevel_ops *ops);

/* files.c: opening, reading and writing. */
void files_add_handlers(struct fuse_lowlevel_ops *ops);
/* Charges for the node's dirty data, if it has any. */
int files_write_back(fuse_req_t req, struct node *node, uid_t writer);

/* folders.c: listings. */
void folders_add_handlers(struct fuse_lowlevel_ops *ops);

/* locks.c: flock and fcntl locks. */
void locks_add_handlers(struct fuse_lowlevel_ops *ops);
void locks_refuse_flock(bool on);
/* Drops the fcntl locks that `id` has on the node, as any close does. */
void locks_drop_owner(struct node *node, uint64_t id);
/* Drops the locks that last as long as the open file: flock and F_OFD_SETLK. */
void locks_drop_file(struct open_file *file);
