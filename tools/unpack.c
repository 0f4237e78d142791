#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/cover.h"
#include "tools/trees.h"

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
	return position->level ? remove(path) : 0;
}

/* Half a tree would pass for a whole one at the next boot. */
static int restore(struct packing *packing, struct pack *pack, const char *destination, int to)
{
	int r = pack_restore(packing, pack, to);

	if (r < 0)
		nftw(destination, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	return r;
}

static enum exit_code unpack_file(const struct arguments *arguments, int to)
{
	struct packing packing = packing_begin("unpacking");
	auto_pack struct pack *pack = NULL;
	int fd = checked(open(arguments->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	int r = fd < 0 ? fd : pack_load(fd, NULL, &pack);

	if (r >= 0 && pack)
		r = pack->is_archive ? restore(&packing, pack, arguments->second, to) : -EBADMSG;
	return packing_end(&packing, r != -EBADMSG && packing.culprit ? arguments->second : arguments->path, r);
}

/* The plain files are the truth, and the tree's pack saves reading those that it confirms. */
static enum exit_code unpack_tree(const struct arguments *arguments, const char *path, int to)
{
	struct packing packing = packing_begin("unpacking");
	auto_close int root = packing.root = checked(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	auto_pack struct pack *pack = pack_new();
	auto_pack struct pack *previous = NULL;
	struct site site;
	enum exit_code code = site_find(arguments, path, &site);

	if (code == EXIT_DONE && pack_dir_load(&site.pack_dir, site.tree, PACK_ALL, NULL, &previous) >= 0)
		SHARE(ADVISE, NULL, .fd = previous->fd, .flags = POSIX_FADV_SEQUENTIAL);
	site_clear(&site);
	if (code != EXIT_DONE)
		return code;
	packing.previous = previous;
	packing.is_strict = pack->is_archive = true;
	int r = root < 0 ? root : pack_walk(&packing, NULL, pack);

	pack_plan_files(pack, UINT64_MAX, -1);
	return packing_end(&packing, path, r < 0 ? r : restore(&packing, pack, arguments->second, to));
}

enum exit_code run_unpack(const struct arguments *arguments)
{
	umask(0);
	auto_free char *path = NULL;
	int r = cover_resolve(arguments->path, &path);

	if (r < 0 && r != -ENOTDIR) {
		log_line("cannot unpack %s: %s", arguments->path, strerror(-r));
		return EXIT_FAILED;
	}
	bool existed = access(arguments->second, F_OK) == 0;
	auto_close int to = open_empty_folder(arguments->second);
	enum exit_code code = to < 0 ? EXIT_FAILED
	                      : path ? unpack_tree(arguments, path, to)
	                             : unpack_file(arguments, to);

	if (code != EXIT_DONE && !existed)
		rmdir(arguments->second);
	return code;
}
