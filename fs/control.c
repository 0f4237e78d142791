#include "fs/control.h"

#include "cache/inode/process.h"
#include "cache/publish/recover.h"
#include "cache/util/map.h"
#include "fs/caller.h"
#include "fs/loop.h"
#include "fs/text.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A command asks again until its own time is up, so that it can be interrupted and can show progress. */
#define LONGEST_WAIT SECOND

struct answers {
	const struct config *config;
	pthread_mutex_t lock;
	struct map texts; /* by the folder's handle */
};

struct answers *answers_new(const struct config *config)
{
	struct answers *answers = xcalloc(1, sizeof(*answers));

	answers->config = config;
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

static char *look(struct server *server, uint64_t folder, struct control *control)
{
	struct cache *cache = server->cache;
	struct flush flush = {folder, control->uid, control->ticket, control->command == CONTROL_FLUSH_DURABLE};
	struct status status;
	char *text;

	if (control->command >= CONTROL_FLUSH) {
		control->result = cache_flush(cache, &flush, MIN(MAX(control->timeout, 0), LONGEST_WAIT), &status);
		control->ticket = flush.ticket;
		text = text_of_problems(&status);
	} else {
		if (control->timeout != WITHOUT_SURVEY)
			cache_survey(cache);
		cache_status(cache, folder, control->uid, &status);
		status.requests = loop_request_count(server->loop);
		text = control->command == CONTROL_STATUS ? text_of_status(&status) : json_of_status(&status);
	}
	control->conflicts = status.conflicts.count;
	control->foreign_batches = status.foreign_batches;
	control->pending_files = status.pending_files;
	control->pending_bytes = status.pending_bytes;
	status_clear(&status);
	return text;
}

static int open_of_caller(const struct caller *caller, const char *entry, int flags)
{
	auto_free char *path = xprintf("/proc/%d/%s", caller->pid, entry);

	return checked(open(path, flags | O_PATH | O_CLOEXEC));
}

static int discard(struct server *server, const struct caller *caller, struct control *control, FILE *report)
{
	auto_free char *entry = xprintf("fd/%llu", (unsigned long long)control->offset);
	auto_close int to = open_of_caller(caller, entry, O_DIRECTORY);
	struct statx status;

	if (to < 0 || statx(to, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return to < 0 ? to : -errno;
	if (makedev(status.stx_dev_major, status.stx_dev_minor) == server->handover->mount_id)
		return -EXDEV;
	return cache_discard(server->cache, caller, control->uid, to, report);
}

static int recover_here(struct server *server, const struct caller *caller, const struct control *control, FILE *report)
{
	struct recovery recovery = {.uid = control->uid,
	                            .older_than = control->timeout,
	                            .interrupted = caller->interrupted,
	                            .context = caller->request,
	                            .report = report};

	cache_prepare_recovery(server->cache, &recovery);
	return recover(&recovery);
}

static bool shares_namespace(const struct caller *caller, const char *entry)
{
	auto_close int theirs = open_of_caller(caller, entry, 0);
	auto_close int ours = open_of_caller(&(struct caller){.pid = getpid()}, entry, 0);
	struct stat a, b;

	return fstat(theirs, &a) >= 0 && fstat(ours, &b) >= 0 && a.st_ino == b.st_ino;
}

/* Root in a container that has the mount must not choose what happens outside it. */
static bool is_admin(const struct caller *caller)
{
	return !caller->cred->uid && shares_namespace(caller, "ns/mnt") && shares_namespace(caller, "ns/user");
}

/* A reload is a restart as the program that is running already. */
static int restart(struct server *server, const struct caller *caller, bool is_reload, FILE *report)
{
	if (!is_admin(caller))
		return -EACCES;
	auto_close int program = open_of_caller(is_reload ? &(struct caller){.pid = getpid()} : caller, "exe", 0);
	int r = program < 0 ? program
	                    : channel_ask(server->channel, (struct message){.kind = MESSAGE_RESTART}, program);

	if (r >= 0 || r == -ENOEXEC)
		fputs(server->handover->complaint, report);
	if (r >= 0)
		kill(getpid(), HAND_ON_SIGNAL);
	return r;
}

static char *act(struct server *server, const struct caller *caller, uint64_t folder, uint64_t handle,
                 struct control *control)
{
	char *text;
	size_t size;
	FILE *report = open_text(&text, &size);

	loop_hand_on(server->loop);
	if (control->command == CONTROL_DISCARD)
		control->result = discard(server, caller, control, report);
	else if (control->command == CONTROL_RECOVER)
		control->result = recover_here(server, caller, control, report);
	else if (control->command == CONTROL_PACK)
		control->result = cache_pack(server->cache, caller, folder);
	else if (control->command == CONTROL_KEEP)
		control->result = cache_keep_content(server->cache, folder, strndupa(control->text, NAME_MAX));
	else if (control->command == CONTROL_FREEZE || control->command == CONTROL_THAW)
		control->result = cache_set_frozen(server->cache, caller, folder, strndupa(control->text, NAME_MAX),
		                                   control->command == CONTROL_FREEZE);
	else if (control->command == CONTROL_RUN_BACK)
		callers_begin_run(server->callers, caller, folder, handle);
	else if (control->command == CONTROL_ABSORB_ON || control->command == CONTROL_ABSORB_OFF)
		control->result = is_admin(caller)
		                          ? cache_set_absorbing(server->cache, control->command == CONTROL_ABSORB_ON)
		                          : -EACCES;
	else if (control->command == CONTROL_TRACE)
		trace_read(server->trace, control->uid, control->timeout, &control->ticket, report);
	else if (control->command == CONTROL_CONFIG)
		config_write(server->answers->config, report);
	else
		control->result = restart(server, caller, control->command == CONTROL_RELOAD, report);
	control->offset = 0;
	fclose(report);
	return text;
}

void control_note_statfs(struct server *server, const struct caller *caller)
{
	struct flush flush = {.folder = ROOT_INO, .uid = ALL_USERS};
	char name[PROCESS_TEXT_ROOM];
	struct status status;

	if (caller->cred->uid || !process_read(caller->pid, "comm", name) || strcmp(name, "umount\n") != 0)
		return;
	loop_hand_on(server->loop);
	for (int r = -ETIMEDOUT; r == -ETIMEDOUT && !caller->interrupted(caller->request); status_clear(&status))
		r = cache_flush(server->cache, &flush, LONGEST_WAIT / 4, &status);
}

void control_serve(fuse_req_t req, uint64_t folder, uint64_t handle, const void *input)
{
	struct server *server = server_of(req);
	uid_t uid = fuse_req_ctx(req)->uid;
	struct control control;
	struct caller caller;

	if (!caller_of(req, &caller))
		return;
	memcpy(&control, input, sizeof(control));
	if (uid && control.uid == ALL_USERS)
		control.uid = uid;
	if (control.command >= CONTROL_COUNT || (uid && control.uid != uid)) {
		fuse_reply_err(req, control.command >= CONTROL_COUNT ? EOPNOTSUPP : EPERM);
		return;
	}
	char *text = control.command == CONTROL_MORE     ? take_text(server->answers, handle)
	             : control.command < CONTROL_DISCARD ? look(server, folder, &control)
	                                                 : act(server, &caller, folder, handle, &control);

	control.pid = getpid();
	send_text(server->answers, handle, text ? text : xstrdup(""), &control);
	fuse_reply_ioctl(req, 0, &control, sizeof(control));
}
