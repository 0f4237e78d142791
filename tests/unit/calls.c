#include "tests/unit/calls.h"

#include <string.h>
#include <unistd.h>

#include "cache/vfs/file/file.h"
#include "cache/vfs/tree/tree.h"
#include "tests/unit/suite.h"

const struct caller *test_caller(void)
{
	static struct caller caller;

	caller.cred = cache_cred(idle_cache, getuid(), getgid(), NULL, 0);
	return &caller;
}

static const char *name_in(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static uint64_t folder_of(const char *path)
{
	auto_free char *above = xprintf("%.*s", (int)(name_in(path) - path - 1), path);

	return name_in(path) == path ? ROOT_INO : ino_at(above);
}

uint64_t ino_at(const char *path)
{
	struct entry_reply found;

	ck_assert_int_eq(tree_lookup(idle_cache, test_caller(), folder_of(path), name_in(path), &found), 0);
	return found.ino;
}

static int make(const char *path, mode_t mode)
{
	struct create_args args = {.folder = folder_of(path),
	                           .name = name_in(path),
	                           .mode = mode,
	                           .opens = S_ISREG(mode),
	                           .open_flags = O_WRONLY};
	struct opened opened;
	struct entry_reply found;
	int r = tree_make(idle_cache, test_caller(), &args, &found, &opened);

	if (r >= 0 && args.opens)
		file_release((struct file){idle_cache, found.ino, opened.handle});
	return r;
}

static int run_step(const char *verb, const char *path, const char *target)
{
	const struct caller *caller = test_caller();
	struct entry_reply found;

	if (strcmp(verb, "share:mkdir") == 0)
		return mkdirat(idle_share, path, 0755);
	if (strcmp(verb, "share:touch") == 0)
		return mknodat(idle_share, path, S_IFREG | 0644, 0);
	if (strcmp(verb, "mkdir") == 0 || strcmp(verb, "touch") == 0)
		return make(path, *verb == 'm' ? S_IFDIR | 0755 : S_IFREG | 0644);
	uint64_t ino = ino_at(path);

	if (!target)
		return tree_remove(idle_cache, caller, folder_of(path), name_in(path), strcmp(verb, "rmdir") == 0);
	ino_at(target);
	if (strcmp(verb, "ln") == 0)
		return tree_link(idle_cache, caller, ino, folder_of(target), name_in(target), &found);
	return tree_rename(idle_cache, caller, folder_of(path), name_in(path), folder_of(target), name_in(target), 0);
}

void run_steps(const char *script)
{
	auto_free char *copy = xstrdup(script);

	for (char *rest = copy, *step; (step = strsep(&rest, ";"));) {
		const char *verb = strtok(step, " "), *path = strtok(NULL, " "), *target = strtok(NULL, " ");

		ck_assert_msg(path && run_step(verb, path, target) >= 0, "%s: %s", script, verb);
	}
}
