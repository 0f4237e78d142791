#include "fs/preflight.h"

#include <fcntl.h>
#include <inttypes.h>
#include <mntent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xxhash.h>

#include "cache/admin/root.h"
#include "cache/util/mounts.h"

#define STATE_FOLDER "/var/lib/soakfs"

static bool is_in_fstab(const char *path)
{
	FILE *table = setmntent(_PATH_MNTTAB, "re");
	bool found = false;

	for (struct mntent *line; table && !found && (line = getmntent(table));) {
		size_t length = strlen(path);

		found = !strstr(line->mnt_type, "soakfs") && strncmp(line->mnt_dir, path, length) == 0 &&
		        !line->mnt_dir[length + strspn(line->mnt_dir + length, "/")];
	}
	if (table)
		endmntent(table);
	return found;
}

/* The folder at or above `path` where fstab lists a filesystem that is not mounted, or NULL. The caller frees it. */
static char *find_unmounted(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);
	char *place = xstrdup(path);

	for (; mount && strlen(place) > strlen(mount->path); *strrchr(place, '/') = '\0')
		if (is_in_fstab(place))
			return place;
	free(place);
	return NULL;
}

/* A disk that is mounted at the very path may be a volume that rations IOPS. */
static int check_share(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);
	auto_free char *missing = find_unmounted(path);

	if (missing)
		log_line("cannot cover %s: the share that fstab lists at %s is not mounted; mount that first", path,
		         missing);
	else if (mount_is_autofs(mount))
		log_line("cannot cover %s: the automounter has mounted no share there", path);
	else if (mount && mount_is_local(mount) && strcmp(mount->path, path) != 0)
		log_line("cannot cover %s: it is on no share, but on the local disk %s; mount the share first. To "
		         "cover it all "
		         "the same, run: mount --bind %s %s",
		         path, mount->path, path, path);
	else
		return 0;
	return -ENOMEDIUM;
}

/* Of the nearest folder that exists. */
static dev_t device_of(const char *path)
{
	auto_free char *nearest = xstrdup(path);
	struct stat status = {0};

	while (stat(*nearest ? nearest : "/", &status) < 0 && strchr(nearest, '/'))
		*strrchr(nearest, '/') = '\0';
	return status.st_dev;
}

/* This file says that the cache is on a disk of its own, and may hold queued changes. */
static char *record_of(const char *path, const struct config *config)
{
	return xprintf(
	        STATE_FOLDER "/.disk-%016" PRIx64,
	        XXH3_64bits_withSeed(path, strlen(path), XXH3_64bits(config->cache_root, strlen(config->cache_root))));
}

static int check_cache(const char *path, const struct config *config)
{
	auto_free char *missing = find_unmounted(config->cache_dir);
	auto_free char *record = record_of(path, config);
	dev_t device = device_of(config->cache_dir);
	bool has_own_disk = device != device_of(STATE_FOLDER) && device != device_of("/");

	if (missing) {
		log_line("cannot use the cache %s: the disk that fstab lists at %s is not mounted; mount that first",
		         config->cache_dir, missing);
		return -ENOMEDIUM;
	}
	if (!has_own_disk && access(record, F_OK) >= 0) {
		log_line("the cache %s, which may hold queued changes, was on a disk that is not mounted; mount that "
		         "first. If it "
		         "is lost, remove %s",
		         config->cache_dir, record);
		return -ENOMEDIUM;
	}
	if (has_own_disk) {
		mkdir(STATE_FOLDER, 0755);
		mknod(record, S_IFREG | 0600, 0);
	}
	return 0;
}

/* Vendors' kernels have features that their version does not tell of, so each call is tried with bad arguments. */
static int check_kernel(void)
{
	static const struct {
		long number;
		const char *name;
	} needed[] = {{SYS_statx, "statx"},
	              {SYS_open_tree, "open_tree"},
	              {SYS_pidfd_open, "pidfd_open"},
	              {SYS_openat2, "openat2"},
	              {SYS_faccessat2, "faccessat2"},
	              {SYS_close_range, "close_range"},
	              {SYS_mount_setattr, "mount_setattr"}};

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		if (syscall(needed[i].number, -1, NULL, -1, NULL, NULL) < 0 && errno == ENOSYS) {
			log_line("cannot start: this kernel, or a seccomp profile, has no %s. soakfs needs Linux 5.15 "
			         "or later, or that of RHEL 9",
			         needed[i].name);
			return -ENOSYS;
		}
	}
	return 0;
}

int preflight_check(const char *path, struct config *config)
{
	auto_free char *message = NULL;
	int r = check_kernel();

	if (r >= 0)
		r = check_share(path);
	if (r >= 0)
		r = check_cache(path, config);
	if (r >= 0 && (r = cache_root_claim(config, path, &message)) < 0)
		log_line("%s", message);
	return r;
}

void preflight_end(const char *path, const struct config *config)
{
	auto_free char *record = record_of(path, config);

	unlink(record);
}
