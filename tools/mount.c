#include "fs/cover.h"
#include "fs/daemon.h"
#include "tools/command.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* `parent` is the pipe to the command that waits, or -1 in the foreground. */
static void on_ready(void *parent)
{
	if (*(int *)parent < 0)
		return;
	auto_close int pipe = take_fd(parent);
	int null = open("/dev/null", O_RDWR);

	log_to_syslog();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	if (null > STDERR_FILENO)
		close(null);
	if (write(pipe, "", 1) < 0)
		say("the mount command did not wait for the mount");
}

static enum exit_code serve(const struct config *config, const char *path, int parent)
{
	/* A working folder would keep some mount busy. */
	if (chdir("/") < 0)
		say("cannot leave the working folder: %s", strerror(errno));
	return daemon_run(config, path, on_ready, &parent) < 0 ? EXIT_FAILED : EXIT_DONE;
}

static enum exit_code serve_in_background(const struct config *config, const char *path)
{
	int ends[2], status;
	char byte;
	pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

	if (child < 0) {
		say("cannot start the daemon: %s", strerror(errno));
		return EXIT_FAILED;
	}
	close(ends[child ? 1 : 0]);
	if (!child) {
		setsid();
		/* An inherited descriptor, such as an init script's lock, must not live as long as the mount. */
		close_range(STDERR_FILENO + 1, ends[1] - 1, 0);
		close_range(ends[1] + 1, ~0U, 0);
		return serve(config, path, ends[1]);
	}
	if (read(ends[0], &byte, 1) == 1)
		return EXIT_DONE;
	if (waitpid(child, &status, 0) == child && WIFSIGNALED(status))
		say("the daemon died while it was starting: %s", strsignal(WTERMSIG(status)));
	return EXIT_FAILED;
}

enum exit_code run_mount(const struct arguments *arguments)
{
	auto_free char *message = NULL;
	auto_free char *path = NULL;
	struct config *config;
	int r = cover_resolve(arguments->path, &path);

	if (r < 0) {
		say("cannot mount over %s: %s; give the folder at which the share is mounted", arguments->path,
		    strerror(-r));
		return EXIT_FAILED;
	}
	if (config_load(path, arguments->config_file, arguments->options.items, &config, &message) < 0) {
		say("%s", message);
		return EXIT_MISUSED;
	}
	enum exit_code code = arguments->foreground ? serve(config, path, -1) : serve_in_background(config, path);

	config_free(config);
	return code;
}
