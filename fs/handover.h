/*
 * What a mount's daemons hand on to each other: memory that they share with their supervisor, and a channel to it.
 * The layout is a format, since `restart` passes it to a newer program.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "cache/util/util.h"

#define HANDOVER_VERSION 1
#define KEPT_LIMIT 65536
/* The key of the device that parked requests were read from. */
#define DEVICE_KEY 0
/* A daemon's exit code when it has made way for a new program. */
#define EXIT_HANDED_ON 75
/* And when the mount is of no more use, and has to be replaced. */
#define EXIT_REMOUNT 76

struct kept {
	uint64_t key;
	int32_t fd, unused;
};

struct handover {
	uint32_t version;
	int32_t device, share, handle_table; /* descriptors */
	uint64_t mount_id;                   /* the mount's device number, once it is mounted */
	uint8_t is_background, is_ending, unused[6];
	char cache_dir[PATH_MAX];
	char complaint[2048]; /* why the last `restart` was refused */

	uint32_t init_size, parked_size;
	char init[256];         /* the kernel's first request */
	char parked[256 * KIB]; /* requests that wait for a lock */

	uint64_t kept_count;
	struct kept kept[KEPT_LIMIT]; /* the supervisor's descriptors, which a new daemon inherits */
};

/* Maps the memory file, which may be empty. */
int handover_map(int fd, struct handover **ret_handover);

enum message_kind {
	MESSAGE_SERVING,
	MESSAGE_KEEP,    /* without a descriptor, close the one that has this key */
	MESSAGE_RESTART, /* with the new program */
};

struct message {
	uint64_t kind, key;
};

/* The daemon's end. Any thread may send, and waits for the result. `fd` may be -1. */
int channel_ask(int channel, struct message message, int fd);
/* The supervisor's end. -EPIPE: the daemon has gone. */
int channel_receive(int channel, struct message *ret_message, int *ret_fd);
void channel_answer(int channel, int32_t result);
