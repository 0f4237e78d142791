#include "cache/db/guard.h"

#include <pthread.h>
#include <signal.h>

#include "cache/util/util.h"

_Thread_local sigjmp_buf *volatile guard_exit;

static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE};
static struct sigaction earlier[NSIG];

void guard_escape(void)
{
	if (guard_exit)
		siglongjmp(*guard_exit, 1);
}

static void on_crash(int signal)
{
	guard_escape();
	sigaction(signal, &earlier[signal], NULL);
	raise(signal);
}

static void install(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &(struct sigaction){.sa_handler = on_crash, .sa_flags = SA_NODEFER},
		          &earlier[signals[i]]);
}

void guard_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install);
}
