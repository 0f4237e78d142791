/* Reads a tree through the mount, as the caller and many files at once, having asked the daemon to keep it. */
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "cache/util/parallel.h"
#include "cache/util/units.h"
#include "tools/client.h"
#include "tools/trees.h"

struct warming {
	struct packing packing;
	struct pack *tree;
	uint64_t total;
	_Atomic uint64_t done;
	_Atomic int error; /* one file that cannot be read does not stop the rest */
};

static int read_file(struct warming *warming, int folder, const char *name)
{
	auto_free char *buffer = xrealloc(NULL, MIB);
	/* O_NOATIME tells the daemon that this is no start to learn from. Only the owner's would be. */
	auto_close int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOATIME | O_CLOEXEC);

	if (fd < 0)
		fd = checked(openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	int64_t r = fd;

	/* What the kernel has in memory may be missing from the cache. */
	if (fd >= 0)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	while (r >= 0 && (r = checked(read(fd, buffer, MIB))) > 0)
		packing_progress(&warming->packing, atomic_fetch_add(&warming->done, r) + r, warming->total);
	return r;
}

/* A symlink to a file is followed, as those of a Hugging Face snapshot must be. */
static int warm_entry(void *context, size_t index)
{
	struct warming *warming = context;
	const struct pack_entry *entry = &warming->tree->entries.items[index];
	auto_free char *path = pack_path(warming->tree, index);
	struct stat status, top;

	if (entry->first_link != NONE || !(S_ISREG(entry->mode) || S_ISLNK(entry->mode)))
		return 0;
	if (S_ISLNK(entry->mode) && (fstatat(warming->packing.root, path, &status, 0) < 0 || !S_ISREG(status.st_mode) ||
	                             fstat(warming->packing.root, &top) < 0 || status.st_dev != top.st_dev))
		return 0;
	int r = read_file(warming, warming->packing.root, path);

	if (r < 0 && r != -ENOENT)
		warming->error = packing_blame(&warming->packing, warming->tree, index, r);
	return 0;
}

static int warm_tree(struct warming *warming, const char *path)
{
	auto_close int root = warming->packing.root = checked(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	auto_pack struct pack *tree = warming->tree = pack_new();
	int r = root < 0 ? root : pack_walk(&warming->packing, NULL, tree);

	VEC_FOREACH (entry, tree->entries)
		warming->total += S_ISREG(entry->mode) && entry->first_link == NONE ? entry->version.size : 0;
	if (r >= 0)
		parallel_for(warming->packing.threads, tree->entries.count, warm_entry, warming);
	return r < 0 ? r : warming->error;
}

/* Gives the daemon a command about the file or folder. Returns its result, or says why it could not. */
static int tell_daemon(const char *path, bool is_folder, enum control_command command)
{
	struct control control = {.command = command, .uid = ALL_USERS};
	auto_free char *file = is_folder ? NULL : realpath(path, NULL);
	auto_free char *text = NULL;

	snprintf(control.text, sizeof(control.text), "%s", file ? strrchr(file, '/') + 1 : "");
	int r = client_run(path, &control, &text);

	if (r >= 0 && control.result == -EDQUOT)
		log_line("cannot freeze %s: you have too many frozen paths; thaw some, or freeze a folder above them",
		         path);
	else if (r >= 0 && control.result < 0)
		log_line("cannot use %s: %s", path, strerror(-control.result));
	return r < 0 ? r : control.result;
}

static enum exit_code thaw(const char *path, bool is_folder)
{
	int count = tell_daemon(path, is_folder, CONTROL_THAW);

	if (count >= 0)
		printf(count ? "%s is no longer frozen\n" : "%s was not frozen\n", path);
	return count < 0 ? EXIT_FAILED : EXIT_DONE;
}

enum exit_code run_warm(const struct arguments *arguments)
{
	const char *path = arguments->path;
	struct stat status = {0};
	char size[32];

	if (arguments->frozen && arguments->thaw) {
		log_line("give --frozen or --thaw, not both");
		return EXIT_MISUSED;
	}
	stat(path, &status);
	bool is_folder = S_ISDIR(status.st_mode);

	if (arguments->thaw)
		return thaw(path, is_folder);
	if (tell_daemon(path, is_folder, CONTROL_KEEP) < 0 ||
	    (arguments->frozen && tell_daemon(path, is_folder, CONTROL_FREEZE) < 0))
		return EXIT_FAILED;
	struct warming warming = {.packing = packing_begin("warming"), .total = is_folder ? 0 : status.st_size};
	int r = is_folder ? warm_tree(&warming, path) : read_file(&warming, AT_FDCWD, path);
	enum exit_code code = packing_end(&warming.packing, path, r);

	if (code == EXIT_DONE)
		printf("read %s of %s\n", format_size(warming.done, size), path);
	return code;
}
