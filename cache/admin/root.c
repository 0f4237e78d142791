#include "cache/admin/root.h"
#include "cache/db/folder.h"
#include "cache/db/index_files.h"
#include "cache/util/mounts.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUBFOLDERS "shares"
/* Symlinks, which are made whole and by one winner. */
#define OWNER_PATH "owner"
#define OWNER_SHARE "owner-share"
#define USAGE "usage"
#define IDLE "idle"

static char *subfolder_of(const struct config *config)
{
	return xprintf("%s/" SUBFOLDERS "/%s", config->cache_root, config->cache_name);
}

static bool is_root_itself(const struct config *config)
{
	return strcmp(config->cache_dir, config->cache_root) == 0;
}

void cache_root_find(struct config *config)
{
	auto_free char *subfolder = subfolder_of(config);

	if (is_root_itself(config) && access(subfolder, F_OK) >= 0) {
		free(config->cache_dir);
		config->cache_dir = xstrdup(subfolder);
	}
}

static bool link_says(int folder, const char *name, const char *text)
{
	char target[PATH_MAX];

	return readlinkat(folder, name, target, sizeof(target)) == (ssize_t)strlen(text) &&
	       memcmp(target, text, strlen(text)) == 0;
}

static void set_link(int folder, const char *name, const char *text)
{
	/* The index has the last word on whose a cache is, so a disk that refuses this does no harm. */
	if (!link_says(folder, name, text) && (unlinkat(folder, name, 0) >= 0 || errno == ENOENT))
		(void)!symlinkat(text, folder, name);
}

static char *describe_share(const char *path)
{
	auto_free char *source = mount_source(path);
	struct stat top = {0};

	stat(path, &top);
	return xprintf("%" PRIu64 " %.1024s", (uint64_t)top.st_ino, source ? source : "");
}

/* A share keeps its cache when it moves to another path. A cache with no owner is from before there were any. */
static bool may_have_root(int root, const struct config *config, const char *path, const char *share)
{
	if (link_says(root, OWNER_PATH, path) ||
	    (!index_files_exist(config->cache_root) && symlinkat(path, root, OWNER_PATH) >= 0))
		return true;
	bool has_owner = faccessat(root, OWNER_PATH, F_OK, AT_SYMLINK_NOFOLLOW) >= 0;

	return (!has_owner || link_says(root, OWNER_SHARE, share)) && flock(root, LOCK_EX | LOCK_NB) >= 0;
}

int cache_root_claim(struct config *config, const char *path, char **ret_message)
{
	cache_root_find(config);
	if (!is_root_itself(config))
		return 0;
	auto_close int root = cache_folder_make(config->cache_root, path, ret_message);
	auto_free char *share = describe_share(path);
	auto_free char *subfolder = subfolder_of(config);

	if (root < 0)
		return root;
	if (may_have_root(root, config, path, share)) {
		set_link(root, OWNER_SHARE, share);
		return 0;
	}
	auto_close int fd = cache_folder_make(subfolder, path, ret_message);

	cache_root_find(config);
	return MIN(fd, 0);
}

void cache_root_note_owner(const struct config *config, const char *path)
{
	auto_close int root = is_root_itself(config) ? open(config->cache_root, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (root >= 0)
		set_link(root, OWNER_PATH, path);
}

static void add_neighbour(const char *path, struct neighbours *neighbours, time_t *oldest)
{
	auto_close int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_close int usage = openat(folder, USAGE, O_RDONLY | O_CLOEXEC);
	struct flock lock = {.l_type = F_RDLCK};
	struct stat idle;
	uint64_t used;

	if (read(usage, &used, sizeof(used)) != sizeof(used) || fcntl(usage, F_OFD_GETLK, &lock) < 0)
		return;
	neighbours->used += used;
	if (lock.l_type != F_UNLCK) {
		neighbours->mounted++;
	} else if (fstatat(folder, IDLE, &idle, 0) < 0) {
		neighbours->stranded += used;
	} else if (!neighbours->oldest_idle || idle.st_mtime < *oldest) {
		*oldest = idle.st_mtime;
		free(neighbours->oldest_idle);
		neighbours->oldest_idle = xstrdup(path);
	}
}

struct neighbours cache_root_survey(const struct config *config)
{
	auto_free char *parent = path_join(config->cache_root, config->has_default_dir ? "" : SUBFOLDERS);
	struct neighbours neighbours = {0};
	DIR *listing = opendir(parent);
	time_t oldest = 0;

	if (!is_root_itself(config))
		add_neighbour(config->cache_root, &neighbours, &oldest);
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		auto_free char *path = path_join(parent, entry->d_name);

		if (*entry->d_name != '.' && strcmp(path, config->cache_dir) != 0)
			add_neighbour(path, &neighbours, &oldest);
	}
	if (listing)
		closedir(listing);
	return neighbours;
}

int cache_usage_open(int folder)
{
	int usage = openat(folder, USAGE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	unlinkat(folder, IDLE, 0);
	fcntl(usage, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
	return usage;
}

void cache_usage_tell(int usage, uint64_t used)
{
	uint64_t told;

	/* On a disk that fails, the others go by the last figure. */
	if (pread(usage, &told, sizeof(told), 0) != sizeof(told) || told != used)
		(void)!pwrite(usage, &used, sizeof(used), 0);
}

void cache_mark_idle(int folder)
{
	mknodat(folder, IDLE, S_IFREG | 0600, 0);
}

void cache_drop_idle(const char *path)
{
	auto_close int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (flock(folder, LOCK_EX | LOCK_NB) >= 0 && faccessat(folder, IDLE, F_OK, 0) >= 0 &&
	    unlinkat(folder, USAGE, 0) >= 0)
		cache_folder_empty(path, folder);
}
