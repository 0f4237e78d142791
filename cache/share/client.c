#include "cache/share/client.h"

#include <linux/mount.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cache/util/lock.h"
#include "cache/util/mounts.h"

/*
 * Whether the share was mounted from this network namespace, so that a new mount joins its session. From another, an
 * NFSv4 server could take the new mount for the old client after a reboot, and drop that one's locks.
 */
static bool has_session_here(dev_t device)
{
	auto_free char *wanted = xprintf(" %u:%u ", major(device), minor(device));
	auto_free char *line = NULL;
	FILE *volumes = fopen("/proc/thread-self/net/nfsfs/volumes", "re");
	bool is_listed = false;
	size_t room = 0;

	while (volumes && !is_listed && getline(&line, &room, volumes) > 0)
		is_listed = strstr(line, wanted);
	if (volumes)
		fclose(volumes);
	return is_listed;
}

static int set_option(int context, const char *key, const char *value)
{
	return checked(syscall(SYS_fsconfig, context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, key, value, 0));
}

static int mount_again(const struct mount_entry *mount)
{
	auto_close int context = checked(syscall(SYS_fsopen, mount->type, FSOPEN_CLOEXEC));
	auto_free char *options = xprintf("%s,nosharecache,nofsc", mount->options);
	int r = context < 0 ? context : set_option(context, "source", mount->source);

	for (char *rest = options, *value; r >= 0 && (value = strsep(&rest, ","));) {
		const char *key = strsep(&value, "=");

		r = set_option(context, key, value);
	}
	if (r >= 0)
		r = checked(syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	return r < 0 ? r
	             : checked(syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV));
}

int share_client_open(int share, const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);

	assert_may_block();
	if (!mount || !has_session_here(mount->device))
		return -EOPNOTSUPP;
	const char *within = path + strlen(mount->path);
	auto_close int top = mount_again(mount);
	auto_close int root = top < 0 ? top : share_open_folder(top, NULL, within + (*within == '/'));

	if (root >= 0 && !share_same_handle(root, share))
		return -EOPNOTSUPP;
	return take_fd(&root);
}
