/* Waits for another node to publish what it has absorbed in a tree, and finishes that work if the node is silent. */
#include <string.h>

#include "cache/config/config.h"
#include "cache/inode/status.h"
#include "cache/publish/recover.h"
#include "cache/remote/watch_internal.h"

#define FIRST_POLL (20 * MILLISECOND)
#define LONGEST_POLL (250 * MILLISECOND)
#define HINT_AFTER SECOND

struct waiter {
	struct cache *cache;
	struct watch *watch;
	const struct cred *cred;
	int top;
	int64_t began; /* the read that gave `first` */
	struct mark first;
	struct mark mark; /* while this node has taken over */
	int64_t last_beat;
};

/* Other readers wait for a node that has taken over as they would for the holder. */
static bool keep_beating(void *context)
{
	struct waiter *w = context;
	struct mark next = w->mark;

	if (monotonic_now() - w->last_beat < beat_interval(w->cache->config->lease_timeout))
		return w->cache->stopping;
	next.beat++;
	w->last_beat = monotonic_now();
	int r = mark_change(w->top, w->cred, &w->mark, &next);

	if (r >= 0)
		w->mark = next;
	return r == -ESRCH || w->cache->stopping;
}

static void log_lines(char *text)
{
	for (char *line; (line = strsep(&text, "\n")) && *line;)
		log_line("%s", line);
}

/* With the lock let go. -ESRCH: the holder has spoken after all, or another node has taken over. */
static int take_over(struct waiter *w, const struct mark *silent, const char *path)
{
	auto_free char *report = NULL;
	size_t size;
	struct recovery recovery = {
	        .uid = silent->uid, .only = silent->origin, .top = w->top, .interrupted = keep_beating, .context = w};

	w->mark = *silent;
	w->mark.holder = random_id();
	w->mark.error = 0;
	w->mark.wanted = WANT_LEASE;
	w->last_beat = monotonic_now();
	int r = mark_change(w->top, w->cred, silent, &w->mark);

	if (r < 0)
		return r;
	log_line("%s has gone silent with the lease of %s/%s. Publishing what it had shipped", silent->host,
	         w->cache->path, path);
	cache_prepare_recovery(w->cache, &recovery);
	recovery.report = open_text(&report, &size);
	recover(&recovery);
	fclose(recovery.report);
	log_lines(report);
	if (!recovery.failed && !recovery.in_use)
		return mark_remove(w->top, w->cred, &w->mark);
	struct mark stuck = w->mark;

	stuck.error = recovery.error ? -recovery.error : EAGAIN;
	return mark_change(w->top, w->cred, &w->mark, &stuck);
}

/* Whether some call is waiting for the lease; with `to_change`, for its end. */
static bool is_awaited(const struct waiter *w, bool to_change)
{
	const struct op *op;

	for (unsigned i = 0; (op = ilock_holder(w->cache, w->watch->top, ILOCK_AWAIT, i)); i++)
		if (op->wants_lease || !to_change)
			return true;
	return false;
}

/*
 * What the holder had absorbed when `first` was read, it had absorbed before its next beat reached the share. A lease
 * is released only once all under it is published, so another lease will do as well.
 */
static bool has_published(const struct mark *first, const struct mark *now)
{
	return now->origin != first->origin || now->beat < first->beat || now->done > first->beat;
}

/* Returns whether the wait is over. */
static bool poll_once(struct op *op, struct waiter *w, int64_t pause)
{
	struct cache *cache = w->cache;
	struct watch *watch = w->watch;
	struct mark mark = watch->mark, wanted = mark;
	bool hints = mark.uid == w->cred->uid && cache_now(cache) - w->began >= HINT_AFTER;

	wanted.wanted = is_awaited(w, true) ? WANT_LEASE : hints ? WANT_PUBLISHING : WANT_NOTHING;
	op_step_out(op);
	if (wanted.wanted > mark.wanted)
		mark_change(w->top, w->cred, &mark, &wanted);
	sleep_for(pause);
	int64_t began = cache_now(cache);
	int r = mark_read(w->top, w->cred, &mark);

	op_return(op);
	/* Silence counts only across reads that the share has answered. The callers ask again, and meet any error. */
	if (r < 0) {
		watch->heard = cache_now(cache);
		w->began = r == -ENOENT ? began : 0;
		return true;
	}
	if (!watch_hear(cache, watch, &mark, began))
		return mark.error || watch->failure || has_published(&w->first, &mark);
	auto_free char *path = inode_path(cache, watch->top, NULL);

	op_step_out(op);
	r = take_over(w, &mark, path);
	op_return(op);
	watch->heard = cache_now(cache);
	watch->failure = r < 0 && r != -ESRCH ? -r : 0;
	return watch->failure;
}

static void *run_waiter(void *argument)
{
	auto_free struct waiter *w = argument;
	struct cache *cache = w->cache;
	bool is_over = false;
	struct op op;

	op_begin(&op, cache, NULL);
	for (int64_t pause = FIRST_POLL; !is_over && !cache->stopping && is_awaited(w, false);
	     pause = MIN(pause * 3 / 2, LONGEST_POLL))
		is_over = poll_once(&op, w, pause);
	op_step_out(&op);
	closep(&w->top);
	op_return(&op);
	if (is_over)
		w->watch->cleared = MAX(w->watch->cleared, w->began);
	w->watch->waited = w->began ? cache_now(cache) - w->began : 0;
	w->watch->is_suspect = true;
	w->watch->is_busy = false;
	w->watch->used = cache_now(cache);
	cache_thread_ends(cache);
	op_end(&op, 0);
	return NULL;
}

int waiter_start(struct cache *cache, struct watch *watch, const struct cred *cred, int top, int64_t began)
{
	struct waiter *w = xcalloc(1, sizeof(*w));

	*w = (struct waiter){
	        .cache = cache, .watch = watch, .cred = cred, .top = top, .began = began, .first = watch->mark};
	int r = cache_start_thread(cache, run_waiter, w);

	watch->is_busy = r >= 0;
	if (r < 0) {
		closep(&top);
		free(w);
	}
	return r;
}
