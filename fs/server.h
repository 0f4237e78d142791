/* What the request handlers share. */
#pragma once

#include "cache/inode/cache.h"
#include "cache/util/mounts.h"
#include "fs/handover.h"

#include <fuse_lowlevel.h>
#include <signal.h>
#include <stdatomic.h>

#define HAND_ON_SIGNAL SIGUSR2
#define LARGEST_REQUEST MIB

struct server {
	struct cache *cache;
	struct fuse_session *session;
	struct loop *loop;
	struct trace *trace;
	struct callers *callers;
	struct answers *answers;
	struct notifier *notifier;
	struct handover *handover;
	int channel;
	atomic_bool is_handing_on;
};

static inline struct server *server_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

extern const struct fuse_lowlevel_ops server_ops;
