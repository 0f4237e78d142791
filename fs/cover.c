#include "fs/cover.h"

#include "cache/share/share.h"
#include "cache/util/map.h"
#include "cache/util/mounts.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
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

static const struct mount_entry *cover_at(const mount_list *mounts, const char *path)
{
	const struct mount_entry *mount = mount_of(mounts, path, false);

	return mount && strcmp(mount->path, path) == 0 && strcmp(mount->type, FS_TYPE) == 0 ? mount : NULL;
}

bool is_covered(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();

	return cover_at(&mounts, path);
}

bool cover_is_there(const char *path, dev_t id)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *cover = cover_at(&mounts, path);

	return cover && cover->device == id;
}

bool cover_has_twin(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *cover = cover_at(&mounts, path);

	VEC_FOREACH (mount, mounts)
		if (cover && mount != cover && mount->device == cover->device)
			return true;
	return false;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(((const struct mount_entry *)a)->path, ((const struct mount_entry *)b)->path);
}

mount_list covers_list(const char *folder)
{
	auto_mounts mount_list mounts = mounts_read();
	auto_map struct map devices = {0};
	mount_list covers = {0};

	/* A mount is listed before the bind mounts that were made of it. */
	VEC_FOREACH (mount, mounts) {
		if (strcmp(mount->type, FS_TYPE) != 0 || map_get(&devices, mount->device) ||
		    !path_is_under(mount->path, folder) || cover_at(&mounts, mount->path) != mount)
			continue;
		map_set(&devices, mount->device, true);
		VEC_PUSH(covers, (struct mount_entry){.device = mount->device, .path = xstrdup(mount->path)});
	}
	if (covers.count)
		qsort(covers.items, covers.count, sizeof(*covers.items), compare_paths);
	return covers;
}

/* The daemon knows that no such name exists. */
bool cover_is_alive(const char *path)
{
	auto_free char *name = path_join(path, LEASE_NAME);

	return access(name, F_OK) >= 0 || (errno != ENOTCONN && errno != ECONNABORTED);
}

int cover_clear_dead(const char *path)
{
	while (is_covered(path)) {
		if (cover_is_alive(path))
			return -EBUSY;
		if (umount2(path, MNT_DETACH) < 0)
			return -errno;
	}
	return 0;
}

/*
 * What is unmounted in the copy must stay mounted in the original. Here and below, the system calls are raw because
 * glibc before 2.36 has no wrappers for them.
 */
static int copy_mount(int folder, const char *path, unsigned flags, uint64_t propagation)
{
	int fd = checked(syscall(SYS_open_tree, folder, path, OPEN_TREE_CLONE | AT_NO_AUTOMOUNT | flags));

	if (fd >= 0)
		syscall(SYS_mount_setattr, fd, "", AT_EMPTY_PATH | AT_RECURSIVE,
		        &(struct mount_attr){.propagation = propagation}, sizeof(struct mount_attr));
	return fd;
}

int cover_open_share(const char *path)
{
	int fd = copy_mount(AT_FDCWD, path, 0, MS_PRIVATE);

	/* In a user namespace, a mount cannot be parted from those beneath it. */
	return fd == -EINVAL ? copy_mount(AT_FDCWD, path, AT_RECURSIVE, MS_PRIVATE) : fd;
}

