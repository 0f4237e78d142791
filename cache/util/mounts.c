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

static bool is_listed(const mount_list *mounts, unsigned id)
{
	VEC_FOREACH (mount, *mounts)
		if (mount->id == id)
			return true;
	return false;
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
			                      : mount->parent == mount->id || !is_listed(mounts, mount->parent);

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
