#include "cache/inode/holders.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "cache/util/mounts.h"

struct held_path {
	char *path;
	enum hold hold;
};

typedef VEC(struct held_path) path_list;

static void add_hold(struct map *holds, uint64_t ino, enum hold hold)
{
	if (ino)
		map_set(holds, ino, map_get(holds, ino) | hold);
}

/* Neither call makes a request. A FUSE file handle starts with the node id, the high word first. */
static uint64_t working_folder(int process, dev_t device)
{
	union {
		struct file_handle handle;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} found = {.handle.handle_bytes = MAX_HANDLE_SZ};
	struct statx status;
	uint32_t words[2];
	int mount;

	if (statx(process, "cwd", AT_STATX_DONT_SYNC, 0, &status) < 0 ||
	    makedev(status.stx_dev_major, status.stx_dev_minor) != device ||
	    name_to_handle_at(process, "cwd", &found.handle, &mount, AT_SYMLINK_FOLLOW) < 0)
		return 0;
	memcpy(words, found.room + sizeof(found.handle), sizeof(words));
	return (uint64_t)words[0] << 32 | words[1];
}

static void add_mounts(const char *process, dev_t device, enum hold use, enum hold hold, path_list *paths)
{
	auto_mounts mount_list mounts = mounts_read_of(process);

	VEC_FOREACH (ours, mounts) {
		if (ours->device != device)
			continue;
		size_t length = strcmp(ours->path, "/") == 0 ? 0 : strlen(ours->path);

		VEC_PUSH(*paths, (struct held_path){xstrdup(ours->root), use});
		VEC_FOREACH (mount, mounts)
			if (mount->parent == ours->id && strlen(mount->path) > length)
				VEC_PUSH(*paths,
				         (struct held_path){xprintf("%s%s", ours->root, mount->path + length), hold});
	}
}

static void scan_processes(dev_t device, uid_t caller, struct map *holds, path_list *paths)
{
	auto_map struct map namespaces = {0};
	DIR *processes = opendir("/proc");

	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		auto_close int process =
		        isdigit(*entry->d_name) ? openat(dirfd(processes), entry->d_name, O_PATH | O_CLOEXEC) : -1;
		struct stat space, owner;

		if (process < 0 || fstatat(process, "ns/mnt", &space, 0) < 0 || fstat(process, &owner) < 0)
			continue;
		enum hold use = HOLD_USED | (owner.st_uid == caller ? HOLD_BY_CALLER : 0);
		uint64_t scanned = map_get(&namespaces, space.st_ino);

		add_hold(holds, working_folder(process, device), use);
		if (use & ~scanned)
			add_mounts(entry->d_name, device, use, HOLD_ABOVE_MOUNT, paths);
		map_set(&namespaces, space.st_ino, scanned | use);
	}
	if (processes)
		closedir(processes);
}

static void add_path(struct cache *cache, struct map *holds, const struct held_path *held)
{
	uint64_t ino = ROOT_INO;

	for (char *rest = held->path, *name; ino && (name = strsep(&rest, "/"));) {
		if (*name && !(held->hold & HOLD_USED))
			add_hold(holds, ino, HOLD_ABOVE_MOUNT);
		ino = *name ? name_get(cache, ino, name).local_ino : ino;
	}
	add_hold(holds, ino, held->hold);
}

void holders_find(struct op *op, struct map *ret_holds)
{
	auto_free char *caller = xprintf("%d", op->caller.pid);
	path_list paths = {0};

	op_go_to_share(op);
	add_mounts(caller, op->cache->hooks.device, HOLD_USED, HOLD_MOUNT_POINT, &paths);
	scan_processes(op->cache->hooks.device, op->caller.cred ? op->caller.cred->uid : (uid_t)-1, ret_holds, &paths);
	op_return(op);
	VEC_FOREACH (held, paths) {
		add_path(op->cache, ret_holds, held);
		free(held->path);
	}
	free(paths.items);
}
