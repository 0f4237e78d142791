#include "cache/inode/process.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/config/builtin.h"
#include "cache/inode/state.h"

/* A process that executes another program keeps its id. */
#define LIFETIME SECOND
#define KNOWN_THREADS 256

struct processes {
	struct known_thread {
		pid_t thread;
		int64_t read_at;
		struct process process;
	} threads[KNOWN_THREADS];
};

struct processes *processes_new(void)
{
	return xcalloc(1, sizeof(struct processes));
}

size_t process_read(pid_t thread, const char *entry, char text[static PROCESS_TEXT_ROOM])
{
	auto_free char *path = xprintf("/proc/%d/%s", thread, entry);
	auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : read(fd, text, PROCESS_TEXT_ROOM - 2);

	size = MAX(size, 0);
	text[size] = text[size + 1] = '\0';
	return size;
}

static uint64_t status_field(pid_t thread, const char *lead, int base)
{
	auto_free char *path = xprintf("/proc/%d/status", thread);
	auto_free char *line = NULL;
	FILE *status = fopen(path, "re");
	uint64_t value = 0;
	size_t room = 0;

	while (status && !value && getline(&line, &room, status) > 0)
		if (strncmp(line, lead, strlen(lead)) == 0)
			value = strtoull(line + strlen(lead), NULL, base);
	if (status)
		fclose(status);
	return value;
}

pid_t process_of(pid_t thread)
{
	return status_field(thread, "Tgid:", 10);
}

pid_t process_parent(pid_t thread)
{
	return status_field(thread, "PPid:", 10);
}

uint64_t process_own_memory(void)
{
	return status_field(getpid(), "RssAnon:", 10) * KIB;
}

bool process_has_ended(pid_t pid)
{
	return pid > 0 && kill(pid, 0) < 0 && errno == ESRCH;
}

/* The kernel turns any fatal signal into a SIGKILL for each thread. One that is closing its files has taken that. */
bool process_is_dying(pid_t thread)
{
	char text[PROCESS_TEXT_ROOM];

	if (status_field(thread, "SigPnd:", 16) & 1 << (SIGKILL - 1))
		return true;
	process_read(thread, "stat", text);
	const char *exit_code = strrchr(text, ' ');

	return exit_code && WIFSIGNALED((int)strtol(exit_code, NULL, 10)) && !status_field(thread, "VmSize:", 10);
}

static bool works_beneath(const struct cache *cache, pid_t thread)
{
	auto_free char *link = xprintf("/proc/%d/cwd", thread);
	char folder[PATH_MAX] = "";
	struct statx status;

	if (readlink(link, folder, sizeof(folder) - 1) < 0 || !path_is_under(folder, cache->path) ||
	    config_bypasses(cache->config, folder + strlen(cache->path) + (folder[strlen(cache->path)] == '/')))
		return false;
	return statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, 0, &status) >= 0 &&
	       makedev(status.stx_dev_major, status.stx_dev_minor) == cache->traits.device;
}

int process_describe(struct op *op)
{
	pid_t thread = op->caller.pid;
	struct known_thread *known = &op->cache->processes->threads[thread % KNOWN_THREADS];
	char arguments[PROCESS_TEXT_ROOM];

	if (thread <= 0 || op->process.pid)
		return 0;
	if (known->thread == thread && op->start - known->read_at <= LIFETIME) {
		op->process = known->process;
		return 0;
	}
	/* Reading a command line waits for the process's page faults, which may be waiting for this daemon. */
	op_go_to_share(op);
	pid_t pid = process_of(thread);

	op->process.pid = pid ? pid : thread;
	op->process.is_installer = builtin_is_installer(arguments, process_read(thread, "cmdline", arguments));
	op->process.is_beneath = works_beneath(op->cache, thread);
	op_return(op);
	*known = (struct known_thread){thread, op->start, op->process};
	return -ERESTART;
}
