#include "fs/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/admin/health.h"
#include "cache/share/engine.h"
#include "cache/util/child.h"
#include "cache/util/mounts.h"
#include "fs/cover.h"
#include "fs/daemon.h"
#include "fs/metrics.h"
#include "fs/preflight.h"
#include "fs/systemd.h"

#define NEEDS_ROOT "mounting needs root: use sudo, or give the container CAP_SYS_ADMIN"
/* After so many daemons in a row have failed to serve, the share is uncovered, so that it can be used. */
#define FAILED_STARTS 5
#define FIRST_PAUSE (20 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)
#define CHECK_SECONDS 10
/* Beside CHECK_VARIABLE: settings in force, for the new program to compare with those that it has read. */
#define STATE_DIR_VARIABLE "SOAKFS_OLD_STATE_DIR"
#define LISTEN_VARIABLE "SOAKFS_OLD_LISTEN"

struct supervisor {
	struct supervision plan;
	struct handover *handover;
	int handover_fd, signals, channel;
	int program; /* the one that `restart` has brought */
	graft_list grafts;
	pid_t daemon, announcer;
	bool has_served, is_serving, is_asked_to_end;
};

static sigset_t watched_signals(void)
{
	sigset_t signals = ending_signals();

	sigaddset(&signals, SIGCHLD);
	return signals;
}

static void prepare_process(void)
{
	sigset_t signals = watched_signals();
	struct rlimit files;

	prctl(PR_SET_NAME, "soakfs");
	signal(SIGCHLD, SIG_DFL);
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
	int device = checked(open("/dev/fuse", O_RDWR));

	if (device == -EACCES && geteuid())
		log_line("cannot open /dev/fuse: %s; " NEEDS_ROOT, strerror(-device));
	else if (device < 0)
		log_line("cannot open /dev/fuse: %s. On a host, run `modprobe fuse`. Start a container with `--device "
		         "/dev/fuse`, or mount soakfs on its host and pass the folder in",
		         strerror(-device));
	return device;
}

static int open_share(const char *path, struct config *config)
{
	int r = cover_clear_dead(path);

	if (r >= 0 && (r = preflight_check(path, config)) < 0)
		return r;
	if (r >= 0)
		r = cover_open_share(path);
	if (r == -EBUSY)
		log_line("%s is already mounted, and its cache is in use; see `soakfs status %s`", path, path);
	else if (r < 0)
		log_line("cannot cover %s: %s%s", path, strerror(-r), r == -EPERM ? "; " NEEDS_ROOT : "");
	return r;
}

static int keep(struct handover *handover, uint64_t key, int fd)
{
	for (struct kept *kept = handover->kept; kept < handover->kept + handover->kept_count; kept++) {
		if (kept->key == key) {
			close(kept->fd);
			*kept = handover->kept[--handover->kept_count];
			break;
		}
	}
	if (fd >= 0 && handover->kept_count == KEPT_LIMIT) {
		close(fd);
		return -EMFILE;
	}
	if (fd >= 0)
		handover->kept[handover->kept_count++] = (struct kept){.key = key, .fd = fd};
	return 0;
}

/* Returns only if it fails. */
static void exec_program(const struct supervisor *s, int program)
{
	auto_free char *number = xprintf("%d", s->handover_fd);
	VEC(char *) words = {0};

	for (char *const *word = s->plan.again; *word; word++)
		VEC_PUSH(words, *word);
	VEC_PUSH(words, number);
	VEC_PUSH(words, NULL);
	fcntl(program, F_SETFD, FD_CLOEXEC);
	fexecve(program, words.items, environ);
	log_line("cannot run the new program: %s", strerror(errno));
	free(words.items);
}

/* Has the new program read the config while the old daemon still serves. */
static int check_program(struct supervisor *s, int program)
{
	auto_close int output = memfd_create("complaint", MFD_CLOEXEC);
	char *complaint = s->handover->complaint;
	pid_t child = output < 0 ? -1 : fork();
	int status = -1;

	if (!child) {
		dup2(output, STDERR_FILENO);
		setenv(CHECK_VARIABLE, "1", true);
		setenv(STATE_DIR_VARIABLE, s->plan.config->state_dir, true);
		setenv(LISTEN_VARIABLE, s->plan.config->listen ? s->plan.config->listen : "", true);
		alarm(CHECK_SECONDS);
		exec_program(s, program);
		_exit(EXIT_FAILURE);
	}
	if (child > 0)
		waitpid(child, &status, 0);
	int64_t size = pread(output, complaint, sizeof(s->handover->complaint) - 1, 0);

	complaint[MAX(size, 0)] = '\0';
	return status ? -ENOEXEC : 0;
}

static void announce(struct supervisor *s)
{
	grafts_attach(&s->grafts);
	if (s->plan.ready >= 0 && write(s->plan.ready, "", 1) < 0)
		log_line("the mount command did not wait for the mount");
}

