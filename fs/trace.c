#include "fs/trace.h"
#include "cache/inode/status.h"
#include "fs/compat.h"

#include <inttypes.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <string.h>

#define RING_SIZE 16384
#define READER_TIMEOUT (2 * SECOND)
#define NO_NAME (-1)

const char *const call_kind_names[CALL_KINDS] = {"other", "lookup", "stat",   "list", "open", "read",
                                                 "write", "close",  "change", "sync", "lock"};

/* Requests that are not here are no program's calls. */
static const struct call {
	const char *name;
	enum call_kind kind;
	int name_offset; /* of the name in the request's body */
} calls[] = {
        [FUSE_LOOKUP] = {"lookup", CALL_LOOKUP, 0},
        [FUSE_GETATTR] = {"stat", CALL_STAT, NO_NAME},
        [FUSE_ACCESS] = {"access", CALL_STAT, NO_NAME},
        [FUSE_READLINK] = {"readlink", CALL_STAT, NO_NAME},
        [FUSE_GETXATTR] = {"getxattr", CALL_STAT, NO_NAME},
        [FUSE_LISTXATTR] = {"listxattr", CALL_STAT, NO_NAME},
        [FUSE_OPENDIR] = {"opendir", CALL_LIST, NO_NAME},
        [FUSE_READDIR] = {"readdir", CALL_LIST, NO_NAME},
        [FUSE_READDIRPLUS] = {"readdir", CALL_LIST, NO_NAME},
        [FUSE_OPEN] = {"open", CALL_OPEN, NO_NAME},
        [FUSE_READ] = {"read", CALL_READ, NO_NAME},
        [FUSE_WRITE] = {"write", CALL_WRITE, NO_NAME},
        [FUSE_COPY_FILE_RANGE] = {"copy", CALL_WRITE, NO_NAME},
        [FUSE_FALLOCATE] = {"fallocate", CALL_WRITE, NO_NAME},
        [FUSE_FLUSH] = {"close", CALL_CLOSE, NO_NAME},
        [FUSE_RELEASE] = {"release", CALL_CLOSE, NO_NAME},
        [FUSE_RELEASEDIR] = {"closedir", CALL_CLOSE, NO_NAME},
        [FUSE_CREATE] = {"create", CALL_CHANGE, sizeof(struct fuse_create_in)},
        [FUSE_MKNOD] = {"mknod", CALL_CHANGE, sizeof(struct fuse_mknod_in)},
        [FUSE_MKDIR] = {"mkdir", CALL_CHANGE, sizeof(struct fuse_mkdir_in)},
        [FUSE_SYMLINK] = {"symlink", CALL_CHANGE, 0},
        [FUSE_LINK] = {"link", CALL_CHANGE, sizeof(struct fuse_link_in)},
        [FUSE_UNLINK] = {"unlink", CALL_CHANGE, 0},
        [FUSE_RMDIR] = {"rmdir", CALL_CHANGE, 0},
        [FUSE_RENAME] = {"rename", CALL_CHANGE, sizeof(struct fuse_rename_in)},
        [FUSE_RENAME2] = {"rename", CALL_CHANGE, sizeof(struct fuse_rename2_in)},
        [FUSE_SETATTR] = {"setattr", CALL_CHANGE, NO_NAME},
        [FUSE_SETXATTR] = {"setxattr", CALL_CHANGE, NO_NAME},
        [FUSE_REMOVEXATTR] = {"removexattr", CALL_CHANGE, NO_NAME},
        [FUSE_FSYNC] = {"fsync", CALL_SYNC, NO_NAME},
        [FUSE_FSYNCDIR] = {"fsync", CALL_SYNC, NO_NAME},
        [FUSE_GETLK] = {"getlk", CALL_LOCK, NO_NAME},
        [FUSE_SETLK] = {"lock", CALL_LOCK, NO_NAME},
        [FUSE_SETLKW] = {"lock", CALL_LOCK, NO_NAME},
        [FUSE_STATFS] = {"statfs", CALL_OTHER, NO_NAME},
        [FUSE_LSEEK] = {"lseek", CALL_OTHER, NO_NAME},
};

struct record {
	const struct call *call;
	uint32_t uid, pid;
	int error;
	struct timespec end;
	int64_t took;
	uint64_t share_calls;
	char *path;
	bool has_other_paths; /* so the caller may not know of this one */
};

