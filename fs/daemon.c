#include "fs/daemon.h"

#include "cache/units.h"
#include "fs/caller.h"
#include "fs/compat.h"
#include "fs/control.h"
#include "fs/cover.h"
#include "fs/loop.h"
#include "fs/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define UNMOUNTED SIGUSR1
#define NEEDS_ROOT "mounting needs root: use sudo, or give the container CAP_SYS_ADMIN"

struct daemon {
	const char *path;
	struct server server;
	int share;
	bool is_mounted;
	dev_t id;
};

static void on_will_block(void *server)
{
	loop_hand_on(((struct server *)server)->loop);
}

static void on_invalidate(void *server, uint64_t ino)
{
	fuse_lowlevel_notify_inval_inode(((struct server *)server)->session, ino, -1, 0);
}

static void on_unmounted(void *unused)
{
	kill(getpid(), UNMOUNTED);
}

static sigset_t ending_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	return signals;
}

static void prepare_process(void)
{
	sigset_t signals = ending_signals();
	struct rlimit files;

	sigaddset(&signals, UNMOUNTED);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	umask(0);
	/* Every file that is open through the mount may need a descriptor on the share. */
	if (getrlimit(RLIMIT_NOFILE, &files) >= 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static int open_device(void)
{
	int device = checked(open("/dev/fuse", O_RDWR | O_CLOEXEC));

	if (device == -EACCES && geteuid())
		say("cannot open /dev/fuse: %s; " NEEDS_ROOT, strerror(-device));
	else if (device < 0)
		say("cannot open /dev/fuse: %s. On a host, run `modprobe fuse`. Start a container with `--device "
		    "/dev/fuse`, "
		    "or mount soakfs on its host and pass the folder in",
		    strerror(-device));
	return device;
}

static int open_cache(struct daemon *daemon, const struct config *config)
{
	auto_free char *message = NULL;
	int r = cover_clear_dead(daemon->path);

	if (r >= 0)
		r = daemon->share = cover_open_share(daemon->path);
	if (r == -EBUSY)
		say("%s is already mounted, and its cache is in use; see `soakfs status %s`", daemon->path,
		    daemon->path);
	else if (r < 0)
		say("cannot cover %s: %s%s", daemon->path, strerror(-r), r == -EPERM ? "; " NEEDS_ROOT : "");
	else if ((r = cache_open(config, daemon->path, daemon->share, &daemon->server.cache, &message)) < 0)
		say("%s", message);
	return r;
}

static int start_serving(struct daemon *daemon, int *device)
{
	struct server *server = &daemon->server;
	struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){"soakfs"});
	int fd = *device;

	server->session = fuse_session_new(&arguments, &server_ops, sizeof(server_ops), server);
	fuse_opt_free_args(&arguments);
	int r = server->session ? compat_attach(server->session, fd) : -ENOMEM;
	if (r < 0)
		return r;
	take_fd(device);
	server->callers = callers_new();
	server->answers = answers_new();
	server->loop = loop_new(server->session, on_unmounted, NULL);
	r = cover_mount(daemon->path, fd, &daemon->id);
	daemon->is_mounted = r >= 0;
	if (r >= 0)
		r = cache_start(server->cache, &(struct cache_hooks){on_will_block, on_invalidate, server});
	return r < 0 ? r : loop_start(server->loop);
}

/* Waits until all is published, the share refuses, or another signal comes. */
static int publish_all(struct daemon *daemon)
{
	struct flush flush = {.folder = ROOT_INO, .uid = ALL_USERS};
	sigset_t signals = ending_signals();
	struct status status = {0};
	char size[32];
	int r;

	do {
		status_clear(&status);
		r = cache_flush(daemon->server.cache, &flush, SECOND / 4, &status);
	} while (r == -ETIMEDOUT && sigtimedwait(&signals, NULL, &(struct timespec){0}) < 0);
	if (r < 0)
		say("%" PRIu64
		    " files (%s) under %s are not published. They stay in the cache until it is mounted again",
		    status.pending_files, format_size(status.pending_bytes, size), daemon->path);
	status_clear(&status);
	return r;
}

static int serve_until_ended(struct daemon *daemon)
{
	sigset_t signals = ending_signals();
	int signal;

	sigaddset(&signals, UNMOUNTED);
	sigwait(&signals, &signal);
	/* While the mount is there, nobody sees the share without what is queued. */
	int r = signal == UNMOUNTED ? 0 : publish_all(daemon);

	if (signal != UNMOUNTED)
		cover_detach(daemon->path, daemon->id);
	daemon->is_mounted = false;
	return r;
}

/* From here a signal kills the daemon, which may be waiting for a share that hangs. That loses nothing. */
static void become_killable(void)
{
	sigset_t signals = ending_signals();

	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

int daemon_run(const struct config *config, const char *path, void (*ready)(void *context), void *context)
{
	struct daemon daemon = {.path = path, .share = -1};
	struct server *server = &daemon.server;

	prepare_process();
	auto_close int device = open_device();
	int r = device < 0 ? device : open_cache(&daemon, config);

	if (r >= 0 && (r = start_serving(&daemon, &device)) < 0)
		say("cannot mount %s: %s", path, strerror(-r));
	if (r >= 0) {
		ready(context);
		r = serve_until_ended(&daemon);
	}
	become_killable();
	if (daemon.is_mounted)
		cover_detach(path, daemon.id);
	if (server->loop)
		loop_stop(server->loop);
	if (r >= 0)
		r = publish_all(&daemon);
	cache_close(server->cache);
	loop_free(server->loop);
	if (server->session)
		fuse_session_destroy(server->session);
	answers_free(server->answers);
	callers_free(server->callers);
	close_at_exit(&daemon.share);
	return r;
}
