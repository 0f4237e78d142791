#include "tools/mount.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cover.h"
#include "fs/supervisor.h"
#include "tools/client.h"

typedef VEC(char *) word_list;

static word_list command_for_restart(const struct arguments *arguments, const char *path)
{
	auto_free char *here = get_current_dir_name();
	const char *file = arguments->config_file;
	word_list words = {0};

	VEC_PUSH(words, xstrdup("soakfs"));
	VEC_PUSH(words, xstrdup("take-over"));
	if (file)
		VEC_PUSH(words,
		         xprintf("--config=%s%s%s", *file == '/' || !here ? "" : here, *file == '/' ? "" : "/", file));
	for (char **option = arguments->options.items; *option; option++)
		VEC_PUSH(words, xprintf("-o%s", *option));
	VEC_PUSH(words, xstrdup(path));
	VEC_PUSH(words, NULL);
	return words;
}

/* `ready` is the pipe to the command that waits, or -1. */
static enum exit_code serve(const struct arguments *arguments, struct config *config, const char *path, int ready,
                            bool is_background)
{
	word_list again = command_for_restart(arguments, path);
	struct supervision supervision = {path, config, again.items, is_background, ready};
	int handover = arguments->second ? (int)strtol(arguments->second, NULL, 10) : -1;

	/* A working folder would keep some mount busy. */
	if (chdir("/") < 0)
		log_line("cannot leave the working folder: %s", strerror(errno));
	int r = handover < 0             ? supervise(&supervision)
	        : getenv(CHECK_VARIABLE) ? supervise_check(&supervision, handover)
	                                 : supervise_again(&supervision, handover);

	VEC_FOREACH (word, again)
		free(*word);
	free(again.items);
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
		exit(serve(arguments, config, path, ends[1], is_lasting));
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
	mention_batches(path);
	return EXIT_DONE;
}

enum exit_code run_mount(const struct arguments *arguments)
{
	auto_free char *path = NULL;
	struct config *config = NULL;
	enum exit_code code = load_settings(arguments, &path, &config);

	if (code == EXIT_DONE)
		code = arguments->foreground ? serve(arguments, config, path, -1, false)
		                             : serve_in_background(arguments, config, path);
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
	else
		code = serve(arguments, config, arguments->path, -1, false);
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
