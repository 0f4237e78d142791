#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cover.h"
#include "tools/client.h"
#include "tools/mount.h"
#include "tools/sandbox.h"
#include "tools/scratch.h"

/* As in the shell. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

static int become_command(char **command)
{
	execvp(command[0], command);
	int code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;

	log_line("cannot run %s: %s", command[0], strerror(errno));
	return code;
}

static sigset_t passed_signals(void)
{
	static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&signals, numbers[i]);
	return signals;
}

/* Signals go to the command: this process has to outlive it, to publish what it wrote. */
static int await_command(char **command)
{
	sigset_t signals = passed_signals(), before;
	siginfo_t info;
	int status = W_EXITCODE(EXIT_CANNOT_RUN, 0);

	sigprocmask(SIG_BLOCK, &signals, &before);
	pid_t child = fork();

	if (!child) {
		sigprocmask(SIG_SETMASK, &before, NULL);
		_exit(become_command(command));
	}
	if (child < 0)
		log_line("cannot run %s: %s", command[0], strerror(errno));
	/* What the terminal sends has reached the command already. */
	while (child > 0 && !waitpid(child, &status, WNOHANG))
		if (sigwaitinfo(&signals, &info) > 0 && info.si_signo != SIGCHLD && info.si_code != SI_KERNEL)
			kill(child, info.si_signo);
	while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
		continue;
	sigprocmask(SIG_SETMASK, &before, NULL);
	return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Work that has not reached the share is a failure, whatever the command thought of it. */
static int flush_after(const char *path, int code)
{
	struct arguments flush = {.path = path, .timeout = NO_TIMEOUT, .uid = geteuid()};

	return run_flush(&flush) != EXIT_DONE && !code ? EXIT_FAILED : code;
}

/* The node's daemon absorbs for this process's descendants while the folder is open. Orphans stay among those. */
static int run_in_back(const struct arguments *arguments, const char *path)
{
	struct control control = {.command = CONTROL_RUN_BACK, .uid = geteuid()};
	auto_close int folder = client_open(path);
	auto_free char *text = NULL;

	if (folder < 0 || client_ask(folder, path, &control, &text) < 0)
		return EXIT_FAILED;
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	return await_command(arguments->command);
}

/* A working folder on the share stays beneath the mount until it is entered again. */
static bool enter_again(const char *path)
{
	auto_free char *here = getcwd(NULL, 0);

	if (!here || !path_is_under(here, path) || chdir(here) >= 0)
		return true;
	log_line("cannot enter %s through the mount: %s; run from another folder", here, strerror(errno));
	return false;
}

static bool end_mount(pid_t supervisor)
{
	int status = -1;

	kill(supervisor, SIGTERM);
	return TEMP_FAILURE_RETRY(waitpid(supervisor, &status, 0)) > 0 && !status;
}

static int run_mounted(const struct arguments *arguments, const char *path, struct config *config)
{
	int r = sandbox_enter();

	if (r < 0)
		log_line("cannot make a mount namespace: %s", strerror(-r));
	pid_t supervisor = r < 0 ? r : mount_start(arguments, config, path, false);

	if (supervisor < 0)
		return EXIT_FAILED;
	int code = enter_again(path) ? flush_after(path, await_command(arguments->command)) : EXIT_FAILED;

	if (end_mount(supervisor))
		return code;
	log_line("to publish the rest, run on this node: soakfs run %s -o dir=%s -- true", path, config->cache_dir);
	return code ? code : EXIT_FAILED;
}

static bool names_dir(const struct arguments *arguments, const char *path)
{
	auto_free char *message = NULL;
	struct config *config = NULL;
	const char *file = arguments->config_file ? arguments->config_file : "/dev/null";
	bool does =
	        config_load(path, file, arguments->options.items, &config, &message) >= 0 && !config->has_default_dir;

	config_free(config);
	return does;
}

/* The cache and the metrics port in the node's config are for the node's own mount. */
static int run_privately(const struct arguments *arguments, const char *path, struct config *config)
{
	auto_close int lock = -1;

	if (!arguments->config_file) {
		free(config->listen);
		config->listen = NULL;
	}
	if (!names_dir(arguments, path)) {
		free(config->cache_dir);
		config->cache_dir = scratch_claim_cache(path, &lock);
		free(config->cache_root);
		config->cache_root = xstrdup(config->cache_dir ? config->cache_dir : "");
	}
	return config->cache_dir ? run_mounted(arguments, path, config) : EXIT_FAILED;
}

static int run_at(const struct arguments *arguments, const char *path, struct config *config)
{
	if (is_on_soakfs(path))
		return flush_after(path, rules_root(config->rules).rule_mode == MODE_BACK
		                                 ? run_in_back(arguments, path)
		                                 : await_command(arguments->command));
	struct fuse_trial trial = sandbox_try_fuse(path);

	if (!trial.error)
		return run_privately(arguments, path, config);
	log_line("FUSE is not allowed here: %s", trial.obstacle);
	scratch_redirect_tools(path, names_dir(arguments, path) ? config->cache_root : NULL);
	return become_command(arguments->command);
}

enum exit_code run_run(const struct arguments *arguments)
{
	auto_free char *path = NULL;
	struct config *config = NULL;
	int code = load_settings(arguments, &path, &config);

	/* With SIGCHLD ignored, no exit status could be had. */
	signal(SIGCHLD, SIG_DFL);
	if (code == EXIT_DONE)
		code = run_at(arguments, path, config);
	config_free(config);
	return code;
}
