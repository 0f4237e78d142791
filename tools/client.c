#include "tools/client.h"

#include "cache/util/units.h"
#include "fs/cover.h"
#include "tools/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

char *client_mount_of(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	auto_free char *real = realpath(path, NULL);
	auto_free char *here = real || *path == '/' ? NULL : getcwd(NULL, 0);
	auto_free char *full = path_join(here ? here : "", real ? real : path);
	const struct mount_entry *mount = mount_of(&mounts, full, false);

	return mount && strcmp(mount->type, FS_TYPE) == 0 ? xstrdup(mount->path) : NULL;
}

static void explain_death(const char *path)
{
	auto_free char *mount = client_mount_of(path);

	if (!mount)
		log_line("cannot reach %s: the program that serves it has died, and that is not soakfs", path);
	else if (cover_is_alive(mount))
		log_line("the share's own client beneath %s has died. The queue is safe: run `umount --lazy %s` twice, "
		         "and mount the share and then soakfs again",
		         mount, mount);
	else
		log_line("the daemon of %s has died. Its queue is safe: run `soakfs mount %s` again", path, mount);
}

static int explain(const char *path, int error)
{
	if (error == -ENOTCONN || error == -ECONNABORTED)
		explain_death(path);
	else if (error == -ENOTTY || error == -ENOSYS || error == -EINVAL)
		log_line("%s is not on a soakfs mount; `findmnt -t " FS_TYPE "` lists those", path);
	else if (error == -EPERM)
		log_line("only root can see or flush another user's queue under %s", path);
	else if (error == -EOPNOTSUPP)
		log_line("the daemon of %s is too old for this command; unmount, and mount again", path);
	else
		log_line("cannot reach %s: %s", path, strerror(-error));
	return error;
}

int client_open(const char *path)
{
	int fd = checked(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	auto_free char *real = fd == -ENOTDIR ? realpath(path, NULL) : NULL;

	if (real)
		fd = checked(open(dirname(real), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	return fd < 0 ? explain(path, fd) : fd;
}

int client_ask(int folder, const char *path, struct control *control, char **ret_text)
{
	if (ioctl(folder, CONTROL_IOCTL, control) < 0)
		return explain(path, -errno);
	char *text = xcalloc(1, control->size + sizeof(control->text) + 1);

	memcpy(text, control->text, MIN(control->size, sizeof(control->text)));
	for (size_t offset = sizeof(control->text); offset < control->size; offset += sizeof(control->text)) {
		struct control more = {.command = CONTROL_MORE, .uid = control->uid, .offset = offset};

		if (ioctl(folder, CONTROL_IOCTL, &more) < 0) {
			int error = -errno;

			free(text);
			return explain(path, error);
		}
		memcpy(text + offset, more.text, MIN(control->size - offset, sizeof(more.text)));
	}
	*ret_text = text;
	return 0;
}

int client_run(const char *path, struct control *control, char **ret_text)
{
	auto_close int folder = client_open(path);

	return folder < 0 ? folder : client_ask(folder, path, control, ret_text);
}

uint64_t json_number(const char *json, const char *name)
{
	auto_free char *lead = xprintf("\n  \"%s\": ", name);
	const char *found = strstr(json, lead);

	return found ? strtoull(found + strlen(lead), NULL, 10) : 0;
}

uint64_t files_left(const char *json)
{
	uint64_t pending = json_number(json, "pending_files");

	return pending - MIN(json_number(json, "prepared_files"), pending);
}

/* `*most` is the largest that the queue has been. */
static void show_progress(int folder, const struct arguments *arguments, struct progress_bar *bar, uint64_t *most)
{
	struct control control = {.command = CONTROL_STATUS_JSON, .uid = arguments->uid, .timeout = WITHOUT_SURVEY};
	auto_free char *json = NULL;
	char size[32];

	if (client_ask(folder, arguments->path, &control, &json) < 0 || !json)
		return;
	*most = MAX(*most, control.pending_files);
	progress_show(bar, *most - files_left(json), *most, "Publishing %" PRIu64 " files (%s)", control.pending_files,
	              format_size(control.pending_bytes, size));
}

static void log_each_line(char *text)
{
	for (char *line; (line = strsep(&text, "\n")) && *line;)
		log_line("%s", line);
}

int client_flush(int folder, const struct arguments *arguments, pid_t *ret_daemon)
{
	struct control control = {.command = arguments->durable ? CONTROL_FLUSH_DURABLE : CONTROL_FLUSH,
	                          .uid = arguments->uid,
	                          .result = -ETIMEDOUT};
	int64_t start = monotonic_now();
	auto_free char *problems = NULL;
	struct progress_bar bar = {0};
	int64_t longest_wait = progress_is_shown() ? SECOND / 4 : NO_TIMEOUT;
	uint64_t most = 0;
	char size[32];
	int r = 0;

	while (r >= 0 && control.result == -ETIMEDOUT && (!problems || monotonic_now() - start < arguments->timeout)) {
		if (problems && progress_is_shown())
			show_progress(folder, arguments, &bar, &most);
		free(problems);
		problems = NULL;
		control.timeout = MIN(arguments->timeout - (monotonic_now() - start), longest_wait);
		r = client_ask(folder, arguments->path, &control, &problems);
	}
	progress_clear(&bar);
	if (r < 0)
		return r;
	log_each_line(problems);
	format_size(control.pending_bytes, size);
	if (control.result == -ETIMEDOUT)
		log_line("timed out with %" PRIu64 " files (%s) still queued under %s. Publishing goes on",
		         control.pending_files, size, arguments->path);
	else if (control.result == -EREMOTEIO)
		log_line("%" PRIu64
		         " files (%s) are safe on this node and will be retried. Remove the cause, then run: soakfs "
		         "flush %s",
		         control.pending_files, size, arguments->path);
	else if (control.result < 0)
		log_line("cannot flush %s, since the cache disk has failed: %s", arguments->path,
		         strerror(-control.result));
	*ret_daemon = control.pid;
	return control.result < 0 ? control.result : (int)control.conflicts;
}
