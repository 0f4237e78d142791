#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/publish/recover.h"
#include "cache/share/engine.h"
#include "cache/util/mounts.h"
#include "tools/client.h"

/* Only the daemon can reach the share that it covers. */
static int ask_daemon(const struct arguments *arguments)
{
	struct control control = {.command = CONTROL_RECOVER, .uid = arguments->uid, .timeout = arguments->older_than};
	auto_free char *text = NULL;
	int r = client_run(arguments->path, &control, &text);

	if (r >= 0)
		fputs(text, stdout);
	return r < 0 ? r : control.result;
}

static int recover_directly(const struct arguments *arguments, const char *path, const struct config *config)
{
	auto_close int root = checked(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	struct recovery recovery = {.root = root,
	                            .path = path,
	                            .state_dir = config->state_dir,
	                            .uid = arguments->uid,
	                            .older_than = arguments->older_than,
	                            .report = stdout};
	int r = root < 0 ? root : engine_choose(config->engine, path, &recovery.engine);

	if (r >= 0 && geteuid() && arguments->uid != ALL_USERS && arguments->uid != geteuid())
		r = -EPERM;
	if (r < 0)
		log_line("cannot recover under %s: %s", path,
		         r == -EPERM ? "only root can for another user" : strerror(-r));
	return r < 0 ? r : recover(&recovery);
}

enum exit_code run_recover(const struct arguments *arguments)
{
	umask(0);
	auto_free char *path = NULL;
	struct config *config = NULL;
	enum exit_code code = load_settings(arguments, &path, &config);

	if (code == EXIT_DONE &&
	    (is_on_soakfs(path) ? ask_daemon(arguments) : recover_directly(arguments, path, config)) < 0)
		code = EXIT_FAILED;
	config_free(config);
	return code;
}
