#include "cache/util/child.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

bool has_crashed(int status)
{
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

	return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGABRT;
}

int run_in_child(int (*work)(const void *context), const void *context)
{
	int status;

	fflush(NULL);
	pid_t child = fork();

	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		exit(work(context));
	}
	if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return -errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : has_crashed(status) ? -EFAULT : -EINTR;
}
