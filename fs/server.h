/* What the request handlers share. */
#pragma once

#include "cache/cache.h"

#include <fuse_lowlevel.h>

#define FS_TYPE "fuse.soakfs"
#define LARGEST_REQUEST MIB

struct server {
	struct cache *cache;
	struct fuse_session *session;
	struct loop *loop;
	struct callers *callers;
	struct answers *answers;
};

static inline struct server *server_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

extern const struct fuse_lowlevel_ops server_ops;
