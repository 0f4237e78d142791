/* Reads the command line and runs a subcommand. */
#include "cache/batch/shipped.h"
#include "cache/inode/status.h"
#include "cache/util/spelling.h"
#include "cache/util/units.h"
#include "cache/util/version.h"
#include "tools/command.h"
#include "tools/fstab.h"

#include <getopt.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

enum operands {
	ONE_PATH,
	TWO_PATHS,
	OPTIONAL_PATH,
	PATH_AND_COMMAND,
	MOUNTS, /* a path, or with none each mount in turn */
	SWITCH_AND_MOUNTS,
};

static const struct command {
	const char *name, *synopsis, *summary; /* no summary: not for users */
	const char *flags;                     /* the letters of its options */
	enum exit_code (*run)(const struct arguments *arguments);
	enum operands operands;
} commands[] = {
        {"mount", "[PATH] [--config FILE] [--foreground] [-o KEY=VALUE]",
         "Cover the share at PATH, or each that the config names.", "cfo", run_mount, OPTIONAL_PATH},
        {"unmount", "PATH|--all [--timeout T]", "Publish everything, then uncover the share.", "ta", run_unmount,
         OPTIONAL_PATH},
        {"flush", "[PATH] [--durable] [--timeout T] [--user U]",
         "Wait until what is queued under PATH is on the share, or with --durable would outlive this node.", "dtu",
         run_flush, MOUNTS},
        {"status", "[PATH] [--json] [--watch] [--user U]",
         "Show the queue, errors and conflicts, or with --watch the rates too.", "jwu", run_status, OPTIONAL_PATH},
        {"trace", "PATH [--slower-than T] [--timeout T] [--user U]",
         "Print the calls on a mount as they end, each with its time.", "Stu", run_trace, ONE_PATH},
        {"absorb", "on|off [PATH] [--timeout T]", "Turn absorbing on, or turn it off and publish the queue.", "t",
         run_absorb, SWITCH_AND_MOUNTS},
        {"discard", "PATH --export DIR [--user U]", "Save a queue that cannot be published, then drop it.", "eu",
         run_discard, ONE_PATH},
        {"recover", "PATH [--older-than T] [--user U] [--config FILE] [-o KEY=VALUE]",
         "Publish what nodes had shipped that have been silent for T (2m).", "Ouco", run_recover, ONE_PATH},
        {"restart", "[PATH]", "Hand the live mount to this program.", "", run_restart, MOUNTS},
        {"reload", "[PATH]", "Read the config again, or keep the old settings if it is bad.", "", run_reload, MOUNTS},
        {"check", "PATH [--config FILE] [-o KEY=VALUE] [--export DIR]",
         "Verify the cache of a PATH that is not mounted, and save its queue.", "coe", run_check, ONE_PATH},
        {"warm", "PATH [--frozen|--thaw]",
         "Fetch a tree or a file into the local cache. --frozen declares it unchanging, until --thaw.", "FH", run_warm,
         ONE_PATH},
        {"pack", "DIR [--to FILE] [--config FILE] [-o KEY=VALUE]",
         "Pack a tree on the share for cold nodes, or any tree into FILE.", "Tco", run_pack, ONE_PATH},
        {"unpack", "DIR|FILE DEST [--config FILE] [-o KEY=VALUE]",
         "Restore a packed tree to a new folder on local disk.", "co", run_unpack, TWO_PATHS},
        {"run", "PATH [--config FILE] [-o KEY=VALUE] -- COMMAND...",
         "Run one command under a private mount, then flush. It needs no root.", "co", run_run, PATH_AND_COMMAND},
        {"doctor", "PATH [--config FILE] [-o KEY=VALUE]", "Measure the share, check this node, and advise a config.",
         "co", run_doctor, ONE_PATH},
        {"config", "[PATH] [--config FILE] [-o KEY=VALUE] [--explain PATH]",
         "Check and print the settings, or tell which rule governs a path.", "cox", run_config, OPTIONAL_PATH},
        {"vacate", "PATH", NULL, "", run_vacate, ONE_PATH},
        {"cover", "PATH LOG", NULL, "cfo", run_cover, TWO_PATHS},
        {"take-over", "PATH FD", NULL, "co", run_take_over, TWO_PATHS},
};

