#include "fs/caller.h"

#include "fs/loop.h"

#include <pthread.h>

#define SLOTS 256
#define LIFETIME SECOND
#define USUAL_GROUPS 64

struct slot {
	pid_t thread;
	int64_t read_at;
	const struct cred *cred;
};

struct callers {
	pthread_mutex_t lock;
	struct slot slots[SLOTS];
};

struct callers *callers_new(void)
{
	struct callers *callers = xcalloc(1, sizeof(*callers));

	pthread_mutex_init(&callers->lock, NULL);
	return callers;
}

void callers_free(struct callers *callers)
{
	free(callers);
}

/* A thread whose groups cannot be read has none. */
static const struct cred *read_cred(fuse_req_t req, const struct fuse_ctx *context)
{
	auto_free gid_t *groups = NULL;
	int count = USUAL_GROUPS;

	for (int room = 0; count > room;) {
		room = count;
		groups = xrealloc(groups, room * sizeof(*groups));
		count = fuse_req_getgroups(req, room, groups);
	}
	return cache_cred(server_of(req)->cache, context->uid, context->gid, groups, MAX(count, 0));
}

static bool is_interrupted(void *req)
{
	return fuse_req_interrupted(req) || loop_is_stopping(server_of(req)->loop);
}

bool caller_of(fuse_req_t req, struct caller *ret_caller)
{
	const struct fuse_ctx *context = fuse_req_ctx(req);
	struct callers *callers = server_of(req)->callers;
	struct slot *place = &callers->slots[context->pid % SLOTS];
	int64_t now = monotonic_now();

	pthread_mutex_lock(&callers->lock);
	struct slot slot = *place;

	pthread_mutex_unlock(&callers->lock);
	if (!slot.cred || slot.thread != context->pid || slot.cred->uid != context->uid ||
	    slot.cred->gid != context->gid || now - slot.read_at > LIFETIME) {
		slot = (struct slot){context->pid, now, read_cred(req, context)};
		pthread_mutex_lock(&callers->lock);
		*place = slot;
		pthread_mutex_unlock(&callers->lock);
	}
	*ret_caller = (struct caller){slot.cred, context->pid, is_interrupted, req};
	if (!slot.cred)
		fuse_reply_err(req, EIO);
	return slot.cred;
}
