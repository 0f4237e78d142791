#include "tools/command.h"

#include <dirent.h>
#include <string.h>

#include "cache/share/share.h"
#include "fs/cover.h"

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
	return EXIT_DONE;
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
