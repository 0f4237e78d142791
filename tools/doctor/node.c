/* Checks what soakfs needs of the node and of the share. */
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cache/db/folder.h"
#include "cache/share/engine.h"
#include "cache/util/mounts.h"
#include "cache/util/units.h"
#include "tools/doctor/doctor.h"
#include "tools/sandbox.h"

/* PyTorch with its CUDA libraries, in an installer's cache and in two environments, in half of the space. */
#define AMPLE_SPACE (40 * GIB)

enum grade {
	OK,
	WARN,
	FAIL,
};

/* Takes over `finding`. */
static bool report(enum grade grade, const char *subject, char *finding)
{
	printf("  %-5s %-13s ", (const char *[]){"ok", "warn", "FAIL"}[grade], subject);
	write_printable(stdout, finding);
	putchar('\n');
	free(finding);
	return grade != FAIL;
}

static char *nearest_folder(const char *path)
{
	auto_free char *folder = xstrdup(path);
	char *real;

	while (!(real = realpath(folder, NULL)) && *folder)
		*strrchr(folder, '/') = '\0';
	return real ? real : xstrdup("/");
}

/* Asks the code that a mount would ask, about a folder made for the purpose. */
static int try_cache_in(const char *parent, const char *path)
{
	auto_free char *folder = NULL;
	auto_free char *message = NULL;
	int r = make_trial_folder(parent, &folder);

	if (r < 0)
		return r;
	auto_close int fd = cache_folder_claim(folder, path, &message);

	rmdir(folder);
	return MIN(fd, 0);
}

static bool is_disk(const char *type)
{
	return strcmp(type, "ext4") == 0 || strcmp(type, "xfs") == 0 || strcmp(type, "btrfs") == 0 ||
	       strcmp(type, "zfs") == 0 || strcmp(type, "f2fs") == 0;
}

/* The local disk with the most room, if that is more than `least`. */
static char *roomiest_disk(const char *path, uint64_t least)
{
	auto_mounts mount_list mounts = mounts_read();
	const char *best = NULL;
	struct statvfs space;
	struct stat status;

	VEC_FOREACH (mount, mounts) {
		if (!is_disk(mount->type) || path_is_under(mount->path, path) || stat(mount->path, &status) < 0 ||
		    !S_ISDIR(status.st_mode) || status.st_uid || statvfs(mount->path, &space) < 0 ||
		    space.f_flag & ST_RDONLY || space.f_bavail * space.f_frsize <= least)
			continue;
		least = space.f_bavail * space.f_frsize;
		best = mount->path;
	}
	return best ? xprintf("%s/soakfs/cache", strcmp(best, "/") ? best : "/var/lib") : NULL;
}

struct cache_disk cache_disk_find(const char *path, const struct config *config)
{
	auto_free char *nearest = nearest_folder(config->cache_dir);
	int r = path_is_under(nearest, path) ? -EINVAL : try_cache_in(nearest, path);
	struct cache_disk disk = {.folder = xstrdup(r < 0 ? "/var/tmp" : nearest)};
	struct statfs space = {0};

	if (r == -EINVAL)
		disk.problem = xstrdup("it is not on a local disk outside the share");
	else if (r < 0 && !(r == -EACCES && geteuid()))
		disk.problem = xstrdup(strerror(-r));
	statfs(nearest, &space);
	disk.free = space.f_bavail * space.f_bsize;
	disk.is_memory = space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC;
	if (disk.problem || disk.is_memory || disk.free < AMPLE_SPACE)
		disk.advised = roomiest_disk(path, disk.problem || disk.is_memory ? 0 : 2 * disk.free);
	return disk;
}

void cache_disk_clear(struct cache_disk *disk)
{
	free(disk->folder);
	free(disk->advised);
	free(disk->problem);
}

