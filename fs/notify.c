#include "fs/notify.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "fs/compat.h"

#define LIMIT (256 * KIB)

struct notice {
	uint64_t folder;
	bool evict;
	char name[];
};

typedef VEC(struct notice *) notice_list;

struct notifier {
	int device;
	pthread_t thread;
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
				compat_invalidate_name(notifier->device, (*notice)->folder, (*notice)->name,
				                       (*notice)->evict);
			free(*notice);
		}
		free(taken.items);
	}
	return NULL;
}

int notifier_new(int device, struct notifier **ret_notifier)
{
	struct notifier *notifier = xcalloc(1, sizeof(*notifier));

	*notifier = (struct notifier){
	        .device = device, .lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};
	int r = -pthread_create(&notifier->thread, NULL, notify, notifier);

	if (r < 0)
		free(notifier);
	else
		*ret_notifier = notifier;
	return r;
}

void notifier_add(struct notifier *notifier, uint64_t folder, const char *name, bool evict)
{
	pthread_mutex_lock(&notifier->lock);
	if (notifier->waiting.count < LIMIT && !notifier->stopping) {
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
	free(notifier);
}
