/*
 * How a command talks to the daemon: an ioctl on any folder of the mount. The kernel says who is calling, and
 * whoever can reach the mount can reach its daemon, from a container too.
 */
#pragma once

#include "fs/server.h"

#include <sys/ioctl.h>

/* The numbers and the struct stay as they are: a new command may talk to a daemon that is still running. */
enum control_command {
	CONTROL_MORE, /* the last answer's text, from `offset` */
	CONTROL_STATUS,
	CONTROL_STATUS_JSON,
	CONTROL_FLUSH,
	CONTROL_FLUSH_DURABLE,
	CONTROL_DISCARD, /* into the caller's descriptor `offset` */
	CONTROL_RECOVER, /* what has been silent for `timeout` */
	CONTROL_RESTART, /* as the caller's program */
	CONTROL_PACK,
	CONTROL_KEEP, /* the content of the entry `text`, or with none that of the folder */
	CONTROL_RELOAD,
	CONTROL_CONFIG,   /* the settings in force, as a file */
	CONTROL_RUN_BACK, /* `back` for the caller's descendants, until it closes the folder */
	CONTROL_FREEZE,   /* what CONTROL_KEEP would name */
	CONTROL_THAW,
	CONTROL_ABSORB_ON,
	CONTROL_ABSORB_OFF,
	CONTROL_TRACE, /* the calls since `ticket` that took `timeout` or longer */
	CONTROL_COUNT,
};

/* As the `timeout` of a status: do not look at the state folder, so that the share gets no call. */
#define WITHOUT_SURVEY (-1)

struct control {
	uint32_t command;
	uint32_t uid;    /* or ALL_USERS, which for anyone but root means their own */
	int64_t timeout; /* of this call */
	uint64_t ticket; /* see struct flush */
	uint64_t offset;

	int32_t result; /* 0 or a negative errno */
	uint32_t pid, conflicts;
	uint32_t foreign_batches;
	uint64_t pending_files, pending_bytes;
	uint64_t size; /* of the whole text */
	char text[8192];
};

#define CONTROL_IOCTL _IOWR(0xb5, 0x53, struct control)

void control_serve(fuse_req_t req, uint64_t folder, uint64_t handle, const void *input);

struct caller;
struct server;
/*
 * The kernel unmounts with no word to the daemon. umount(8) either runs the helper or, where it skips the mount table,
 * calls statfs first. For that call, this publishes the queue.
 */
void control_note_statfs(struct server *server, const struct caller *caller);

/* What commands are answered from: the settings, and the texts that have not been read to their end. */
struct answers *answers_new(const struct config *config);
void answers_drop(struct answers *answers, uint64_t handle);
void answers_free(struct answers *answers);