static bool check_cache_disk(const char *dir, const struct cache_disk *disk)
{
	static const char subject[] = "cache disk";
	char size[32];

	format_size(disk->free, size);
	if (disk->problem)
		return report(FAIL, subject, xprintf("cannot use %s: %s; set cache.dir", dir, disk->problem));
	if (disk->is_memory)
		return report(WARN, subject,
		              xprintf("%s is in memory, so a reboot loses the queue; set cache.dir", dir));
	if (disk->free < AMPLE_SPACE)
		return report(WARN, subject,
		              xprintf("%s has %s free; a full cache slows writers to the share's speed", dir, size));
	return report(OK, subject, xprintf("%s has %s free", dir, size));
}

static bool check_fuse(const char *path)
{
	struct fuse_trial trial = sandbox_try_fuse(path);

	if (trial.error)
		return report(FAIL, "FUSE", xstrdup(trial.obstacle));
	report(OK, "FUSE",
	       xstrdup(geteuid() ? "you can use `soakfs run`; `soakfs mount` needs root" : "it can be mounted"));
	if (trial.has_passthrough)
		return report(OK, "passthrough", xstrdup("under a mount by root, large files skip the daemon"));
	return report(WARN, "passthrough", xstrdup("it needs Linux 6.9; give large datasets a bypass rule instead"));
}

static bool check_io_uring(const struct config *config)
{
	enum engine_kind kind;
	int r = engine_choose(ENGINE_IO_URING, "/", &kind);

	if (r >= 0)
		return report(OK, "io_uring", xstrdup("it is allowed"));
	if (config->engine == ENGINE_IO_URING)
		return report(FAIL, "io_uring", xprintf("it is refused: %s; set flush.engine to auto", strerror(-r)));
	return report(WARN, "io_uring", xprintf("it is refused: %s; threads will publish instead", strerror(-r)));
}

static void check_state_folder(const char *path, const struct config *config, bool can_write)
{
	static const char subject[] = "state folder";
	auto_free char *folder = path_join(path, config->state_dir);
	struct stat status;
	int r = checked(lstat(folder, &status));

	if (r >= 0 && status.st_mode == (S_IFDIR | 01777))
		report(OK, subject, xprintf("%s is there, with mode 1777", folder));
	else if (r >= 0 && S_ISDIR(status.st_mode))
		report(WARN, subject, xprintf("users need it open to all, and sticky. Run: chmod 1777 %s", folder));
	else if (r >= 0)
		report(WARN, subject, xprintf("%s is not a folder; move it, or set share.state_dir", folder));
	else if (r == -ENOENT && can_write && !strchr(config->state_dir, '/'))
		report(OK, subject, xprintf("%s will be made when it is needed", folder));
	else
		report(WARN, subject,
		       xprintf("without it, queued work does not outlive the node. Run: mkdir -p -m 1777 %s", folder));
}

static bool has_local_locks(const struct mount_entry *share)
{
	return strstr(share->options, "nolock") || strstr(share->options, "localflock") ||
	       (strstr(share->options, "local_lock=") && !strstr(share->options, "local_lock=none"));
}

bool check_node(const char *path, const struct config *config, const struct cache_disk *disk, const struct costs *costs)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *share = mount_of(&mounts, path, true);

	puts("\nChecks");
	bool can_mount = check_fuse(path);

	can_mount &= check_io_uring(config);
	can_mount &= check_cache_disk(config->cache_dir, disk);
	check_state_folder(path, config, costs);
	if (share && has_local_locks(share))
		report(WARN, "locks",
		       xstrdup("the share is mounted so that they exclude only on this node; so they do through "
		               "soakfs"));
	else if (costs && costs->lock_error)
		report(WARN, "locks",
		       xprintf("flock fails: %s; so it does through soakfs", strerror(-costs->lock_error)));
	else if (costs)
		report(OK, "locks", xstrdup("the share grants flock"));
	if (share && mount_uses_kerberos(share))
		report(WARN, "Kerberos",
		       xstrdup("nothing is absorbed unless a path rule says so, since publishing needs the user's "
		               "ticket"));
	else
		report(OK, "Kerberos", xstrdup("the share does not use it"));
	return can_mount;
}
