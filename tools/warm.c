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

enum exit_code run_warm(const struct arguments *arguments)
{
	struct warming warming = {.packing = packing_begin("warming")};
	auto_free char *text = NULL;
	struct stat status = {0};
	char size[32];

	stat(arguments->path, &status);
	struct control control = {.command = CONTROL_KEEP, .uid = ALL_USERS};
	auto_free char *file = S_ISDIR(status.st_mode) ? NULL : realpath(arguments->path, NULL);

	snprintf(control.text, sizeof(control.text), "%s", file ? strrchr(file, '/') + 1 : "");

	if (client_run(arguments->path, &control, &text) < 0)
		return EXIT_FAILED;
	warming.total = S_ISDIR(status.st_mode) ? 0 : status.st_size;
	int r = S_ISDIR(status.st_mode) ? warm_tree(&warming, arguments->path)
	                                : read_file(&warming, AT_FDCWD, arguments->path);
	enum exit_code code = packing_end(&warming.packing, arguments->path, r);

	if (code == EXIT_DONE)
		printf("read %s of %s\n", format_size(warming.done, size), arguments->path);
	return code;
}
