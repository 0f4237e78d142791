#include <dirent.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/config/builtin.h"
#include "cache/share/share.h"
#include "fs/cover.h"
#include "tools/client.h"

static const char *const meanings[] = {
        [MODE_AUTO] = "changes go through, except in trees and caches",
        [MODE_BACK] = "changes are always absorbed",
        [MODE_PACKAGE] = "changes are absorbed under the tree's lease, and content is kept",
        [MODE_CACHE] = "changes are absorbed, and dropped if they lose a conflict",
        [MODE_THROUGH] = "changes are never absorbed",
        [MODE_LOCAL] = "changes stay on this node",
        [MODE_BYPASS] = "the share serves it directly",
};

/* The path need not exist: people ask about what they are going to make. */
static char *resolve(const char *typed)
{
	char *real = realpath(*typed ? typed : ".", NULL);

	if (real || errno != ENOENT || !*typed || strcmp(typed, ".") == 0)
		return real;
	auto_free char *above = xstrdup(typed);
	char *slash = strrchr(above, '/');
	auto_free char *name = xstrdup(slash ? slash + 1 : above);

	*(!slash ? above : slash == above ? slash + 1 : slash) = '\0';
	auto_free char *folder = resolve(above);

	if (!folder)
		return NULL;
	return strcmp(folder, "/") ? path_join(folder, name) : xprintf("/%s", name);
}

/* Where soakfs is mounted above the path, or else where it would be: at the top of the path's filesystem. */
static char *mount_above(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *found = mount_of(&mounts, path, false);

	VEC_FOREACH (mount, mounts)
		if (strcmp(mount->type, FS_TYPE) == 0 && path_is_under(path, mount->path))
			found = mount;
	return xstrdup(found ? found->path : "/");
}

struct marking {
	int folder;
	uid_t owner;
	unsigned markers;
};

static int add_marker(void *context, const struct dirent64 *entry)
{
	struct marking *marking = context;
	struct stat status;

	if ((builtin_marker(entry->d_name, true) || builtin_marker(entry->d_name, false)) &&
	    fstatat(marking->folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) >= 0)
		marking->markers |= builtin_marker(entry->d_name, S_ISDIR(status.st_mode)) &
		                    (status.st_uid == marking->owner ? ~0 : ~CACHE_MARKERS);
	return 0;
}

/* What is not there yet counts as a folder. */
static struct policy step(const struct config *config, struct policy above, const char *mount, const char *relative)
{
	auto_free char *full = path_join(mount, relative);
	auto_close int fd = checked(open(full, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	struct subject subject = {.path = relative, .is_folder = fd != -ENOTDIR, .id = above.id + 1};
	struct stat status;

	if (fd >= 0 && fstat(fd, &status) >= 0) {
		struct marking marking = {.folder = fd, .owner = status.st_uid};

		share_list(fd, NULL, add_marker, &marking);
		subject.markers = marking.markers;
	}
	return rules_step(config->rules, above, &subject);
}

static void print_rule(const struct config *config, uint32_t rank)
{
	const struct path_section *section = config_section(config, rank);

	if (section)
		config_write_header(section->pattern, stdout);
	else
		fputs("a built-in rule", stdout);
}

static void print_policy(const struct config *config, struct policy policy, const char *path, const char *matched)
{

	fputs("path:       ", stdout);
	write_printable(stdout, path);
	printf("\nmode:       %s (%s%s)\nset by:     ", mode_name(policy.mode),
	       policy.installers_only ? "an installer's " : "", meanings[policy.mode]);
	if (!config->absorb && policy.mode == MODE_THROUGH && policy.rule_mode != MODE_THROUGH)
		fputs("absorb = no", stdout);
	else
		print_rule(config, policy.mode_rank);
	fputs(", at ", stdout);
	write_printable(stdout, matched);
	printf("\ncache_data: %s, set by ", policy.cache_data ? "yes" : "no");
	print_rule(config, policy.cache_data_rank);
	putchar('\n');
}

static void explain(const struct config *config, const char *mount, const char *path)
{
	struct policy policy = rules_root(config->rules);
	const char *relative = path + strlen(mount) + (path[strlen(mount)] == '/');
	size_t matched = strlen(mount);

	for (const char *end = relative; *end; end += *end == '/') {
		end += strcspn(end, "/");
		auto_free char *part = xprintf("%.*s", (int)(end - relative), relative);
		struct policy next = step(config, policy, mount, part);

		matched = next.mode_rank == policy.mode_rank ? matched : (size_t)(end - path);
		policy = next;
	}
	auto_free char *where = xprintf("%.*s", (int)matched, path);

	print_policy(config, policy, path, where);
}

/* Returns a file that holds the settings of the daemon, which may differ from those in any file on disk. */
static int fetch_settings(const char *mount)
{
	struct control control = {.command = CONTROL_CONFIG, .uid = ALL_USERS};
	auto_free char *text = NULL;

	if (client_run(mount, &control, &text) < 0)
		return -EIO;
	auto_close int fd = memfd_create("settings", MFD_CLOEXEC);

	if (fd >= 0 && dprintf(fd, "%s", text) >= 0)
		return take_fd(&fd);
	log_line("cannot keep the settings of %s: %s", mount, strerror(errno));
	return -EIO;
}

static enum exit_code load(const struct arguments *arguments, const char *mount, struct config **ret_config)
{
	bool is_live = mount && !arguments->config_file && is_covered(mount);
	auto_close int fd = is_live ? fetch_settings(mount) : -1;
	auto_free char *file = xprintf("/proc/self/fd/%d", fd);
	auto_free char *message = NULL;

	if (is_live && fd < 0)
		return EXIT_FAILED;
	if (config_load(mount && !is_live ? mount : NO_MOUNT, is_live ? file : arguments->config_file,
	                arguments->options.items, ret_config, &message) >= 0)
		return EXIT_DONE;
	log_line("%s", message);
	return EXIT_MISUSED;
}

static enum exit_code show(const struct arguments *arguments, const char *mount, const char *subject)
{
	struct config *config = NULL;
	enum exit_code code = load(arguments, mount, &config);

	if (code != EXIT_DONE)
		return code;
	if (!mount && config->has_default_dir) {
		free(config->cache_dir);
		config->cache_dir = NULL;
	}
	if (subject)
		explain(config, mount, subject);
	else
		config_write(config, stdout);
	config_free(config);
	return EXIT_DONE;
}

static bool take_path(const char *typed, char **ret_path)
{
	*ret_path = typed ? resolve(typed) : NULL;
	if (typed && !*ret_path)
		log_line("cannot use %s: %s", typed, strerror(errno));
	return !typed || *ret_path;
}

enum exit_code run_config(const struct arguments *arguments)
{
	auto_free char *mount = NULL;
	auto_free char *subject = NULL;

	if (!take_path(arguments->path, &mount) || !take_path(arguments->explain, &subject))
		return EXIT_FAILED;
	if (subject && !mount) {
		mount = mount_above(subject);
	} else if (mount && is_on_soakfs(mount)) {
		auto_free char *inside = mount;

		mount = mount_above(inside);
	}
	if (subject && !path_is_under(subject, strcmp(mount, "/") ? mount : "")) {
		log_line("%s is not under %s, so no rule governs it", subject, mount);
		return EXIT_MISUSED;
	}
	return show(arguments, mount, subject);
}
