/* What mount(8) and umount(8) run for the type soakfs. The command lines and exit codes are theirs. */
#include "tools/fstab.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "fs/cover.h"
#include "tools/command.h"
#include "tools/mount.h"

#define EXIT_USAGE 1
#define EXIT_NOT_DONE 32

struct request {
	struct arguments arguments;
	bool is_fake, is_remount, may_fail, is_sloppy;
	bool is_users;              /* mount(8) has then added noexec by itself */
	unsigned long wanted_flags; /* ST_RDONLY and ST_NOEXEC */
};

/* Options for mount(8) or systemd, and those that say what soakfs does anyway. */
static const char *const ignored[] = {
        "",          "defaults",  "_netdev",   "auto",       "noauto",      "nouser",
        "comment=*", "[xX]-*",    "rw",        "async",      "exec",        "suid",
        "nosuid",    "dev",       "nodev",     "*atime",     "allow_other", "default_permissions",
        "fsname=*",  "subtype=*", "user_id=*", "group_id=*", "user=*",      "seclabel"};

static bool is_ignored(const char *option)
{
	for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
		if (fnmatch(ignored[i], option, 0) == 0)
			return true;
	return false;
}

static bool take_option(char *option, struct request *request)
{
	if (is_ignored(option))
		return true;
	if (strncmp(option, "config=", strlen("config=")) == 0) {
		request->arguments.config_file = option + strlen("config=");
	} else if (strchr(option, '=')) {
		VEC_PUSH(request->arguments.options, option);
	} else if (strcmp(option, "nofail") == 0) {
		request->may_fail = true;
	} else if (strcmp(option, "remount") == 0) {
		request->is_remount = true;
	} else if (strcmp(option, "foreground") == 0) {
		request->arguments.foreground = true;
	} else if (strcmp(option, "user") == 0 || strcmp(option, "users") == 0) {
		request->is_users = true;
	} else if (strcmp(option, "ro") == 0 || strcmp(option, "noexec") == 0) {
		request->wanted_flags |= *option == 'r' ? ST_RDONLY : ST_NOEXEC;
	} else {
		log_line("unknown mount option \"%s\"; %s", option,
		         request->is_sloppy ? "it is left out" : "give config=FILE or KEY=VALUE");
		return request->is_sloppy;
	}
	return true;
}

static bool share_has_flags(const struct request *request)
{
	unsigned long wanted = request->wanted_flags & ~(request->is_users ? ST_NOEXEC : 0);
	struct statvfs share;

	if (!wanted || (statvfs(request->arguments.path, &share) >= 0 && !(wanted & ~share.f_flag)))
		return true;
	log_line("ro and noexec go on the share's own line, and soakfs follows them; %s lacks them",
	         request->arguments.path);
	return false;
}

/* mount.fuse passes no source where the line's is just "soakfs#". */
static bool read_request(int count, char **words, struct request *request)
{
	VEC(char *) options = {0};
	bool is_valid = true;

	opterr = 0;
	for (int letter; (letter = getopt(count, words, "fnsvo:t:")) >= 0;) {
		is_valid &= letter != '?';
		request->is_fake |= letter == 'f';
		request->is_sloppy |= letter == 's';
		for (char *option; letter == 'o' && (option = strsep(&optarg, ","));)
			VEC_PUSH(options, option);
	}
	is_valid &= count - optind == 1 || count - optind == 2;
	if (!is_valid)
		log_line("Usage: mount.soakfs soakfs PATH [-fs] [-o config=FILE,KEY=VALUE,nofail]");
	VEC_FOREACH (option, options)
		is_valid = is_valid && take_option(*option, request);
	free(options.items);
	request->arguments.path = words[count - 1];
	VEC_PUSH(request->arguments.options, NULL);
	return is_valid && share_has_flags(request);
}

bool is_from_mount_fuse(int count, char **words)
{
	return (count == 4 || count == 5) && strcmp(words[count - 2], "-o") == 0 && *words[count - 3] == '/';
}

static enum exit_code check_settings(const struct arguments *arguments)
{
	auto_free char *path = NULL;
	struct config *config = NULL;
	enum exit_code code = load_settings(arguments, &path, &config);

	config_free(config);
	return code;
}

static int carry_out(const struct request *request)
{
	const struct arguments *arguments = &request->arguments;

	if (!request->is_fake && !request->is_remount && is_served(arguments->path))
		return EXIT_DONE;
	enum exit_code code = request->is_fake      ? check_settings(arguments)
	                      : request->is_remount ? for_mounts_at(arguments, run_reload)
	                                            : run_mount(arguments);

	/* In the foreground a service manager is watching, which knows soakfs's own codes. */
	if (code == EXIT_DONE || arguments->foreground)
		return code;
	if (!request->may_fail || request->is_fake || request->is_remount)
		return EXIT_NOT_DONE;
	log_line("%s is left as it was, and nofail lets that pass", arguments->path);
	return EXIT_DONE;
}

int fstab_mount(int count, char **words)
{
	struct request request = {.arguments = {.timeout = NO_TIMEOUT, .uid = ALL_USERS}};
	int code = read_request(count, words, &request) ? carry_out(&request) : EXIT_USAGE;

	free(request.arguments.options.items);
	return code;
}

static int detach(const char *path, int flags)
{
	if (umount2(path, flags) >= 0)
		return EXIT_DONE;
	log_line("cannot unmount %s: %s", path, strerror(errno));
	return EXIT_NOT_DONE;
}

int fstab_unmount(int count, char **words)
{
	struct arguments arguments = {.timeout = NO_TIMEOUT, .uid = ALL_USERS};
	auto_free char *path = NULL;
	bool is_valid = true;
	int flags = 0;

	opterr = 0;
	for (int letter; (letter = getopt(count, words, "cflnrvt:")) >= 0;) {
		is_valid &= letter != '?';
		flags |= letter == 'l' ? MNT_DETACH : letter == 'f' ? MNT_FORCE : 0;
	}
	if (!is_valid || count - optind != 1) {
		log_line("Usage: umount.fuse.soakfs PATH [-f] [-l]");
		return EXIT_USAGE;
	}
	arguments.path = words[optind];
	if (cover_resolve(arguments.path, &path) >= 0 && is_covered(path)) {
		/* A bind mount, as container runtimes make, goes without a word to the daemon. */
		if (flags || cover_has_twin(path))
			return detach(path, flags);
		if (cover_clear_dead(path) >= 0)
			return EXIT_DONE;
	}
	return unmount_one(&arguments) == EXIT_DONE ? EXIT_DONE : EXIT_NOT_DONE;
}
