#include "fs/notify.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/compat.h"

#define LIMIT (256 * KIB)

/* With no name, it is about the pages of `folder`, which is then a file. */
struct notice {
	uint64_t folder;
	bool evict;
	char name[];
};

typedef VEC(struct notice *) notice_list;

struct notifier {
	int socket;
	pid_t process;
	pthread_t thread;
	pthread_mutex_t answer_lock;
	atomic_bool stopping;
	pthread_mutex_t lock; /* a leaf; guards the rest */
	pthread_cond_t work;
	notice_list waiting;
};

static void *notify(void *argument)
{
	struct notifier *notifier = argument;

	while (!notifier->stopping) {
		pthread_mutex_lock(&notifier->lock);
		while (!notifier->waiting.count && !notifier->stopping)
			pthread_cond_wait(&notifier->work, &notifier->lock);
		notice_list taken = notifier->waiting;

		notifier->waiting = (notice_list){0};
		pthread_mutex_unlock(&notifier->lock);
		VEC_FOREACH (notice, taken) {
			if (!notifier->stopping)
				send(notifier->socket, *notice, sizeof(**notice) + strlen((*notice)->name),
				     MSG_NOSIGNAL);
			free(*notice);
		}
		free(taken.items);
	}
	return NULL;
}

static void tell_kernel(int socket, int device)
{
	union {
		struct notice notice;
		char bytes[sizeof(struct notice) + NAME_MAX + 1];
	} message = {0};
	const struct notice *notice = &message.notice;
	int low = MIN(socket, device), high = MAX(socket, device);

	prctl(PR_SET_NAME, "soakfs-notify");
	close_range(0, low - 1, 0);
	close_range(low + 1, high - 1, 0);
	close_range(high + 1, ~0U, 0);
	for (ssize_t size; (size = TEMP_FAILURE_RETRY(recv(socket, &message, sizeof(message) - 1, 0))) > 0;) {
		message.bytes[size] = '\0';
		if (*notice->name) {
			compat_invalidate_name(device, notice->folder, notice->name, notice->evict);
		} else {
			compat_invalidate_pages(device, notice->folder);
			send(socket, "", 1, MSG_NOSIGNAL);
		}
	}
	_exit(EXIT_SUCCESS);
}

int notifier_new(int device, struct notifier **ret_notifier)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	pid_t process = checked(fork());

	if (!process)
		tell_kernel(ends[1], device);
	close(ends[1]);
	struct notifier *notifier = xcalloc(1, sizeof(*notifier));

	*notifier = (struct notifier){.socket = ends[0],
	                              .process = process,
	                              .answer_lock = PTHREAD_MUTEX_INITIALIZER,
	                              .lock = PTHREAD_MUTEX_INITIALIZER,
	                              .work = PTHREAD_COND_INITIALIZER};
	int r = process < 0 ? process : -pthread_create(&notifier->thread, NULL, notify, notifier);

	if (r < 0) {
		close(notifier->socket);
		free(notifier);
	} else {
		*ret_notifier = notifier;
	}
	return r;
}

void notifier_drop_pages(struct notifier *notifier, uint64_t ino)
{
	struct notice *notice = xcalloc(1, sizeof(*notice));

	notice->folder = ino;
	pthread_mutex_lock(&notifier->answer_lock);
	if (send(notifier->socket, notice, sizeof(*notice), MSG_NOSIGNAL) > 0)
		recv(notifier->socket, notice, 1, 0);
	pthread_mutex_unlock(&notifier->answer_lock);
	free(notice);
}

void notifier_add(struct notifier *notifier, uint64_t folder, const char *name, bool evict)
{
	pthread_mutex_lock(&notifier->lock);
	if (notifier->waiting.count < LIMIT && !notifier->stopping && *name && (evict || compat_can_expire())) {
		struct notice *notice = xcalloc(1, sizeof(*notice) + strlen(name) + 1);

		notice->folder = folder;
		notice->evict = evict;
		memcpy(notice->name, name, strlen(name));
		VEC_PUSH(notifier->waiting, notice);
		pthread_cond_signal(&notifier->work);
	}
	pthread_mutex_unlock(&notifier->lock);
}

void notifier_stop(struct notifier *notifier)
{
	if (atomic_exchange(&notifier->stopping, true))
		return;
	shutdown(notifier->socket, SHUT_RDWR);
	pthread_mutex_lock(&notifier->lock);
	pthread_cond_signal(&notifier->work);
	pthread_mutex_unlock(&notifier->lock);
	pthread_join(notifier->thread, NULL);
}

void notifier_free(struct notifier *notifier)
{
	if (!notifier)
		return;
	notifier_stop(notifier);
	VEC_FOREACH (notice, notifier->waiting)
		free(*notice);
	free(notifier->waiting.items);
	close(notifier->socket);
	waitpid(notifier->process, NULL, WNOHANG);
	free(notifier);
}
