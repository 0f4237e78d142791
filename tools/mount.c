#include "tools/mount.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/admin/root.h"
#include "fs/cover.h"
#include "fs/supervisor.h"
#include "tools/automount.h"
#include "tools/client.h"

word_list mount_command(const struct arguments *arguments, const char *name, const char *path)
{
	auto_free char *here = get_current_dir_name();
	const char *file = arguments->config_file;
	word_list words = {0};

	VEC_PUSH(words, xstrdup("soakfs"));
	VEC_PUSH(words, xstrdup(name));
	if (file)
		VEC_PUSH(words,
		         xprintf("--config=%s%s%s", *file == '/' || !here ? "" : here, *file == '/' ? "" : "/", file));
	for (char **option = arguments->options.items; *option; option++)
		VEC_PUSH(words, xprintf("-o%s", *option));
	if (path) {
		VEC_PUSH(words, xstrdup(path));
		VEC_PUSH(words, NULL);
	}
	return words;
}

void words_free(word_list *words)
{
	VEC_FOREACH (word, *words)
		free(*word);
	free(words->items);
}

/* `ready` is the pipe to the command that waits, or -1. */
static enum exit_code serve(const struct arguments *arguments, struct config *config, const char *path, int ready,
                            bool is_background)
{
	word_list again = mount_command(arguments, "take-over", path);
	struct supervision supervision = {path, config, again.items, is_background, ready};
	int handover = arguments->second ? (int)strtol(arguments->second, NULL, 10) : -1;

	/* A working folder would keep some mount busy. */
	if (chdir("/") < 0)
		log_line("cannot leave the working folder: %s", strerror(errno));
	int r = handover < 0             ? supervise(&supervision)
	        : getenv(CHECK_VARIABLE) ? supervise_check(&supervision, handover)
	                                 : supervise_again(&supervision, handover);

	words_free(&again);
	return r < 0 ? EXIT_FAILED : EXIT_DONE;
}

static void mention_batches(const char *path)
{
	struct control control = {.command = CONTROL_STATUS, .uid = ALL_USERS};
	auto_free char *text = NULL;

	if (client_run(path, &control, &text) >= 0 && control.foreign_batches)
		log_line("other nodes have %u unpublished batches on the share. If those nodes are lost, run: soakfs "
		         "recover %s",
		         control.foreign_batches, path);
}

static enum exit_code serve_or_watch(const struct arguments *arguments, struct config *config, const char *path,
                                     int ready, bool is_background)
{
	return is_automounted(path) ? automount_watch(arguments, path, ready)
	                            : serve(arguments, config, path, ready, is_background);
}

pid_t mount_start(const struct arguments *arguments, struct config *config, const char *path, bool is_lasting)
{
	int ends[2], status;
	char byte;
	pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

	if (child < 0) {
		log_line("cannot start the daemon: %s", strerror(errno));
		return -1;
	}
	close(ends[child ? 1 : 0]);
	if (!child) {
		setsid();
		/* Whatever service has run this command, it is not the mount. */
		unsetenv("NOTIFY_SOCKET");
		if (!is_lasting)
			prctl(PR_SET_PDEATHSIG, SIGTERM);
		/* An inherited descriptor, such as an init script's lock, must not live as long as the mount. */
		close_range(STDERR_FILENO + 1, ends[1] - 1, 0);
		close_range(ends[1] + 1, ~0U, 0);
		exit((is_lasting ? serve_or_watch : serve)(arguments, config, path, ends[1], is_lasting));
	}
	auto_close int ready = ends[0];

	if (read(ready, &byte, 1) == 1)
		return child;
	if (waitpid(child, &status, 0) == child && WIFSIGNALED(status))
		log_line("the daemon died while it was starting: %s", strsignal(WTERMSIG(status)));
	return -1;
}

static enum exit_code serve_in_background(const struct arguments *arguments, struct config *config, const char *path)
{
	if (mount_start(arguments, config, path, true) < 0)
		return EXIT_FAILED;
	if (is_covered(path))
		mention_batches(path);
	return EXIT_DONE;
}

static enum exit_code mount_one(const struct arguments *arguments)
{
	auto_free char *path = NULL;
	struct config *config = NULL;
	enum exit_code code = load_settings(arguments, &path, &config);

	if (code == EXIT_DONE)
		code = arguments->foreground ? serve_or_watch(arguments, config, path, -1, false)
		                             : serve_in_background(arguments, config, path);
	config_free(config);
	return code;
}

/* A share that cannot be covered does not keep the others from it. */
static enum exit_code mount_named(const struct arguments *arguments, const struct config *config)
{
	enum exit_code worst = EXIT_DONE;

	VEC_FOREACH (share, config->shares) {
		struct arguments one = *arguments;

		one.path = share->path;
		if (!is_served(share->path))
			worst = MAX(worst, mount_one(&one));
	}
	return worst;
}

bool is_served(const char *typed)
{
	auto_free char *path = NULL;

	return cover_resolve(typed, &path) >= 0 &&
	       (is_automounted(path) ? automount_is_watched(path) : cover_clear_dead(path) == -EBUSY);
}

enum exit_code run_mount(const struct arguments *arguments)
{
	auto_free char *message = NULL;
	struct config *config = NULL;
	enum exit_code code = EXIT_MISUSED;

	if (arguments->path)
		return mount_one(arguments);
	if (config_load(NO_MOUNT, arguments->config_file, arguments->options.items, &config, &message) < 0)
		log_line("%s", message);
	else if (arguments->foreground)
		log_line("--foreground needs the PATH of one share");
	else if (!config->shares.count)
		log_line("give a PATH, or name each share in the config with a line like [share /mnt/vast]");
	else
		code = mount_named(arguments, config);
	config_free(config);
	return code;
}

enum exit_code run_cover(const struct arguments *arguments)
{
	struct arguments mount = *arguments;
	auto_free char *path = NULL;
	struct config *config = NULL;

	if (strcmp(arguments->second, "syslog") == 0)
		log_to_syslog();
	mount.second = NULL;
	enum exit_code code = load_settings(&mount, &path, &config);

	if (code == EXIT_DONE)
		code = serve(&mount, config, path, -1, !arguments->foreground);
	config_free(config);
	return code;
}

enum exit_code run_take_over(const struct arguments *arguments)
{
	auto_free char *message = NULL;
	struct config *config = NULL;
	enum exit_code code = EXIT_MISUSED;

	/* The path is canonical already, and there may be no daemon to ask about it. */
	if (config_load(arguments->path, arguments->config_file, arguments->options.items, &config, &message) < 0)
		log_line("%s", message);
	if (config) {
		cache_root_find(config);
		code = serve(arguments, config, arguments->path, -1, false);
	}
	config_free(config);
	return code;
}

enum exit_code run_vacate(const struct arguments *arguments)
{
	auto_free char *path = NULL;

	/* Any other fault is for `mount` to explain. */
	if (cover_resolve(arguments->path, &path) < 0 || cover_clear_dead(path) != -EBUSY)
		return EXIT_DONE;
	log_line("%s is already mounted, and is left as it is", path);
	return EXIT_FAILED;
}
