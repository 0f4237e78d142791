/* The network between client and server: latency, rationed IOPS, hangs, faults, and the count of what crossed it. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>
#include <stdio.h>

enum rpc {
	RPC_LOOKUP,
	RPC_GETATTR,
	RPC_SETATTR,
	RPC_CREATE,
	RPC_MKDIR,
	RPC_SYMLINK,
	RPC_LINK,
	RPC_UNLINK,
	RPC_RMDIR,
	RPC_RENAME,
	RPC_OPEN,
	RPC_READ,
	RPC_WRITE,
	RPC_READDIR,
	RPC_XATTR,
	RPC_LOCK,
	RPC_READLINK,
	RPC_STATFS,
	RPC_ANY,
};

#define FAULT_UNLIMITED (-1)

struct fault {
	enum rpc kind;
	int error;     /* a positive errno */
	int64_t uid;   /* or FAULT_UNLIMITED */
	int64_t times; /* or FAULT_UNLIMITED */
	int64_t after; /* matching calls that succeed first */
};

/*
 * Waits out one round trip and makes the thread act as the caller. A negative errno is an injected fault, or says
 * that the caller was killed during a hang; either way the operation must not be done.
 */
int wire_call(fuse_req_t req, enum rpc kind);
/* The same for write-back, which belongs to the user who opened the file whoever sets it off. */
int wire_call_for(fuse_req_t req, enum rpc kind, uid_t uid);
/* Counts a call that nobody waits for. */
void wire_count(enum rpc kind);
void wire_count_bytes(uint64_t read, uint64_t written);

/* Returns the kind, or -EINVAL. */
int wire_kind_named(const char *name);
void wire_set_latency(int64_t duration);
void wire_set_iops(int64_t iops);
void wire_set_hung(bool hung);
void wire_add_fault(struct fault fault);
void wire_clear_faults(void);
/* Both print " NAME=NUMBER" pairs. */
void wire_print_counts(FILE *out);
void wire_print_bytes(FILE *out);
void wire_reset_counts(void);
