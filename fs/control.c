#include "fs/control.h"

#include "cache/map.h"
#include "fs/text.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* A command asks again until its own time is up, so that it can be interrupted and can show progress. */
#define LONGEST_WAIT SECOND

struct answers {
	pthread_mutex_t lock;
	struct map texts; /* by the folder's handle */
};

struct answers *answers_new(void)
{
	struct answers *answers = xcalloc(1, sizeof(*answers));

	pthread_mutex_init(&answers->lock, NULL);
	return answers;
}

static char *take_text(struct answers *answers, uint64_t handle)
{
	pthread_mutex_lock(&answers->lock);
	char *text = (char *)map_get(&answers->texts, handle);

	map_remove(&answers->texts, handle);
	pthread_mutex_unlock(&answers->lock);
	return text;
}

void answers_drop(struct answers *answers, uint64_t handle)
{
	free(take_text(answers, handle));
}

void answers_free(struct answers *answers)
{
	if (!answers)
		return;
	MAP_FOREACH (slot, answers->texts)
		free((void *)slot->value);
	map_clear(&answers->texts);
	free(answers);
}

/* Takes over `text`. */
static void send_text(struct answers *answers, uint64_t handle, char *text, struct control *control)
{
	control->size = strlen(text);
	size_t offset = MIN(control->offset, control->size), size = MIN(control->size - offset, sizeof(control->text));

	memcpy(control->text, text + offset, size);
	pthread_mutex_lock(&answers->lock);
	free((void *)map_get(&answers->texts, handle));
	map_set(&answers->texts, handle, (uintptr_t)text);
	pthread_mutex_unlock(&answers->lock);
}

static char *run(struct cache *cache, uint64_t folder, struct control *control)
{
	struct flush flush = {folder, control->uid, control->ticket};
	struct status status;
	char *text;

	if (control->command == CONTROL_FLUSH) {
		control->result = cache_flush(cache, &flush, MIN(MAX(control->timeout, 0), LONGEST_WAIT), &status);
		control->ticket = flush.ticket;
		text = text_of_problems(&status);
	} else {
		cache_status(cache, control->uid, &status);
		text = control->command == CONTROL_STATUS ? text_of_status(&status) : json_of_status(&status);
	}
	control->conflicts = status.conflicts.count;
	control->pending_files = status.pending_files;
	control->pending_bytes = status.pending_bytes;
	status_clear(&status);
	return text;
}

void control_serve(fuse_req_t req, uint64_t folder, uint64_t handle, const void *input)
{
	struct server *server = server_of(req);
	uid_t uid = fuse_req_ctx(req)->uid;
	struct control control;

	memcpy(&control, input, sizeof(control));
	if (uid && control.uid == ALL_USERS)
		control.uid = uid;
	if (control.command > CONTROL_FLUSH || (uid && control.uid != uid)) {
		fuse_reply_err(req, control.command > CONTROL_FLUSH ? EOPNOTSUPP : EPERM);
		return;
	}
	char *text = control.command == CONTROL_MORE ? take_text(server->answers, handle)
	                                             : run(server->cache, folder, &control);

	control.pid = getpid();
	send_text(server->answers, handle, text ? text : xstrdup(""), &control);
	fuse_reply_ioctl(req, 0, &control, sizeof(control));
}
