#include "tests/simshare/wire.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "cache/util/util.h"
#include "tests/simshare/identity.h"
#include "tests/simshare/loop.h"

#define HANG_POLL (50 * MILLISECOND)

static const char *const kind_names[] = {
        [RPC_LOOKUP] = "lookup",     [RPC_GETATTR] = "getattr", [RPC_SETATTR] = "setattr", [RPC_CREATE] = "create",
        [RPC_MKDIR] = "mkdir",       [RPC_SYMLINK] = "symlink", [RPC_LINK] = "link",       [RPC_UNLINK] = "unlink",
        [RPC_RMDIR] = "rmdir",       [RPC_RENAME] = "rename",   [RPC_OPEN] = "open",       [RPC_READ] = "read",
        [RPC_WRITE] = "write",       [RPC_READDIR] = "readdir", [RPC_XATTR] = "xattr",     [RPC_LOCK] = "lock",
        [RPC_READLINK] = "readlink", [RPC_STATFS] = "statfs",   [RPC_ANY] = "any",
};

static struct {
	_Atomic int64_t latency;
	_Atomic bool hung;
	_Atomic uint64_t counts[RPC_ANY];
	_Atomic uint64_t bytes_read, bytes_written;

	pthread_mutex_t lock;     /* a leaf; guards the rest */
	int64_t spacing;          /* between calls under an IOPS cap, or 0 */
	int64_t next_slot;        /* when the cap admits another call */
	VEC(struct fault) faults; /* the first match wins */
} wire = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_being_killed(pid_t thread)
{
	auto_free char *path = xprintf("/proc/%d/status", thread);
	FILE *status = fopen(path, "re");
	bool killed = false;
	char line[256];

	if (!status)
		return false;
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, "SigPnd:", 7) || !strncmp(line, "ShdPnd:", 7))
			killed |= (strtoull(line + 7, NULL, 16) >> (SIGKILL - 1)) & 1;
	fclose(status);
	return killed;
}

/* As on a hard mount, only a fatal signal ends the wait. FUSE does not tell one signal from another, so ask /proc. */
static int outlast_hang(fuse_req_t req)
{
	while (wire.hung) {
		loop_step_aside();
		sleep_for(HANG_POLL);
		if (is_being_killed(fuse_req_ctx(req)->pid))
			return -EINTR;
	}
	return 0;
}

static int fire_fault(enum rpc kind, uid_t uid)
{
	VEC_FOREACH (fault, wire.faults) {
		if (fault->kind != RPC_ANY && fault->kind != kind)
			continue;
		if ((fault->uid != FAULT_UNLIMITED && fault->uid != uid) || fault->times == 0)
			continue;
		if (fault->after > 0) {
			fault->after--;
			continue;
		}
		if (fault->times > 0)
			fault->times--;
		return -fault->error;
	}
	return 0;
}

int wire_call_for(fuse_req_t req, enum rpc kind, uid_t uid)
{
	int error = outlast_hang(req);
	int64_t now = monotonic_now();
	int64_t due = now;

	if (error < 0)
		return error;
	wire_count(kind);

	pthread_mutex_lock(&wire.lock);
	if (wire.spacing) {
		due = MAX(now, wire.next_slot);
		wire.next_slot = due + wire.spacing;
	}
	error = fire_fault(kind, uid);
	pthread_mutex_unlock(&wire.lock);

	due += wire.latency;
	if (due > now) {
		struct timespec deadline = {.tv_sec = due / SECOND, .tv_nsec = due % SECOND};

		loop_step_aside();
		while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) == EINTR)
			continue;
	}
	identity_assume(req);
	return error;
}

int wire_call(fuse_req_t req, enum rpc kind)
{
	return wire_call_for(req, kind, fuse_req_ctx(req)->uid);
}

void wire_count(enum rpc kind)
{
	wire.counts[kind]++;
}

void wire_count_bytes(uint64_t read, uint64_t written)
{
	wire.bytes_read += read;
	wire.bytes_written += written;
}

int wire_kind_named(const char *name)
{
	for (size_t kind = 0; kind < ARRAY_SIZE(kind_names); kind++)
		if (!strcmp(name, kind_names[kind]))
			return kind;
	return -EINVAL;
}

void wire_set_latency(int64_t duration)
{
	wire.latency = duration;
}

void wire_set_iops(int64_t iops)
{
	pthread_mutex_lock(&wire.lock);
	wire.spacing = iops > 0 ? SECOND / iops : 0;
	wire.next_slot = 0;
	pthread_mutex_unlock(&wire.lock);
}

void wire_set_hung(bool hung)
{
	wire.hung = hung;
}

void wire_add_fault(struct fault fault)
{
	pthread_mutex_lock(&wire.lock);
	VEC_PUSH(wire.faults, fault);
	pthread_mutex_unlock(&wire.lock);
}

void wire_clear_faults(void)
{
	pthread_mutex_lock(&wire.lock);
	wire.faults.count = 0;
	pthread_mutex_unlock(&wire.lock);
}

void wire_print_counts(FILE *out)
{
	for (int kind = 0; kind < RPC_ANY; kind++)
		fprintf(out, " %s=%" PRIu64, kind_names[kind], (uint64_t)wire.counts[kind]);
}

void wire_print_bytes(FILE *out)
{
	fprintf(out, " read=%" PRIu64 " written=%" PRIu64, (uint64_t)wire.bytes_read, (uint64_t)wire.bytes_written);
}

void wire_reset_counts(void)
{
	for (int kind = 0; kind < RPC_ANY; kind++)
		wire.counts[kind] = 0;
	wire.bytes_read = 0;
	wire.bytes_written = 0;
}