static int id_of(int folder, const char *path, dev_t *ret_id)
{
	struct statx status;

	if (statx(folder, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return -errno;
	*ret_id = makedev(status.stx_dev_major, status.stx_dev_minor);
	return 0;
}

int cover_mount(const char *path, int device, dev_t *ret_id)
{
	/* Not default_permissions: the daemon judges each call, since a mode does not tell what the share allows. */
	auto_free char *options =
	        xprintf("fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other", device, S_IFDIR, getuid(), getgid());
	unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOATIME;
	struct statvfs share;

	if (statvfs(path, &share) < 0)
		return -errno;
	flags |= (share.f_flag & ST_RDONLY ? MS_RDONLY : 0) | (share.f_flag & ST_NOEXEC ? MS_NOEXEC : 0);
	/* `df -l` takes a source with a colon for a remote one. */
	auto_free char *source = xprintf("soakfs:%s", path);

	return mount(source, path, FS_TYPE, flags, options) < 0 ? -errno : id_of(AT_FDCWD, path, ret_id);
}

int cover_copy(const char *path, dev_t id)
{
	auto_close int fd = copy_mount(AT_FDCWD, path, OPEN_TREE_CLOEXEC, MS_PRIVATE);
	dev_t found = 0;

	if (fd >= 0 && (id_of(fd, "", &found) < 0 || found != id))
		return -ESTALE;
	return take_fd(&fd);
}

void cover_detach(const char *path, dev_t id)
{
	dev_t found = 0;

	if (id_of(AT_FDCWD, path, &found) >= 0 && found == id)
		umount2(path, MNT_DETACH);
}

static void add_graft(graft_list *grafts, const char *path, int fd)
{
	if (fd < 0)
		log_line("cannot show %s inside the mount as it is: %s", path, strerror(-fd));
	else
		VEC_PUSH(*grafts, (struct graft){xstrdup(path), fd});
}

static int copy_tree(const char *path)
{
	return copy_mount(AT_FDCWD, path, AT_RECURSIVE | AT_SYMLINK_NOFOLLOW | OPEN_TREE_CLOEXEC, MS_SLAVE);
}

static bool is_grafted(const graft_list *grafts, const char *path)
{
	VEC_FOREACH (graft, *grafts)
		if (path_is_under(path, graft->path))
			return true;
	return false;
}

graft_list grafts_gather(const char *path, int share, const struct config *config)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *covered = mount_of(&mounts, path, false);
	graft_list grafts = {0};

	VEC_FOREACH (relative, config->bypassed) {
		auto_free char *full = path_join(path, *relative);
		/* A symlink on the way could lead anywhere. */
		auto_close int folder = share_open_folder(share, NULL, *relative);

		if (!is_grafted(&grafts, full))
			add_graft(&grafts, full, folder < 0 ? folder : copy_tree(full));
	}
	VEC_FOREACH (mount, mounts)
		if (covered && mount->parent == covered->id && path_is_under(mount->path, path) &&
		    !is_grafted(&grafts, mount->path) && !mount_is_crossing(&mounts, mount))
			add_graft(&grafts, mount->path, copy_tree(mount->path));
	return grafts;
}

void grafts_attach(const graft_list *grafts)
{
	VEC_FOREACH (graft, *grafts)
		if (syscall(SYS_move_mount, graft->fd, "", AT_FDCWD, graft->path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
			log_line("cannot show %s inside the mount as it is: %s", graft->path, strerror(errno));
}

void grafts_clear(graft_list *grafts)
{
	VEC_FOREACH (graft, *grafts) {
		close(graft->fd);
		free(graft->path);
	}
	free(grafts->items);
	*grafts = (graft_list){0};
}

static bool is_graft(const mount_list *mounts, const struct mount_entry *mount)
{
	const struct mount_entry *original = mount_of(mounts, mount->path, true);

	return original && original->device == mount->device;
}

int cover_unmount(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *cover = cover_at(&mounts, path);
	graft_list grafts = {0};

	VEC_FOREACH (mount, mounts) {
		int copy =
		        cover && mount->parent == cover->id && is_graft(&mounts, mount) ? copy_tree(mount->path) : -1;

		if (copy >= 0 && umount2(mount->path, MNT_DETACH | UMOUNT_NOFOLLOW) >= 0)
			add_graft(&grafts, mount->path, copy);
		else
			closep(&copy);
	}
	int r = checked(umount2(path, 0));

	if (r < 0)
		grafts_attach(&grafts);
	grafts_clear(&grafts);
	return r;
}
