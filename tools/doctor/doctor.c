#include "tools/doctor/doctor.h"

#include <sched.h>
#include <string.h>
#include <sys/mount.h>

#include "cache/util/mounts.h"
#include "cache/util/units.h"
#include "fs/cover.h"
#include "tools/progress.h"

/* A machine-learning environment of 59 wheels. */
#define INSTALL_FILES 14900
#define INSTALL_BYTES (718 * MIB)
/* Beside the create itself, pip and uv look a file up, and set its mode or move it, about so many times. */
#define OTHER_CALLS_PER_FILE 3

static void on_signal(int number)
{
	is_interrupted = number;
}

static void catch_signals(void (*handler)(int))
{
	static const int numbers[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		signal(numbers[i], handler);
}

/* Takes soakfs off the path, for this process alone. Returns whether the share is in sight then. */
static bool look_beneath(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *cover = mount_of(&mounts, path, false), *share = mount_of(&mounts, path, true);

	if (!cover || cover == share)
		return true;
	/* Under a bind mount of it, as in a container, there is no share. */
	bool is_bound = mount_is_local(share) && strcmp(share->path, cover->path) != 0;

	if (is_bound || unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
	    umount2(cover->path, MNT_DETACH) < 0) {
		puts("soakfs is mounted here. To measure the share beneath it, run this as root on the node itself.");
		return false;
	}
	puts("soakfs is mounted here. These figures are of the share beneath it.\n");
	return true;
}

static void print_time(const char *what, int64_t here, int64_t local)
{
	printf("  %-20s %11.3f ms", what, (double)here / MILLISECOND);
	if (local)
		printf(" %11.3f ms %9.1fx", (double)local / MILLISECOND, (double)here / local);
	putchar('\n');
}

static void print_rate(const char *what, double here, double local)
{
	char size[32];

	printf("  %-20s %12s/s", what, format_size(here, size));
	if (local > 0)
		printf(" %12s/s %9.1fx", format_size(local, size), local / MAX(here, 1));
	putchar('\n');
}

static const char *install_time(const struct costs *costs, char buffer[static 32])
{
	double per_file = (double)(costs->create + OTHER_CALLS_PER_FILE * costs->stat) / SECOND;

	return format_estimate(INSTALL_FILES * per_file + INSTALL_BYTES / costs->write_rate, buffer);
}

static void print_policy(const struct costs *here)
{
	if (is_local_speed(here))
		puts("\nThis is as fast as a local disk, so soakfs has nothing to add.");
	else if (here->is_capped)
		printf("\nThis share has an IOPS cap of about %.0f: %d calls at once go no faster than that.\n",
		       here->call_rate, PARALLEL_CALLS);
	else
		printf("\nThis share is bound by latency: a round trip takes %.2f ms. With %d at once it served %.0f "
		       "calls a second.\n",
		       (double)here->stat / MILLISECOND, PARALLEL_CALLS, here->call_rate);
}

/* `local` is all zero if it could not be measured. */
static void print_costs(const struct costs *here, const struct costs *local)
{
	char buffer[32];

	printf("%-22s %14s %14s %10s\n", "Costs", "here", "local disk", "slower");
	print_time("create a 6 KiB file", here->create, local->create);
	print_time("stat, not cached", here->stat, local->stat);
	print_time("read a 6 KiB file", here->read, local->read);
	print_rate("bulk write", here->write_rate, local->write_rate);
	print_rate("bulk read", here->read_rate, local->read_rate);
	print_policy(here);
	printf("A typical install, of %d files and %s,", INSTALL_FILES, format_size(INSTALL_BYTES, buffer));
	printf(" would wait about %s for files here", install_time(here, buffer));
	if (local->create)
		printf(", and %s on local disk", install_time(local, buffer));
	puts(".");
}

static bool try_to_measure(const char *folder, struct costs *ret_costs)
{
	int r = measure(folder, ret_costs);

	if (r < 0 && !is_interrupted)
		log_line("cannot time calls in %s: %s; that needs a folder in which you can write 256 MiB", folder,
		         strerror(-r));
	return r >= 0;
}

static bool examine(const char *path, const struct config *config, bool sees_share)
{
	struct cache_disk disk = cache_disk_find(path, config);
	struct costs here, local = {0};
	const struct costs *costs = sees_share && try_to_measure(path, &here) ? &here : NULL;

	if (costs)
		try_to_measure(disk.folder, &local);
	/* There is nothing left to clear up. */
	catch_signals(SIG_DFL);
	if (is_interrupted)
		raise(is_interrupted);
	if (costs)
		print_costs(costs, &local);
	bool is_well = check_node(path, config, &disk, costs) && (costs || !sees_share);

	advise(path, &disk, costs);
	cache_disk_clear(&disk);
	return is_well;
}

enum exit_code run_doctor(const struct arguments *arguments)
{
	auto_free char *path = NULL;
	struct config *config = NULL;
	enum exit_code code = load_settings(arguments, &path, &config);

	if (code == EXIT_DONE) {
		bool sees_share = look_beneath(path);

		catch_signals(on_signal);
		code = examine(path, config, sees_share) ? EXIT_DONE : EXIT_FAILED;
	}
	config_free(config);
	return code;
}
