#include "tools/command.h"

#include <dirent.h>
#include <string.h>

#include "cache/admin/root.h"
#include "cache/share/share.h"
#include "fs/cover.h"
#include "tools/automount.h"

enum exit_code load_settings(const struct arguments *arguments, char **ret_path, struct config **ret_config)
{
	auto_free char *message = NULL;
	int r = cover_resolve(arguments->path, ret_path);

	if (r < 0) {
		log_line("cannot use %s: %s; give the folder at which the share is mounted", arguments->path,
		         strerror(-r));
		return EXIT_FAILED;
	}
	if (config_load(*ret_path, arguments->config_file, arguments->options.items, ret_config, &message) < 0) {
		log_line("%s", message);
		return EXIT_MISUSED;
	}
	cache_root_find(*ret_config);
	return EXIT_DONE;
}

enum exit_code for_each_mount(const struct arguments *arguments, const char *folder,
                              enum exit_code (*run)(const struct arguments *arguments))
{
	auto_mounts mount_list covers = covers_list(folder);
	enum exit_code worst = EXIT_DONE;

	for (size_t i = covers.count; i--;) {
		struct arguments one = *arguments;

		one.path = covers.items[i].path;
		worst = MAX(worst, run(&one));
	}
	return worst;
}

enum exit_code for_mounts_at(const struct arguments *arguments,
                             enum exit_code (*run)(const struct arguments *arguments))
{
	auto_free char *root = arguments->path ? automount_root(arguments->path) : xstrdup("");

	return root ? for_each_mount(arguments, root, run) : run(arguments);
}

static int refuse_entry(void *unused, const struct dirent64 *entry)
{
	return -ENOTEMPTY;
}

int open_empty_folder(const char *path)
{
	int r = checked(mkdir(path, 0700));
	auto_close int fd = r < 0 && r != -EEXIST ? r : checked(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	r = fd < 0 ? fd : share_list(fd, NULL, refuse_entry, NULL);
	if (r < 0)
		log_line("cannot write a tree to %s: %s; give a new folder on a local disk", path, strerror(-r));
	return r < 0 ? r : take_fd(&fd);
}
