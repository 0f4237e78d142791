#include "tools/sandbox.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cover.h"

/* The kernel's first request: a header, then these. Debian 12's headers lack the flag. */
#define INIT_FLAGS2_AT (sizeof(struct fuse_in_header) + 4 * sizeof(uint32_t))
#define INIT2_PASSTHROUGH (1U << (37 - 32))

static int write_setting(const char *path, const char *text)
{
	auto_close int fd = checked(open(path, O_WRONLY | O_CLOEXEC));

	return fd < 0 ? fd : MIN(checked(write(fd, text, strlen(text))), 0);
}

static int enter_as_user(void)
{
	auto_free char *uids = xprintf("%u %u 1", geteuid(), geteuid());
	auto_free char *gids = xprintf("%u %u 1", getegid(), getegid());
	int r = checked(unshare(CLONE_NEWUSER | CLONE_NEWNS));

	if (r >= 0)
		r = write_setting("/proc/self/setgroups", "deny");
	if (r >= 0)
		r = write_setting("/proc/self/uid_map", uids);
	return r < 0 ? r : write_setting("/proc/self/gid_map", gids);
}

int sandbox_enter(void)
{
	int r = checked(unshare(CLONE_NEWNS));

	if (r == -EPERM)
		r = enter_as_user();
	return r < 0 ? r : checked(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL));
}

static struct fuse_trial failure(int error, const char *step, const char *advice)
{
	struct fuse_trial trial = {.error = error};

	snprintf(trial.obstacle, sizeof(trial.obstacle), "cannot %s: %s. %s", step, strerror(-error), advice);
	return trial;
}

static bool offers_passthrough(int device)
{
	char request[FUSE_MIN_READ_BUFFER];
	uint32_t flags = 0;

	if (read(device, request, sizeof(request)) >= (ssize_t)(INIT_FLAGS2_AT + sizeof(flags)))
		memcpy(&flags, request + INIT_FLAGS2_AT, sizeof(flags));
	return flags & INIT2_PASSTHROUGH;
}

static struct fuse_trial try_fuse(const char *path)
{
	int r = checked(access("/dev/fuse", R_OK | W_OK));
	dev_t id;

	if (r < 0)
		return failure(r, "open /dev/fuse",
		               "A host needs `modprobe fuse` and mode 666 on it, and a container `--device /dev/fuse`");
	r = sandbox_enter();
	if (r < 0)
		return failure(r, "make a mount namespace", "That needs root with CAP_SYS_ADMIN, or user namespaces");
	auto_close int device = checked(open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC));

	r = device < 0 ? device : cover_mount(path, device, &id);
	if (r < 0)
		return failure(r, "mount FUSE", "AppArmor, SELinux or the container's profile may forbid it");
	return (struct fuse_trial){.has_passthrough = offers_passthrough(device)};
}

/* In a child, since there is no way back out of a user namespace. */
struct fuse_trial sandbox_try_fuse(const char *path)
{
	struct fuse_trial trial;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return failure(-errno, "try FUSE", "Close some files");
	auto_close int result = ends[0];
	pid_t child = checked(fork());

	if (!child) {
		trial = try_fuse(path);
		_exit(write(ends[1], &trial, sizeof(trial)) < 0);
	}
	close(ends[1]);
	if (child < 0)
		return failure(child, "try FUSE", "End some processes");
	if (TEMP_FAILURE_RETRY(read(result, &trial, sizeof(trial))) != sizeof(trial))
		trial = failure(-EPERM, "try FUSE", "A seccomp filter may kill those that do");
	waitpid(child, NULL, 0);
	return trial;
}
