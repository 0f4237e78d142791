#include "cache/util/mounts.h"

#include <libmount.h>
#include <string.h>

static char *copy_of(const char *field)
{
	return xstrdup(field ? field : "");
}

mount_list mounts_read(void)
{
	return mounts_read_of("self");
}

mount_list mounts_read_of(const char *process)
{
	auto_free char *path = xprintf("/proc/%s/mountinfo", process);
	struct libmnt_table *table = mnt_new_table_from_file(path);
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	mount_list mounts = {0};

	for (struct libmnt_fs *fs; table && mnt_table_next_fs(table, iterator, &fs) == 0;)
		VEC_PUSH(mounts, (struct mount_entry){.id = mnt_fs_get_id(fs),
		                                      .parent = mnt_fs_get_parent_id(fs),
		                                      .device = mnt_fs_get_devno(fs),
		                                      .root = copy_of(mnt_fs_get_root(fs)),
		                                      .path = copy_of(mnt_fs_get_target(fs)),
		                                      .type = copy_of(mnt_fs_get_fstype(fs)),
		                                      .source = copy_of(mnt_fs_get_source(fs)),
		                                      .options = copy_of(mnt_fs_get_fs_options(fs))});
	mnt_free_iter(iterator);
	mnt_unref_table(table);
	return mounts;
}

void mounts_clear(mount_list *mounts)
{
	VEC_FOREACH (mount, *mounts) {
		free(mount->path);
		free(mount->type);
		free(mount->source);
		free(mount->root);
		free(mount->options);
	}
	free(mounts->items);
}

const struct mount_entry *mount_of(const mount_list *mounts, const char *path, bool beneath)
{
	const struct mount_entry *found = NULL;

	/* Down from the root. Of a mount's children on the way, the one nearest to its top hides the others. */
	for (;;) {
		const struct mount_entry *next = NULL;

		VEC_FOREACH (mount, *mounts) {
			if (!path_is_under(path, strcmp(mount->path, "/") ? mount->path : "") || mount == found)
				continue;
			bool is_child = found ? mount->parent == found->id
			                      : mount->parent == mount->id || !mount_parent(mounts, mount);

			if (is_child && !(beneath && strcmp(mount->type, FS_TYPE) == 0) &&
			    (!next || strlen(mount->path) <= strlen(next->path)))
				next = mount;
		}
		if (!next)
			return found;
		found = next;
	}
}

char *mount_source(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);

	return mount ? xstrdup(mount->source) : NULL;
}

bool is_on_soakfs(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, false);

	return mount && strcmp(mount->type, FS_TYPE) == 0;
}

bool mount_uses_kerberos(const struct mount_entry *mount)
{
	return strstr(mount->options, "sec=krb5") || strstr(mount->options, "flavor=krb5");
}

bool mount_is_fuse(const struct mount_entry *mount)
{
	return strncmp(mount->type, "fuse", strlen("fuse")) == 0 || strcmp(mount->type, "virtiofs") == 0;
}

bool mount_is_local(const struct mount_entry *mount)
{
	static const char *const types[] = {"btrfs", "ext2",   "ext3",  "ext4", "f2fs", "overlay",
	                                    "ramfs", "rootfs", "tmpfs", "xfs",  "zfs"};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (strcmp(mount->type, types[i]) == 0)
			return true;
	return false;
}

bool mount_is_autofs(const struct mount_entry *mount)
{
	return mount && strcmp(mount->type, "autofs") == 0;
}

const struct mount_entry *mount_parent(const mount_list *mounts, const struct mount_entry *child)
{
	VEC_FOREACH (mount, *mounts)
		if (child && mount->id == child->parent)
			return mount;
	return NULL;
}

static bool has_options_of(const struct mount_entry *mount, const struct mount_entry *other)
{
	auto_free char *all = xprintf(",%s,", mount->options);
	auto_free char *wanted = xstrdup(other->options);

	for (char *rest = wanted, *option; (option = strsep(&rest, ","));) {
		auto_free char *whole = xprintf(",%s,", option);

		if (!strstr(all, whole))
			return false;
	}
	return true;
}

bool mount_is_crossing(const mount_list *mounts, const struct mount_entry *mount)
{
	const struct mount_entry *parent = mount_parent(mounts, mount);

	if (!parent || strncmp(mount->type, "nfs", strlen("nfs")) != 0 || !*parent->source ||
	    !path_is_under(mount->path, parent->path))
		return false;
	int length = strlen(parent->source) - (strchr(parent->source, '\0')[-1] == '/');
	auto_free char *source = xprintf("%.*s%s", length, parent->source, mount->path + strlen(parent->path));

	return strcmp(mount->source, source) == 0 && has_options_of(parent, mount);
}
