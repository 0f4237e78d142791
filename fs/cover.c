#include "fs/cover.h"

#include "fs/server.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

int cover_resolve(const char *path, char **ret_path)
{
	char target[PATH_MAX];
	auto_close int fd = checked(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	if (fd < 0)
		return fd;
	auto_free char *link = xprintf("/proc/self/fd/%d", fd);
	int size = checked(readlink(link, target, sizeof(target)));

	if (size < 0 || size == sizeof(target))
		return size < 0 ? size : -ENAMETOOLONG;
	*ret_path = xprintf("%.*s", size, target);
	return 0;
}

bool is_covered(const char *path)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char line[10 * PATH_MAX];
	struct mntent mount;
	bool covered = false;

	while (mounts && getmntent_r(mounts, &mount, line, sizeof(line)))
		if (strcmp(mount.mnt_dir, path) == 0)
			covered = strcmp(mount.mnt_type, FS_TYPE) == 0;
	if (mounts)
		endmntent(mounts);
	return covered;
}

int cover_clear_dead(const char *path)
{
	struct statfs status;

	while (is_covered(path)) {
		if (statfs(path, &status) >= 0 || (errno != ENOTCONN && errno != ECONNABORTED))
			return -EBUSY;
		if (umount2(path, MNT_DETACH) < 0)
			return -errno;
	}
	return 0;
}

int cover_open_share(const char *path)
{
	return checked(open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
}

static int id_of(const char *path, dev_t *ret_id)
{
	struct statx status;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) < 0)
		return -errno;
	*ret_id = makedev(status.stx_dev_major, status.stx_dev_minor);
	return 0;
}

int cover_mount(const char *path, int device, dev_t *ret_id)
{
	/* Without default_permissions, what one user has brought into the cache would be open to all. */
	auto_free char *options = xprintf("fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other,default_permissions",
	                                  device, S_IFDIR, getuid(), getgid());
	unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOATIME;
	struct statvfs share;

	if (statvfs(path, &share) < 0)
		return -errno;
	flags |= (share.f_flag & ST_RDONLY ? MS_RDONLY : 0) | (share.f_flag & ST_NOEXEC ? MS_NOEXEC : 0);
	return mount("soakfs", path, FS_TYPE, flags, options) < 0 ? -errno : id_of(path, ret_id);
}

void cover_detach(const char *path, dev_t id)
{
	dev_t found = 0;

	if (id_of(path, &found) >= 0 && found == id)
		umount2(path, MNT_DETACH);
}