static void on_serving(struct supervisor *s)
{
	s->is_serving = true;
	if (s->has_served)
		return;
	s->has_served = true;
	/* Attaching goes through the mount, and this process must never wait for its own daemon. */
	pid_t child = s->grafts.count ? fork() : -1;

	if (child <= 0)
		announce(s);
	if (!child)
		_exit(EXIT_SUCCESS);
	if (child < 0)
		systemd_notify("READY=1");
	s->announcer = child;
	grafts_clear(&s->grafts);
	closep(&(int){take_fd(&s->plan.ready)});
	if (s->handover->is_background)
		log_to_syslog();
}

static void serve_message(struct supervisor *s)
{
	struct message message;
	auto_close int fd = -1;
	int r = channel_receive(s->channel, &message, &fd);

	if (r < 0) {
		close(take_fd(&s->channel));
		return;
	}
	if (message.kind == MESSAGE_SERVING) {
		on_serving(s);
	} else if (message.kind == MESSAGE_KEEP) {
		r = keep(s->handover, message.key, take_fd(&fd));
	} else if ((r = check_program(s, fd)) >= 0) {
		closep(&s->program);
		s->program = take_fd(&fd);
	}
	channel_answer(s->channel, r);
}

static int start_daemon(struct supervisor *s)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	s->is_serving = false;
	s->daemon = checked(fork());
	close(ends[s->daemon ? 1 : 0]);
	s->channel = ends[s->daemon ? 0 : 1];
	if (s->daemon)
		return s->daemon;
	grafts_clear(&s->grafts);
	closep(&s->plan.ready);
	close(s->signals);
	exit(daemon_run(s->plan.config, s->plan.path, s->handover, s->channel));
}

/* Returns the daemon's wait status. */
static int watch(struct supervisor *s)
{
	if (s->is_asked_to_end)
		kill(s->daemon, SIGTERM);
	for (;;) {
		struct pollfd sources[] = {{s->signals, POLLIN, 0}, {s->channel, POLLIN, 0}};
		struct signalfd_siginfo signal;
		int status;

		poll(sources, ARRAY_SIZE(sources), -1);
		if (sources[1].revents)
			serve_message(s);
		if (!sources[0].revents || read(s->signals, &signal, sizeof(signal)) < 0)
			continue;
		if (signal.ssi_signo != SIGCHLD) {
			s->is_asked_to_end = true;
			kill(s->daemon, SIGTERM);
		}
		for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
			if (child == s->daemon)
				return status;
			/* systemd listens to this process alone. */
			if (child == s->announcer)
				systemd_notify("READY=1");
		}
	}
}

static void log_death(const struct supervisor *s, int status)
{
	const char *next = s->has_served && !s->handover->is_ending ? "; starting another" : "";

	if (WIFSIGNALED(status))
		log_line("the daemon of %s has died: %s%s", s->plan.path, strsignal(WTERMSIG(status)), next);
	else if (*next)
		log_line("the daemon of %s has failed with exit code %d%s", s->plan.path, WEXITSTATUS(status), next);
}

/* Opens what a new mount needs. */
static int connect_anew(struct supervisor *s)
{
	struct handover *handover = s->handover;
	int r = handover->device = open_device();

	if (r >= 0 && (r = handover->handle_table = checked(memfd_create("soakfs-roster", 0))) < 0)
		log_line("cannot mount %s: %s", s->plan.path, strerror(-r));
	if (r >= 0 && handover->share < 0)
		r = handover->share = open_share(s->plan.path, s->plan.config);
	if (r >= 0)
		s->grafts = grafts_gather(s->plan.path, handover->share, s->plan.config);
	return r;
}

/* What was open through the dead mount is lost to its users. What they had written is in the cache. */
static int replace_mount(struct supervisor *s)
{
	struct handover *handover = s->handover;

	if (handover->mount_id) {
		log_line("covering %s again", s->plan.path);
		cover_detach(s->plan.path, handover->mount_id);
	}
	grafts_clear(&s->grafts);
	while (handover->kept_count)
		close(handover->kept[--handover->kept_count].fd);
	close(handover->device);
	close(handover->handle_table);
	handover->mount_id = handover->init_size = handover->parked_size = 0;
	s->has_served = false;
	return connect_anew(s);
}

