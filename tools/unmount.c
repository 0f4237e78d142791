#include "fs/cover.h"
#include "tools/automount.h"
#include "tools/client.h"

#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POLL_MILLISECONDS 100

static int publish(const struct arguments *arguments, pid_t *ret_daemon)
{
	auto_close int folder = client_open(arguments->path);

	return folder < 0 ? folder : client_flush(folder, arguments, ret_daemon);
}

static enum exit_code uncover(const struct arguments *arguments, const char *path, pid_t pid, int64_t start)
{
	auto_close int daemon = syscall(SYS_pidfd_open, pid, 0);
	int r = cover_unmount(path);

	if (r == -EBUSY)
		log_line("%s is published but busy; end the processes that `fuser -m %s` lists, and try again", path,
		         path);
	else if (r < 0)
		log_line("cannot unmount %s: %s", path, strerror(-r));
	if (r < 0)
		return EXIT_FAILED;
	while (daemon >= 0 && poll(&(struct pollfd){daemon, POLLIN, 0}, 1, POLL_MILLISECONDS) <= 0) {
		if (monotonic_now() - start > arguments->timeout) {
			log_line("%s is unmounted here, but timed out waiting for its daemon, pid %d. A container may "
			         "still "
			         "have "
			         "the mount",
			         path, pid);
			return EXIT_FAILED;
		}
	}
	return EXIT_DONE;
}

enum exit_code unmount_one(const struct arguments *arguments)
{
	int64_t start = monotonic_now();
	auto_free char *path = NULL;
	pid_t daemon;
	int r = cover_resolve(arguments->path, &path);

	if (r < 0)
		log_line("cannot unmount %s: %s", arguments->path, strerror(-r));
	else if (!is_covered(path))
		log_line("soakfs is not mounted at %s; `findmnt -t " FS_TYPE "` lists its mounts", path);
	else if (geteuid())
		log_line("only root can unmount %s; `soakfs flush` publishes your own changes", path);
	else if (publish(arguments, &daemon) >= 0)
		return uncover(arguments, path, daemon, start);
	return EXIT_FAILED;
}

enum exit_code run_unmount(const struct arguments *arguments)
{
	auto_free char *path = NULL;

	if (!arguments->path != arguments->all) {
		log_line("give one PATH, or --all. Usage: soakfs unmount PATH|--all [--timeout T]");
		return EXIT_MISUSED;
	}
	if (arguments->all)
		automount_stop_all();
	else if (cover_resolve(arguments->path, &path) >= 0 && automount_stop(path))
		return for_each_mount(arguments, path, unmount_one);
	return for_mounts_at(arguments, unmount_one);
}
