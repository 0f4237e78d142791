#include "fs/daemon.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "cache/admin/health.h"
#include "cache/util/log.h"
#include "cache/util/mounts.h"
#include "cache/util/units.h"
#include "fs/caller.h"
#include "fs/compat.h"
#include "fs/control.h"
#include "fs/cover.h"
#include "fs/loop.h"
#include "fs/metrics.h"
#include "fs/notify.h"
#include "fs/text.h"

#define UNMOUNTED SIGUSR1
#define BROKEN SIGURG
#define HAND_ON_POLL (10 * MILLISECOND)
/* `umount -f` closes the connection before it takes the mount away. */
#define UNMOUNT_GRACE (200 * MILLISECOND)

struct daemon {
	const char *path;
	const struct config *config;
	struct server server;
	struct metrics *metrics;
	int device; /* this daemon's own: closing it fails the requests that were read from it */
	bool has_parked;
};

static void on_will_block(void *daemon)
{
	loop_hand_on(((struct daemon *)daemon)->server.loop);
}

static void on_invalidate(void *daemon, uint64_t ino)
{
	compat_invalidate(((struct daemon *)daemon)->device, ino);
}

static void on_invalidate_name(void *daemon, uint64_t folder, const char *name, bool evict)
{
	notifier_add(((struct daemon *)daemon)->server.notifier, folder, name, evict);
}

static int on_open_backing(void *daemon, int fd)
{
	return compat_open_backing(((struct daemon *)daemon)->device, fd);
}

static void on_close_backing(void *daemon, int id)
{
	compat_close_backing(((struct daemon *)daemon)->device, id);
}

static void on_keep(void *daemon, uint64_t key, int fd)
{
	channel_ask(((struct daemon *)daemon)->server.channel, (struct message){MESSAGE_KEEP, key}, fd);
}

static void on_broken(void *unused)
{
	kill(getpid(), BROKEN);
}

static void on_unmounted(void *unused)
{
	kill(getpid(), UNMOUNTED);
}

sigset_t ending_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	return signals;
}

static sigset_t awaited_signals(void)
{
	sigset_t signals = ending_signals();

	sigaddset(&signals, UNMOUNTED);
	sigaddset(&signals, BROKEN);
	sigaddset(&signals, HAND_ON_SIGNAL);
	return signals;
}

/* From the last, since dropping one moves the last into its place. */
static void adopt_kept(struct daemon *daemon)
{
	const struct handover *handover = daemon->server.handover;

	for (size_t i = handover->kept_count; i--;) {
		struct kept kept = handover->kept[i];

		if (kept.key != DEVICE_KEY && cache_adopt(daemon->server.cache, kept.key, kept.fd))
			continue;
		on_keep(daemon, kept.key, -1);
		if (kept.key == DEVICE_KEY)
			daemon->device = kept.fd;
		else
			close(kept.fd);
	}
	daemon->has_parked = daemon->device >= 0;
}

static void pin_mount_points(const struct daemon *daemon)
{
	auto_mounts mount_list mounts = mounts_read();
	size_t length = strlen(daemon->path);

	VEC_FOREACH (mount, mounts)
		if (path_is_under(mount->path, daemon->path) && mount->path[length] &&
		    !mount_is_crossing(&mounts, mount))
			cache_pin(daemon->server.cache, mount->path + length + 1);
	VEC_FOREACH (path, daemon->config->bypassed)
		cache_pin(daemon->server.cache, *path);
}

static int cover(struct daemon *daemon)
{
	struct handover *handover = daemon->server.handover;
	dev_t id = handover->mount_id;
	int r = id ? 0 : cover_mount(daemon->path, handover->device, &id);

	handover->mount_id = id;
	if (r >= 0 && daemon->device < 0)
		r = daemon->device = compat_clone(handover->device);
	return r;
}

static int start_serving(struct daemon *daemon)
{
	struct server *server = &daemon->server;
	struct handover *handover = server->handover;
	struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){"soakfs"});
	struct cache_hooks hooks = {on_will_block,   on_invalidate,    on_invalidate_name,
	                            on_open_backing, on_close_backing, on_keep,
	                            on_broken,       daemon,           0};

	adopt_kept(daemon);
	pin_mount_points(daemon);
	server->session = fuse_session_new(&arguments, &server_ops, sizeof(server_ops), server);
	fuse_opt_free_args(&arguments);
	int r = server->session ? cover(daemon) : -ENOMEM;

	if (r >= 0)
		r = compat_attach(server->session, daemon->device);
	if (r >= 0)
		r = notifier_new(handover->device, &daemon->server.notifier);
	if (r < 0)
		return r;
	server->callers = callers_new();
	server->answers = answers_new(daemon->config);
	server->trace = trace_new(server->cache);
	server->loop = loop_new(server->session, server->trace, on_unmounted, NULL);
	/* The kernel ignores a second answer to its first request, which libfuse needs to see. */
	loop_replay(server->loop, handover->init, handover->init_size);
	loop_replay(server->loop, handover->parked, daemon->has_parked ? handover->parked_size : 0);
	handover->parked_size = 0;
	hooks.device = handover->mount_id;
	r = cache_start(server->cache, &hooks);
	return r < 0 ? r : loop_start(server->loop);
}