static const struct option long_options[] = {
        {"config", required_argument, NULL, 'c'},
        {"foreground", no_argument, NULL, 'f'},
        {"timeout", required_argument, NULL, 't'},
        {"user", required_argument, NULL, 'u'},
        {"json", no_argument, NULL, 'j'},
        {"durable", no_argument, NULL, 'd'},
        {"to", required_argument, NULL, 'T'},
        {"export", required_argument, NULL, 'e'},
        {"older-than", required_argument, NULL, 'O'},
        {"slower-than", required_argument, NULL, 'S'},
        {"all", no_argument, NULL, 'a'},
        {"explain", required_argument, NULL, 'x'},
        {"watch", no_argument, NULL, 'w'},
        {"frozen", no_argument, NULL, 'F'},
        {"thaw", no_argument, NULL, 'H'},
        {"help", no_argument, NULL, 'h'},
        {0},
};

static void print_usage(FILE *out, const struct command *only)
{
	if (!only)
		fputs("soakfs makes small-file work on a network share run at local speed.\n\n", out);
	for (const struct command *command = commands; command < commands + ARRAY_SIZE(commands); command++)
		if (command->summary && (!only || command == only))
			fprintf(out, "soakfs %s %s\n    %s\n", command->name, command->synopsis, command->summary);
	if (!only)
		fputs("\nT is a duration, such as 30s or 5m. U is a user's name or number; only root may name "
		      "another. Without a PATH, a command acts on every mount of the node.\n",
		      out);
}

static bool parse_user(const char *text, uint32_t *ret_uid)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);
	bool is_number = *text >= '0' && *text <= '9' && !*end && number < ALL_USERS;
	const struct passwd *user = is_number ? NULL : getpwnam(text);

	if (is_number || user)
		*ret_uid = user ? user->pw_uid : number;
	return is_number || user;
}

static bool take_option(int letter, char *value, struct arguments *arguments)
{
	int64_t *duration = letter == 't'   ? &arguments->timeout
	                    : letter == 'O' ? &arguments->older_than
	                    : letter == 'S' ? &arguments->slower_than
	                                    : NULL;

	if (duration && parse_duration(value, duration) < 0) {
		log_line("--%s: '%s' is not a duration; write it like 30s or 5m",
		         letter == 't'   ? "timeout"
		         : letter == 'O' ? "older-than"
		                         : "slower-than",
		         value);
		return false;
	}
	if (letter == 'u' && !parse_user(value, &arguments->uid)) {
		log_line("--user: there is no user '%s'; give a name or a uid", value);
		return false;
	}
	if (letter == 'c')
		arguments->config_file = value;
	if (letter == 'e')
		arguments->export = value;
	if (letter == 'T')
		arguments->to = value;
	if (letter == 'x')
		arguments->explain = value;
	arguments->all |= letter == 'a';
	arguments->watch |= letter == 'w';
	arguments->durable |= letter == 'd';
	arguments->foreground |= letter == 'f';
	arguments->json |= letter == 'j';
	arguments->frozen |= letter == 'F';
	arguments->thaw |= letter == 'H';
	for (char *option; letter == 'o' && (option = strsep(&value, ","));)
		VEC_PUSH(arguments->options, option);
	return true;
}

static bool takes_two(enum operands operands)
{
	return operands == TWO_PATHS || operands == SWITCH_AND_MOUNTS;
}