static int run(struct supervisor *s)
{
	sigset_t signals = watched_signals();
	int64_t pause = 0;

	s->signals = signalfd(-1, &signals, SFD_CLOEXEC);
	for (unsigned failures = 0; failures < FAILED_STARTS;) {
		int64_t start = monotonic_now();
		int r = s->signals < 0 ? -EMFILE : start_daemon(s);
		int status = r < 0 ? W_EXITCODE(EXIT_FAILURE, 0) : watch(s);

		closep(&(int){take_fd(&s->channel)});
		if (r < 0)
			log_line("cannot start a daemon: %s", strerror(-r));
		if (status == W_EXITCODE(EXIT_HANDED_ON, 0)) {
			if (s->is_asked_to_end)
				raise(SIGTERM);
			exec_program(s, s->program);
			continue;
		}
		failures = s->is_serving ? 0 : failures + 1;
		if (has_crashed(status) && !s->handover->is_ending && health_is_damaged(s->plan.config, s->plan.path) &&
		    health_set_aside(s->plan.config) >= 0)
			status = W_EXITCODE(EXIT_REMOUNT, 0);
		if (status == W_EXITCODE(EXIT_REMOUNT, 0) && replace_mount(s) >= 0)
			continue;
		log_death(s, status);
		if (s->handover->is_ending && !status)
			preflight_end(s->plan.path, s->plan.config);
		if (s->handover->is_ending)
			return status ? -EIO : 0;
		failures = s->has_served ? failures : FAILED_STARTS;
		pause = monotonic_now() - start > LONGEST_PAUSE ? 0 : MIN(MAX(pause * 2, FIRST_PAUSE), LONGEST_PAUSE);
		if (failures < FAILED_STARTS)
			sleep_for(pause);
	}
	if (s->has_served)
		log_line("no daemon can serve %s, so the share is uncovered. Queued changes stay in the cache",
		         s->plan.path);
	if (s->handover->mount_id)
		cover_detach(s->plan.path, s->handover->mount_id);
	return -EIO;
}

static struct supervisor supervisor_of(const struct supervision *supervision, int handover_fd)
{
	return (struct supervisor){.plan = *supervision, .handover_fd = handover_fd, .channel = -1, .program = -1};
}

int supervise(const struct supervision *supervision)
{
	struct supervisor s = supervisor_of(supervision, checked(memfd_create("soakfs-handover", 0)));
	int r = s.handover_fd < 0 ? s.handover_fd : handover_map(s.handover_fd, &s.handover);

	if (r < 0 || !s.handover) {
		log_line("cannot mount %s: %s", supervision->path, strerror(-r));
		return r;
	}
	prepare_process();
	s.handover->share = -1;
	s.handover->is_background = supervision->is_background;
	r = connect_anew(&s);
	snprintf(s.handover->cache_dir, sizeof(s.handover->cache_dir), "%s", supervision->config->cache_dir);
	if (r >= 0)
		r = run(&s);
	grafts_clear(&s.grafts);
	return r;
}

static int map_again(struct supervisor *s)
{
	int r = handover_map(s->handover_fd, &s->handover);

	if (r == -EPROTONOSUPPORT)
		log_line("the running soakfs is newer than this one; unmount, and mount again with this one");
	else if (r < 0)
		log_line("cannot take the mount over: %s", strerror(-r));
	return r;
}

static int check_listen(const struct config *config)
{
	const char *old = getenv(LISTEN_VARIABLE);
	const char *old_port = old ? strrchr(old, ':') : NULL;
	const char *port = config->listen ? strrchr(config->listen, ':') : NULL;

	/* The daemon in force has its own port until it makes way. */
	if (!config->listen || !old || strcmp(old_port ? old_port + 1 : old, port ? port + 1 : config->listen) == 0)
		return 0;
	return metrics_check(config->listen);
}

/* A bypass is a mount, which can only be made while the share is still in sight. */
static void mention_bypasses(const char *path, const struct config *config)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *cover = mount_of(&mounts, path, false), *share = mount_of(&mounts, path, true);

	VEC_FOREACH (folder, config->bypassed) {
		auto_free char *full = path_join(path, *folder);

		if (mount_of(&mounts, full, false) == cover)
			log_line("%s is bypassed from the next mount on; until then its mode is through", full);
	}
	VEC_FOREACH (mount, mounts)
		if (cover && share && mount->parent == cover->id && mount->device == share->device &&
		    strlen(mount->path) > strlen(path) && !config_bypasses(config, mount->path + strlen(path) + 1))
			log_line("%s stays bypassed until the next mount", mount->path);
}

int supervise_check(const struct supervision *supervision, int fd)
{
	struct supervisor s = supervisor_of(supervision, fd);
	const struct config *config = supervision->config;
	const char *state_dir = getenv(STATE_DIR_VARIABLE);
	enum engine_kind engine;
	int r = map_again(&s);

	if (r >= 0 && strcmp(config->cache_dir, s.handover->cache_dir) != 0) {
		log_line("cache.dir cannot change while %s is mounted; set it back to %s, or unmount",
		         supervision->path, s.handover->cache_dir);
		return -EINVAL;
	}
	if (r >= 0 && state_dir && strcmp(config->state_dir, state_dir) != 0) {
		log_line("share.state_dir cannot change while %s is mounted; set it back to %s, or unmount",
		         supervision->path, state_dir);
		return -EINVAL;
	}
	if (r >= 0 && (r = engine_choose(config->engine, supervision->path, &engine)) < 0)
		log_line("this node refuses io_uring: %s; set flush.engine to auto or threads", strerror(-r));
	if (r >= 0)
		r = check_listen(config);
	if (r >= 0)
		mention_bypasses(supervision->path, config);
	return r;
}

int supervise_again(const struct supervision *supervision, int fd)
{
	struct supervisor s = supervisor_of(supervision, fd);
	int r = map_again(&s);

	if (r < 0)
		return r;
	prepare_process();
	if (s.handover->is_background)
		log_to_syslog();
	s.has_served = true;
	return run(&s);
}