/* Waits until all is published, the share refuses, or another signal comes. */
static int publish_all(struct daemon *daemon)
{
	struct flush flush = {.folder = ROOT_INO, .uid = ALL_USERS};
	sigset_t signals = ending_signals();
	struct status status = {0};
	int64_t start = monotonic_now();
	char size[32];
	int r;

	/* One signal comes twice if it is sent to the supervisor too. */
	do {
		status_clear(&status);
		r = cache_flush(daemon->server.cache, &flush, SECOND / 4, &status);
	} while (r == -ETIMEDOUT &&
	         (sigtimedwait(&signals, NULL, &(struct timespec){0}) < 0 || monotonic_now() - start < SECOND / 2));
	while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
		continue;
	if (r < 0)
		log_line("%" PRIu64
		         " files (%s) under %s are not published. They stay in the cache until it is mounted again",
		         status.pending_files, format_size(status.pending_bytes, size), daemon->path);
	status_clear(&status);
	return r;
}

/* From here a signal kills the daemon, which may be waiting for a share that hangs. That loses nothing. */
static void become_killable(void)
{
	sigset_t signals = ending_signals();

	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

static int hand_on(struct daemon *daemon)
{
	daemon->server.is_handing_on = true;
	notifier_stop(daemon->server.notifier);
	loop_stop(daemon->server.loop);
	on_keep(daemon, DEVICE_KEY, daemon->device);
	return EXIT_HANDED_ON;
}

/* `umount -f` of any bind mount, as in a container, aborts the connection of them all. */
static bool is_aborted(const struct daemon *daemon)
{
	dev_t id = daemon->server.handover->mount_id;

	for (int64_t end = monotonic_now() + UNMOUNT_GRACE; cover_is_there(daemon->path, id);
	     sleep_for(UNMOUNT_GRACE / 10))
		if (monotonic_now() > end)
			return true;
	return false;
}

/* The kernel knows inodes by the damaged index's numbers, so a new cache needs a new mount. Returns the exit code. */
static int give_up_cache(const struct config *config)
{
	return health_set_aside(config) < 0 ? EXIT_FAILURE : EXIT_REMOUNT;
}

/* Nobody is served while a daemon hands on, so it first lets slow calls end. */
static int await_signal(struct daemon *daemon)
{
	sigset_t signals = awaited_signals();
	int signal;

	sigwait(&signals, &signal);
	while (signal == HAND_ON_SIGNAL && loop_has_slow_request(daemon->server.loop)) {
		int next = sigtimedwait(&signals, NULL, &(struct timespec){0, HAND_ON_POLL});

		signal = next > 0 ? next : signal;
	}
	return signal;
}

static int serve_until_ended(struct daemon *daemon)
{
	struct handover *handover = daemon->server.handover;

	/* Users are better off with a mount that nobody watches than with none. */
	if (daemon->config->listen)
		daemon->metrics = metrics_start(daemon->config->listen, &daemon->server);
	if (handover->is_background)
		log_to_syslog();
	channel_ask(daemon->server.channel, (struct message){.kind = MESSAGE_SERVING}, -1);
	int signal = await_signal(daemon);

	if (signal == HAND_ON_SIGNAL)
		return hand_on(daemon);
	/* Calls that wait for a share that hangs must not keep a dead mount in place, and an exit loses nothing. */
	if (signal == UNMOUNTED && is_aborted(daemon)) {
		log_line("the connection of %s was aborted, perhaps by `umount -f` of a bind mount", daemon->path);
		_exit(EXIT_REMOUNT);
	}
	if (signal == BROKEN)
		_exit(give_up_cache(daemon->config));
	/* While the mount is there, nobody sees the share without what is queued. */
	int r = signal == UNMOUNTED ? 0 : publish_all(daemon);

	if (signal != UNMOUNTED)
		cover_detach(daemon->path, handover->mount_id);
	handover->is_ending = true;
	cache_note_unmounted(daemon->server.cache);
	become_killable();
	notifier_stop(daemon->server.notifier);
	loop_stop(daemon->server.loop);
	if (r >= 0)
		r = publish_all(daemon);
	/* A signal may mean that the node has only seconds left. */
	if (r >= 0 && signal == UNMOUNTED)
		cache_finish_packs(daemon->server.cache);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int daemon_run(const struct config *config, const char *path, struct handover *handover, int channel)
{
	struct daemon daemon = {
	        .path = path, .config = config, .server = {.handover = handover, .channel = channel}, .device = -1};
	struct server *server = &daemon.server;
	auto_free char *message = NULL;
	sigset_t signals = awaited_signals();

	sigprocmask(SIG_BLOCK, &signals, NULL);
	log_limit_rate();
	int r = cache_open(config, path, handover->share, handover->handle_table, &server->cache, &message);

	if (r < 0)
		log_line("%s", message);
	else if ((r = start_serving(&daemon)) < 0)
		log_line("cannot mount %s: %s", path, strerror(-r));
	int code = r >= 0                           ? serve_until_ended(&daemon)
	           : r == -EBADMSG || r == -EUCLEAN ? give_up_cache(config)
	                                            : EXIT_FAILURE;

	metrics_stop(daemon.metrics);
	cache_close(server->cache);
	log_finish();
	notifier_free(server->notifier);
	loop_free(server->loop);
	trace_free(server->trace);
	if (server->session)
		fuse_session_destroy(server->session);
	answers_free(server->answers);
	callers_free(server->callers);
	return code;
}
