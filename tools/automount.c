#include "tools/automount.h"
#include "cache/inode/status.h"
#include "fs/cover.h"
#include "fs/daemon.h"
#include "fs/systemd.h"
#include "tools/client.h"
#include "tools/mount.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define LOCK_FOLDER "/run/soakfs"
#define LOCK_PREFIX LOCK_FOLDER "/automount-"
#define LEAVE_SIGNAL SIGUSR1
#define POLL_MILLISECONDS 500
#define PAUSE_AFTER_FAILURE (60 * SECOND)

struct share {
	char *path;     /* what is to be covered */
	unsigned mount; /* the id of the automounter's mount */
	bool is_mounted;
	pid_t supervisor;
	int64_t retry_at;
	unsigned was_covered; /* as that mount */
	/* A path to the cover would count as a use of the share, which would then never expire. A copy does not. */
	dev_t device;
	int copy;
	pid_t holder; /* keeps the share busy while it has a queue */
};

struct watcher {
	const char *path;
	bool is_foreground, is_ready, has_failed;
	char *program;
	word_list command;
	VEC(struct share) shares;
};

static bool is_automounted_share(const mount_list *mounts, const struct mount_entry *mount)
{
	return mount_is_autofs(mount_parent(mounts, mount)) && !mount_is_autofs(mount) &&
	       strcmp(mount->type, FS_TYPE) != 0;
}

bool is_automounted(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);

	return mount_is_autofs(mount) || (mount && is_automounted_share(&mounts, mount));
}

char *automount_root(const char *typed)
{
	auto_mounts mount_list mounts = mounts_read();
	auto_free char *path = NULL;
	bool has_any = false;

	/* Resolving a path on a share may wait for that. */
	VEC_FOREACH (mount, mounts)
		has_any |= mount_is_autofs(mount) && (*typed != '/' || path_is_under(typed, mount->path));
	return has_any && cover_resolve(typed, &path) >= 0 && !is_on_soakfs(path) &&
	                       mount_is_autofs(mount_of(&mounts, path, true))
	               ? xstrdup(path)
	               : NULL;
}

static char *lock_file(const char *path)
{
	return xprintf(LOCK_PREFIX "%016" PRIx64, (uint64_t)XXH3_64bits(path, strlen(path)));
}