struct trace {
	struct cache *cache;
	struct histogram times[CALL_KINDS];
	/* What any of the readers wants. */
	_Atomic int64_t until, shortest;
	_Atomic uint32_t uid;
	atomic_bool is_on;

	pthread_mutex_t lock; /* a leaf; guards the rest */
	struct record *ring;
	uint64_t next;
};

struct trace *trace_new(struct cache *cache)
{
	struct trace *trace = xcalloc(1, sizeof(*trace));

	trace->cache = cache;
	trace->next = 1;
	pthread_mutex_init(&trace->lock, NULL);
	return trace;
}

static void drop_ring(struct trace *trace)
{
	for (size_t i = 0; trace->ring && i < RING_SIZE; i++)
		free(trace->ring[i].path);
	free(trace->ring);
	trace->ring = NULL;
	trace->is_on = false;
}

void trace_free(struct trace *trace)
{
	if (trace)
		drop_ring(trace);
	free(trace);
}

static bool is_wanted(const struct record *record, uint32_t uid, int64_t shortest)
{
	return (uid == ALL_USERS || uid == record->uid) && record->took >= shortest;
}

static void keep(struct trace *trace, struct record record)
{
	pthread_mutex_lock(&trace->lock);
	if (monotonic_now() > trace->until)
		drop_ring(trace);
	struct record *slot = trace->ring && record.path ? &trace->ring[trace->next++ % RING_SIZE] : &record;

	free(slot->path);
	*slot = record;
	pthread_mutex_unlock(&trace->lock);
}

void trace_add(struct trace *trace, const struct fuse_in_header *request, int64_t took, uint64_t share_calls)
{
	const struct call *call = request->opcode < ARRAY_SIZE(calls) ? &calls[request->opcode] : NULL;
	int error = compat_last_error();

	if (!call || !call->name)
		return;
	histogram_add(&trace->times[call->kind], took);
	if (!trace->is_on)
		return;
	struct record record = {call, request->uid, request->pid, error, wall_now(), took, share_calls, NULL, false};
	const char *name = call->name_offset == NO_NAME ? NULL : (const char *)(request + 1) + call->name_offset;

	if (is_wanted(&record, trace->uid, trace->shortest))
		record.path = cache_path_of(trace->cache, request->nodeid, name, &record.has_other_paths);
	keep(trace, record);
}

const struct histogram *trace_times(const struct trace *trace, enum call_kind kind)
{
	return &trace->times[kind];
}

static void write_record(FILE *out, const struct record *record, uint32_t uid)
{
	int64_t second = record->end.tv_sec % 86400;

	fprintf(out, "%02d:%02d:%02d.%06d %10.3f %5" PRIu64 " %6" PRIu32 " %7" PRIu32 " %-9s %-7s ",
	        (int)(second / 3600), (int)(second / 60 % 60), (int)(second % 60),
	        (int)(record->end.tv_nsec / MICROSECOND), (double)record->took / MILLISECOND, record->share_calls,
	        record->uid, record->pid, record->call->name, record->error ? strerrorname_np(record->error) : "ok");
	write_printable(out, record->has_other_paths && uid != ALL_USERS ? basename(record->path) : record->path);
	fputc('\n', out);
}

void trace_read(struct trace *trace, uint32_t uid, int64_t shortest, uint64_t *ticket, FILE *out)
{
	int64_t now = monotonic_now();

	pthread_mutex_lock(&trace->lock);
	bool is_alone = now > trace->until;
	uint64_t first = *ticket && *ticket <= trace->next ? *ticket : trace->next;

	trace->ring = trace->ring ? trace->ring : xcalloc(RING_SIZE, sizeof(*trace->ring));
	trace->shortest = is_alone ? shortest : MIN(shortest, (int64_t)trace->shortest);
	trace->uid = is_alone || uid == trace->uid ? uid : ALL_USERS;
	trace->until = now + READER_TIMEOUT;
	trace->is_on = true;
	if (trace->next - first > RING_SIZE) {
		fprintf(out, "# up to %" PRIu64 " calls are left out\n", trace->next - first - RING_SIZE);
		first = trace->next - RING_SIZE;
	}
	for (; first < trace->next; first++)
		if (trace->ring[first % RING_SIZE].path && is_wanted(&trace->ring[first % RING_SIZE], uid, shortest))
			write_record(out, &trace->ring[first % RING_SIZE], uid);
	*ticket = trace->next;
	pthread_mutex_unlock(&trace->lock);
}
