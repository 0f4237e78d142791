#include "cache/db/folder.h"

#include "cache/db/index_files.h"
#include "cache/util/util.h"

#include <fcntl.h>
#include <ftw.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#define ADVICE "set cache.dir to a folder on a local disk"

static bool is_remote(const struct statfs *status)
{
	static const uint32_t types[] = {
	        NFS_SUPER_MAGIC,
	        FUSE_SUPER_MAGIC,
	        CEPH_SUPER_MAGIC,
	        CIFS_SUPER_MAGIC,
	        SMB2_SUPER_MAGIC,
	        V9FS_MAGIC,
	        AFS_FS_MAGIC,
	        0x0bd00bd0 /* Lustre */,
	        0x47504653 /* GPFS */,
	        0x19830326 /* BeeGFS */,
	        0x18031977 /* WekaFS */,
	        0xaad7aaea /* PanFS */,
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if ((uint32_t)status->f_type == types[i])
			return true;
	return false;
}

/* Judges the nearest folder that exists, so that nothing is made in a wrong place. */
static int check_place(const char *path, const char *mount_path, char **ret_message)
{
	auto_free char *nearest = xstrdup(path);
	auto_free char *real = NULL;
	size_t length = strlen(mount_path);
	struct statfs status;

	while (!(real = realpath(*nearest ? nearest : "/", NULL)) && errno == ENOENT && strchr(nearest, '/'))
		*strrchr(nearest, '/') = '\0';
	if (!real || statfs(real, &status) < 0)
		return -errno;
	if (strncmp(real, mount_path, length) == 0 && (!real[length] || real[length] == '/' || length == 1))
		*ret_message = xprintf("the cache %s would be inside the mount %s; " ADVICE, path, mount_path);
	else if (is_remote(&status))
		*ret_message = xprintf("the cache %s would be on a network filesystem; " ADVICE, path);
	return *ret_message ? -EINVAL : 0;
}

static int make_folders(const char *path)
{
	auto_free char *part = xstrdup(path);

	for (char *slash = part; (slash = strchr(slash + 1, '/')) && slash[1]; *slash = '/') {
		*slash = '\0';
		if (mkdir(part, 0755) < 0 && errno != EEXIST)
			return -errno;
	}
	return mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : 0;
}

static int make(const char *path, const char *mount_path, char **ret_message)
{
	struct stat status;
	int r = check_place(path, mount_path, ret_message);

	if (r >= 0)
		r = make_folders(path);
	auto_close int fd = r < 0 ? r : checked(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	if (fd < 0 || fstat(fd, &status) < 0)
		return fd < 0 ? fd : -errno;
	/* Whoever can write there decides what the daemon does, and as whom. */
	if (status.st_uid != geteuid() || status.st_mode & 0022) {
		*ret_message =
		        xprintf("other users can write to the cache %s; set cache.dir to a folder of its own", path);
		return -EPERM;
	}
	return take_fd(&fd);
}

int cache_folder_make(const char *path, const char *mount_path, char **ret_message)
{
	char *message = NULL;
	int r = make(path, mount_path, &message);

	if (r < 0)
		*ret_message = message ? message : xprintf("cannot use the cache %s: %s; " ADVICE, path, strerror(-r));
	return r;
}

int cache_folder_claim(const char *path, const char *mount_path, char **ret_message)
{
	auto_close int fd = cache_folder_make(path, mount_path, ret_message);
	int r = fd < 0 ? fd : checked(flock(fd, LOCK_EX | LOCK_NB));

	if (r >= 0 || fd < 0)
		return take_fd(&fd);
	*ret_message = r == -EWOULDBLOCK ? xprintf("the cache %s is in use by another mount; unmount that, or set "
	                                           "cache.dir to another folder",
	                                           path)
	                                 : xprintf("cannot lock the cache %s: %s; " ADVICE, path, strerror(-r));
	return r == -EWOULDBLOCK ? -EBUSY : r;
}

int cache_folder_move_parts(const char *path, const char *to)
{
	static const char *const parts[] = {INDEX_NAME, "journal", "store", "batches"};

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		auto_free char *old = path_join(path, parts[i]);
		auto_free char *new = path_join(to, parts[i]);

		if (rename(old, new) < 0 && errno != ENOENT)
			return -errno;
	}
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	return remove(path);
}

int cache_folder_empty(const char *path, int lock)
{
	auto_free char *trash = path_join(path, "trash");

	nftw(trash, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	int r = mkdir(trash, 0700) < 0 ? -errno : cache_folder_move_parts(path, trash);

	flock(lock, LOCK_UN);
	nftw(trash, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	return r;
}