static pid_t watcher_at(const char *file)
{
	auto_close int fd = open(file, O_RDONLY | O_CLOEXEC);
	struct flock lock = {.l_type = F_RDLCK};

	return fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

bool automount_is_watched(const char *path)
{
	auto_free char *file = lock_file(path);

	return watcher_at(file);
}

static bool stop_at(const char *file)
{
	pid_t watcher = watcher_at(file);

	if (watcher <= 0 || kill(watcher, LEAVE_SIGNAL) < 0)
		return false;
	while (watcher_at(file) == watcher)
		sleep_for(10 * MILLISECOND);
	return true;
}

bool automount_stop(const char *path)
{
	auto_free char *file = lock_file(path);

	return stop_at(file);
}

void automount_stop_all(void)
{
	glob_t found = {0};

	glob(LOCK_PREFIX "*", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		stop_at(found.gl_pathv[i]);
	globfree(&found);
}

static void start_supervisor(struct watcher *watcher, struct share *share)
{
	share->supervisor = fork();
	if (share->supervisor) {
		share->supervisor = MAX(share->supervisor, 0);
		return;
	}
	if (watcher->is_foreground)
		VEC_PUSH(watcher->command, "--foreground");
	VEC_PUSH(watcher->command, share->path);
	VEC_PUSH(watcher->command, watcher->is_ready && !watcher->is_foreground ? "syslog" : "stderr");
	VEC_PUSH(watcher->command, NULL);
	unsetenv("NOTIFY_SOCKET");
	execv(watcher->program, watcher->command.items);
	log_line("cannot run %s: %s", watcher->program, strerror(errno));
	_exit(EXIT_FAILED);
}

/* It is a process of its own because the way to a share that is expiring waits for that, which waits for this one. */
static void hold(struct share *share, bool is_wanted)
{
	if (share->holder && !is_wanted) {
		kill(share->holder, SIGKILL);
		share->holder = 0;
	}
	pid_t child = is_wanted && !share->holder ? fork() : -1;

	if (child > 0)
		share->holder = child;
	if (child)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	close_range(0, ~0U, 0);
	if (open(share->path, O_PATH) >= 0)
		pause();
	_exit(EXIT_DONE);
}

static void forget_cover(struct share *share)
{
	hold(share, false);
	closep(&(int){take_fd(&share->copy)});
	share->device = 0;
}

/* Returns whether the cover serves. */
static bool follow_cover(struct share *share, dev_t device)
{
	struct control control = {.command = CONTROL_STATUS_JSON, .uid = ALL_USERS, .timeout = WITHOUT_SURVEY};

	if (share->device != device) {
		forget_cover(share);
		share->copy = cover_copy(share->path, device);
		share->device = share->copy < 0 ? 0 : device;
	}
	auto_close int top = openat(share->copy, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool serves = ioctl(top, CONTROL_IOCTL, &control) >= 0;

	share->was_covered = serves ? share->mount : share->was_covered;
	hold(share, serves && control.pending_files);
	return serves;
}

/* Returns whether the share is covered, or has been given up for now. */
static bool tend(struct watcher *watcher, struct share *share, const mount_list *mounts)
{
	const struct mount_entry *top = mount_of(mounts, share->path, false);

	if (top && strcmp(top->type, FS_TYPE) == 0 && (follow_cover(share, top->device) || share->supervisor))
		return share->was_covered;
	forget_cover(share);
	if (share->supervisor || !share->is_mounted || monotonic_now() < share->retry_at)
		return !share->supervisor;
	/* An automounter may take one mount away at a time. Covering the share again would keep it for ever. */
	if (top && top->id == share->was_covered && umount2(top->path, UMOUNT_NOFOLLOW) >= 0)
		return true;
	share->was_covered = 0;
	start_supervisor(watcher, share);
	return false;
}

static void note_mounted(struct watcher *watcher, const char *path, unsigned mount)
{
	VEC_FOREACH (share, watcher->shares) {
		if (strcmp(share->path, path) == 0) {
			share->mount = mount;
			share->is_mounted = true;
			return;
		}
	}
	VEC_PUSH(watcher->shares,
	         (struct share){.path = xstrdup(path), .mount = mount, .is_mounted = true, .copy = -1});
}

/* Returns whether every share is covered, or has been given up for now. */
static bool tend_all(struct watcher *watcher)
{
	auto_mounts mount_list mounts = mounts_read();
	bool is_settled = true;

	VEC_FOREACH (share, watcher->shares)
		share->is_mounted = false;
	/* The automounter binds a home that is on this very node. */
	VEC_FOREACH (mount, mounts) {
		bool is_below = path_is_under(mount->path, watcher->path);

		if ((is_below || path_is_under(watcher->path, mount->path)) && is_automounted_share(&mounts, mount) &&
		    !mount_is_local(mount))
			note_mounted(watcher, is_below ? mount->path : watcher->path, mount->id);
	}
	for (size_t i = watcher->shares.count; i--;) {
		struct share *share = &watcher->shares.items[i];

		is_settled &= tend(watcher, share, &mounts);
		if (!share->is_mounted && !share->supervisor) {
			forget_cover(share);
			free(share->path);
			*share = watcher->shares.items[--watcher->shares.count];
		}
	}
	return is_settled;
}

static void reap(struct watcher *watcher, int flags)
{
	int status;

	for (pid_t child; (child = waitpid(-1, &status, flags)) > 0;) {
		VEC_FOREACH (share, watcher->shares) {
			share->holder = share->holder == child ? 0 : share->holder;
			if (share->supervisor != child)
				continue;
			share->supervisor = 0;
			share->retry_at = status ? monotonic_now() + PAUSE_AFTER_FAILURE : 0;
			watcher->has_failed |= status;
		}
	}
}

static void announce(struct watcher *watcher, int ready)
{
	watcher->is_ready = true;
	systemd_notify("READY=1");
	if (ready >= 0 && write(ready, "", 1) < 0)
		log_line("the mount command did not wait for the mount");
	closep(&ready);
	if (!watcher->is_foreground)
		log_to_syslog();
}

/* Returns the signal that has ended it, or 0 if no share that was there at the start could be covered. */
static int watch(struct watcher *watcher, int signals, int ready)
{
	auto_close int table = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
	struct signalfd_siginfo signal = {.ssi_signo = SIGCHLD};

	while (signal.ssi_signo == SIGCHLD) {
		reap(watcher, WNOHANG);
		if (tend_all(watcher) && !watcher->is_ready) {
			bool has_any = false;

			VEC_FOREACH (share, watcher->shares)
				has_any |= share->was_covered;
			if (watcher->has_failed && !has_any)
				return 0;
			announce(watcher, ready);
		}
		poll((struct pollfd[]){{signals, POLLIN, 0}, {table, POLLPRI, 0}}, 2,
		     watcher->shares.count ? POLL_MILLISECONDS : -1);
		if (read(signals, &signal, sizeof(signal)) < 0)
			signal.ssi_signo = SIGCHLD;
	}
	return signal.ssi_signo;
}

static int take_lock(const char *path)
{
	auto_free char *file = lock_file(path);

	mkdir(LOCK_FOLDER, 0755);
	auto_close int fd = checked(open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
	int r = fd < 0 ? fd : checked(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}));

	if (r == -EAGAIN)
		log_line("%s is already mounted; see `soakfs status %s`", path, path);
	else if (r < 0)
		log_line("cannot cover %s: %s: %s%s", path, file, strerror(-r),
		         geteuid() ? "; mounting needs root" : "");
	return r < 0 ? r : take_fd(&fd);
}

enum exit_code automount_watch(const struct arguments *arguments, const char *path, int ready)
{
	auto_close int lock = take_lock(path);
	/* By its path, so that shares which appear after an upgrade get the new program. */
	auto_free char *program = realpath("/proc/self/exe", NULL);
	struct watcher watcher = {.path = path,
	                          .is_foreground = arguments->foreground,
	                          .program = program,
	                          .command = mount_command(arguments, "cover", NULL)};
	sigset_t wanted = ending_signals();

	sigaddset(&wanted, SIGCHLD);
	sigaddset(&wanted, LEAVE_SIGNAL);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGHUP, SIG_IGN);
	auto_close int signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
	int ending = lock < 0 || signals < 0 || !program || chdir("/") < 0 ? 0 : watch(&watcher, signals, ready);

	watcher.has_failed = !ending;
	VEC_FOREACH (share, watcher.shares) {
		forget_cover(share);
		if (share->supervisor && ending != LEAVE_SIGNAL)
			kill(share->supervisor, SIGTERM);
	}
	if (ending != LEAVE_SIGNAL)
		reap(&watcher, 0);
	VEC_FOREACH (share, watcher.shares)
		free(share->path);
	free(watcher.shares.items);
	words_free(&watcher.command);
	return watcher.has_failed ? EXIT_FAILED : EXIT_DONE;
}
