/*
 * simshare: a FUSE passthrough that costs what Linux NFS costs. It sleeps one round trip wherever the NFS client
 * would send a call, and caches as that client does. Two mounts of one backing folder are two nodes.
 *
 * Where it differs from NFS:
 * - FUSE does not say why it looks a name up, so the lookup that NFS skips before an exclusive create is charged.
 * - A forced stat is fresh but free while the attributes of a recent call's reply would still be cached.
 * - A miss is cached for 3 s, or until its folder is opened after a change.
 * - FUSE never hears of O_PATH descriptors, so they cause no .nfs name.
 * - An exclusive flock works on a read-only descriptor, and does not conflict with fcntl locks.
 * - Permissions are judged by the cached attributes, and access() does not know of root_squash.
 */
#include <getopt.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tests/simshare/control.h"
#include "tests/simshare/identity.h"
#include "tests/simshare/loop.h"
#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

#define EXIT_USAGE 2
#define MAX_BACKGROUND 4096

struct arguments {
	const char *backing;
	const char *mountpoint;
	int control_fd;
};

static void on_init(void *unused, struct fuse_conn_info *connection)
{
	connection->want |= connection->capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK | FUSE_CAP_CACHE_SYMLINKS);
	/*
	 * NFS truncates with a call of its own, and the kernel has to clear setuid bits since threads here would not.
	 */
	connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_READDIRPLUS_AUTO);
	connection->max_background = MAX_BACKGROUND;
	connection->congestion_threshold = MAX_BACKGROUND;
	loop_ask_for_parallel_lookups();
}

static bool parse_arguments(int argc, char **argv, struct arguments *arguments)
{
	static const struct option options[] = {
	        {"latency-ms", required_argument, NULL, 'l'},
	        {"iops", required_argument, NULL, 'i'},
	        {"control-fd", required_argument, NULL, 'c'},
	        {0},
	};
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		double value;
		char *end;

		if (option == '?')
			return false;
		value = strtod(optarg, &end);
		if (end == optarg || *end || !(value >= 0 && value <= INT32_MAX))
			return false;
		if (option == 'l')
			wire_set_latency((int64_t)(value * MILLISECOND));
		else if (option == 'i')
			wire_set_iops((int64_t)value);
		else
			arguments->control_fd = (int)value;
	}
	if (argc - optind != 2)
		return false;
	arguments->backing = argv[optind];
	arguments->mountpoint = argv[optind + 1];
	return true;
}

static int fail(const char *what, const char *subject, int error)
{
	fprintf(stderr, "simshare: %s %s: %s\n", what, subject, strerror(-error));
	return EXIT_FAILURE;
}

static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static struct fuse_session *mount_session(const char *mountpoint)
{
	char *words[] = {"simshare", "-o", "allow_other,default_permissions,fsname=simshare,subtype=simshare"};
	struct fuse_args args = FUSE_ARGS_INIT(ARRAY_SIZE(words), words);
	struct fuse_lowlevel_ops ops = {.init = on_init};
	struct fuse_session *session;

	names_add_handlers(&ops);
	inodes_add_handlers(&ops);
	files_add_handlers(&ops);
	folders_add_handlers(&ops);
	locks_add_handlers(&ops);
	session = fuse_session_new(&args, &ops, sizeof(ops), NULL);
	fuse_opt_free_args(&args);
	return session && fuse_session_mount(session, mountpoint) == 0 ? session : NULL;
}

/* Sends no request to the filesystem, which may be hung. */
static dev_t device_at(const char *path)
{
	struct statx st;

	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &st) < 0 ? 0 : makedev(st.stx_dev_major, st.stx_dev_minor);
}

/* NFS reads ahead by whole 1 MiB calls. Where sysfs is read-only, large reads cost more round trips. */
static void raise_readahead(dev_t device)
{
	auto_free char *path = xprintf("/sys/class/bdi/%u:%u/read_ahead_kb", major(device), minor(device));
	auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		dprintf(fd, "1024\n");
}

static int serve(struct fuse_session *session, const struct arguments *arguments, const sigset_t *stop_signals)
{
	dev_t device = device_at(arguments->mountpoint);
	int error = loop_start(session);
	struct stat st;
	int received;

	/* The first request waits for INIT, which sets the readahead too. */
	if (error == 0)
		error = checked(stat(arguments->mountpoint, &st));
	raise_readahead(device);
	wire_reset_counts();
	if (error == 0 && arguments->control_fd >= 0)
		error = control_start(arguments->control_fd);
	if (error == 0)
		sigwait(stop_signals, &received);
	/* Whatever has been mounted on top is not ours to remove. */
	if (device_at(arguments->mountpoint) == device)
		umount2(arguments->mountpoint, MNT_FORCE | MNT_DETACH);
	return error < 0 ? fail("cannot serve", arguments->mountpoint, error) : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	struct arguments arguments = {.control_fd = -1};
	struct fuse_session *session;
	sigset_t stop_signals;
	int error;

	if (!parse_arguments(argc, argv, &arguments)) {
		fputs("usage: simshare BACKING MOUNTPOINT [--latency-ms MS] [--iops N] [--control-fd FD]\n", stderr);
		return EXIT_USAGE;
	}
	error = identity_init();
	if (error < 0)
		return fail("must run as root to serve", arguments.backing, error);
	error = node_init_root(arguments.backing);
	if (error < 0)
		return fail("needs a folder on a filesystem with file handles, such as ext4, XFS or tmpfs; cannot use",
		            arguments.backing, error);
	raise_descriptor_limit();

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGTERM);
	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);

	session = mount_session(arguments.mountpoint);
	if (!session)
		return EXIT_FAILURE;
	/* Threads may still be asleep in requests, so nothing is torn down. */
	_exit(serve(session, &arguments, &stop_signals));
}