/* Takes what getopt has left, which ends in NULL. Returns what should have been there, or NULL. */
static const char *take_operands(enum operands operands, char **rest, struct arguments *arguments)
{
	if (operands == PATH_AND_COMMAND) {
		arguments->command = rest;
		return arguments->path && *rest ? NULL : "a PATH and a command";
	}
	if (!arguments->path && *rest)
		arguments->path = *rest++;
	if (takes_two(operands) && !arguments->second && *rest)
		arguments->second = *rest++;
	if (operands == SWITCH_AND_MOUNTS) {
		const char *word = arguments->path ? arguments->path : "";

		arguments->turns_on = strcmp(word, "on") == 0;
		arguments->path = arguments->second;
		return (arguments->turns_on || strcmp(word, "off") == 0) && !*rest ? NULL
		                                                                   : "on or off, and at most one PATH";
	}
	if (operands == TWO_PATHS)
		return arguments->second && !*rest ? NULL : "two paths";
	return (arguments->path || operands == OPTIONAL_PATH || operands == MOUNTS) && !*rest ? NULL : "one PATH";
}

/* `words` starts at the command's name. */
static enum exit_code run(const struct command *command, int count, char **words, struct arguments *arguments)
{
	opterr = 0;
	for (int letter, at = 1; (letter = getopt_long(count, words, "-:ho:", long_options, NULL)) >= 0; at = optind) {
		if (letter == 'h') {
			print_usage(stdout, command);
			return EXIT_DONE;
		}
		if (letter == 1 && !arguments->path) {
			arguments->path = optarg;
		} else if (letter == 1 && command->operands == PATH_AND_COMMAND) {
			optind--;
			break;
		} else if (letter == 1 && takes_two(command->operands) && !arguments->second) {
			arguments->second = optarg;
		} else if (!strchr(command->flags, letter)) {
			log_line("%s '%s'. Usage: soakfs %s %s", letter == ':' ? "a value must follow" : "unexpected",
			         words[at], command->name, command->synopsis);
			return EXIT_MISUSED;
		} else if (!take_option(letter, optarg, arguments)) {
			return EXIT_MISUSED;
		}
	}
	const char *wanted = take_operands(command->operands, words + optind, arguments);

	if (wanted) {
		log_line("give %s. Usage: soakfs %s %s", wanted, command->name, command->synopsis);
		return EXIT_MISUSED;
	}
	VEC_PUSH(arguments->options, NULL);
	if (command->operands == MOUNTS || command->operands == SWITCH_AND_MOUNTS)
		return for_mounts_at(arguments, command->run);
	return command->run(arguments);
}

static enum exit_code dispatch(int count, char **words, struct arguments *arguments)
{
	const char *names[ARRAY_SIZE(commands) + 1] = {0};

	if (count < 2 || strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0 ||
	    strcmp(words[1], "help") == 0) {
		print_usage(count < 2 ? stderr : stdout, NULL);
		return count < 2 ? EXIT_MISUSED : EXIT_DONE;
	}
	if (strcmp(words[1], "--version") == 0) {
		printf("soakfs " SOAKFS_VERSION " (%s)\n", soakfs_commit);
		return EXIT_DONE;
	}
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(words[1], commands[i].name) == 0)
			return run(&commands[i], count - 1, words + 1, arguments);
		names[i] = commands[i].summary ? commands[i].name : NULL;
	}
	if (is_from_mount_fuse(count, words))
		return fstab_mount(count, words);
	log_line("there is no command '%s'; the nearest is '%s'. See `soakfs --help`", words[1],
	         nearest_word(words[1], names));
	return EXIT_MISUSED;
}

int main(int count, char **words)
{
	const char *name = program_invocation_short_name;

	if (strncmp(name, "mount.", strlen("mount.")) == 0)
		return fstab_mount(count, words);
	if (strncmp(name, "umount.", strlen("umount.")) == 0)
		return fstab_unmount(count, words);
	struct arguments arguments = {.timeout = NO_TIMEOUT, .older_than = USUAL_SILENCE, .uid = ALL_USERS};
	enum exit_code code = dispatch(count, words, &arguments);

	free(arguments.options.items);
	if (fflush(stdout) == EOF && code == EXIT_DONE) {
		log_line("cannot write the output: %s", strerror(errno));
		return EXIT_FAILED;
	}
	return code;
}
