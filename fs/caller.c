#include "fs/caller.h"

#include "cache/inode/process.h"
#include "fs/loop.h"
#include "fs/waits.h"

#include <pthread.h>

#define SLOTS 4096
#define DEEPEST_ANCESTRY 256
#define LIFETIME SECOND
#define USUAL_GROUPS 64

struct slot {
	pid_t thread;
	unsigned generation;
	int64_t first_seen, read_at;
	const struct cred *cred;
	uint64_t back_folder;
};

/* A `soakfs run -o mode=back`. */
struct run {
	pid_t process;
	uint32_t uid;
	uint64_t folder, handle;
};

struct callers {
	pthread_mutex_t lock;
	VEC(struct run) runs;
	unsigned generation; /* of `runs` */
	struct slot slots[SLOTS];
	_Atomic int64_t last_seen[SLOTS]; /* needs no lock */
};

struct callers *callers_new(void)
{
	struct callers *callers = xcalloc(1, sizeof(*callers));

	pthread_mutex_init(&callers->lock, NULL);
	return callers;
}

void callers_free(struct callers *callers)
{
	if (callers)
		free(callers->runs.items);
	free(callers);
}

/* A thread whose groups cannot be read has none. */
static const struct cred *read_cred(fuse_req_t req, const struct fuse_ctx *context)
{
	auto_free gid_t *groups = NULL;
	int count = USUAL_GROUPS;

	/* The caller is outside the daemon's pid namespace, so /proc does not have it. */
	if (!context->pid) {
		auto_free struct cred *user = cred_of_user(context->uid);

		return cache_cred(server_of(req)->cache, context->uid, context->gid, user->groups, user->group_count);
	}
	for (int room = 0; count > room;) {
		room = count;
		groups = xrealloc(groups, room * sizeof(*groups));
		count = fuse_req_getgroups(req, room, groups);
	}
	return cache_cred(server_of(req)->cache, context->uid, context->gid, groups, MAX(count, 0));
}

static bool is_interrupted(void *req)
{
	return fuse_req_interrupted(req) || loop_is_stopping(server_of(req)->loop) || waits_is_abandoned() ||
	       loop_turn_is_over(server_of(req)->loop);
}

void callers_begin_run(struct callers *callers, const struct caller *caller, uint64_t folder, uint64_t handle)
{
	struct run run = {process_of(caller->pid), caller->cred->uid, folder, handle};

	callers_end_run(callers, handle);
	pthread_mutex_lock(&callers->lock);
	VEC_PUSH(callers->runs, run);
	callers->generation++;
	pthread_mutex_unlock(&callers->lock);
}

void callers_end_run(struct callers *callers, uint64_t handle)
{
	pthread_mutex_lock(&callers->lock);
	VEC_FOREACH (run, callers->runs) {
		if (run->handle == handle) {
			*run = callers->runs.items[--callers->runs.count];
			callers->generation++;
		}
	}
	pthread_mutex_unlock(&callers->lock);
}

static uint64_t find_back_folder(struct callers *callers, const struct fuse_ctx *context)
{
	uint64_t folder = 0;
	pid_t pid = context->pid;

	for (unsigned depth = 0; !folder && depth < DEEPEST_ANCESTRY && (pid = process_parent(pid)); depth++) {
		pthread_mutex_lock(&callers->lock);
		VEC_FOREACH (run, callers->runs)
			folder = run->process == pid && run->uid == context->uid ? run->folder : folder;
		pthread_mutex_unlock(&callers->lock);
	}
	return folder;
}

struct caller caller_without_cred(fuse_req_t req)
{
	return (struct caller){.pid = fuse_req_ctx(req)->pid, .interrupted = is_interrupted, .request = req};
}

bool caller_of(fuse_req_t req, struct caller *ret_caller)
{
	const struct fuse_ctx *context = fuse_req_ctx(req);
	struct callers *callers = server_of(req)->callers;
	size_t number = (context->pid ? (uid_t)context->pid : context->uid) % SLOTS;
	struct slot *place = &callers->slots[number];
	int64_t now = monotonic_now();

	pthread_mutex_lock(&callers->lock);
	struct slot slot = *place;
	unsigned generation = callers->generation;
	bool has_runs = callers->runs.count;

	pthread_mutex_unlock(&callers->lock);
	/* An id that has not been seen for a while may be a new thread's. */
	int64_t unseen = now - atomic_exchange(&callers->last_seen[number], now);
	bool is_known = slot.cred && slot.thread == context->pid && unseen <= LIFETIME;

	if (!is_known || slot.cred->uid != context->uid || slot.cred->gid != context->gid ||
	    now - slot.read_at > LIFETIME || slot.generation != generation) {
		slot = (struct slot){.thread = context->pid,
		                     .generation = generation,
		                     .first_seen = is_known ? slot.first_seen : now,
		                     .read_at = now,
		                     .cred = read_cred(req, context),
		                     .back_folder = has_runs ? find_back_folder(callers, context) : 0};
		pthread_mutex_lock(&callers->lock);
		*place = slot;
		pthread_mutex_unlock(&callers->lock);
	}
	*ret_caller = caller_without_cred(req);
	ret_caller->cred = slot.cred;
	ret_caller->first_seen = slot.first_seen;
	ret_caller->last_seen = &callers->last_seen[number];
	ret_caller->back_folder = slot.back_folder;
	if (!slot.cred)
		fuse_reply_err(req, EIO);
	return slot.cred;
}
