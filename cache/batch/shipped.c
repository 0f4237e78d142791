#include "cache/batch/shipped.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define HEX "%016" PRIx64
#define LISTING_ATTEMPTS 5

const char *shipped_batch_name(const struct shipped_batch *p, char name[static SHIPPED_NAME_SIZE])
{
	if (p->kind == SHIPPED_WHOLE)
		snprintf(name, SHIPPED_NAME_SIZE, HEX "-" HEX "-" HEX "-" HEX "-%x-%x-%x.batch", p->id, p->origin,
		         p->order, p->holder, p->progress.generation, p->progress.prepared, p->progress.done);
	else if (p->kind == SHIPPED_FILE)
		snprintf(name, SHIPPED_NAME_SIZE, HEX "-%x.file", p->id, p->node);
	else
		snprintf(name, SHIPPED_NAME_SIZE, HEX ".%s", p->id,
		         p->kind == SHIPPED_PART   ? "part"
		         : p->kind == SHIPPED_DONE ? "done"
		                                   : "trash");
	return name;
}

static int collect(void *shipped_batches, const struct dirent64 *entry)
{
	uint64_t fields[7] = {0};
	char name[SHIPPED_NAME_SIZE];
	const char *at = entry->d_name;

	for (size_t i = 0; i < ARRAY_SIZE(fields) && (!i || *at++ == '-'); i++)
		fields[i] = strtoull(at, (char **)&at, 16);
	struct shipped_batch shipped = {
	        .id = fields[0],
	        .origin = fields[1],
	        .order = fields[2],
	        .holder = fields[3],
	        .progress = {.generation = fields[4], .prepared = !!fields[5], .done = fields[6]},
	        .node = fields[1]};

	for (shipped.kind = SHIPPED_WHOLE; shipped.kind <= SHIPPED_FILE; shipped.kind++)
		if (strcmp(shipped_batch_name(&shipped, name), entry->d_name) == 0)
			VEC_PUSH(*(shipped_batch_list *)shipped_batches, shipped);
	return 0;
}

static int by_order(const void *left, const void *right)
{
	const struct shipped_batch *a = left, *b = right;

	if (a->origin != b->origin)
		return a->origin < b->origin ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

static int list_once(struct state_dir state_dir, shipped_batch_list *shipped_batches)
{
	auto_close int fd =
	        SHARE(OPEN, state_dir.cred, .fd = state_dir.fd, .name = ".", .flags = O_RDONLY | O_DIRECTORY);
	struct statx before, after;
	int r = fd < 0 ? fd : SHARE(STAT, state_dir.cred, .fd = fd, .flags = AT_STATX_FORCE_SYNC, .buffer = &before);

	shipped_batches->count = 0;
	if (r >= 0)
		r = share_list(fd, state_dir.cred, collect, shipped_batches);
	if (r >= 0)
		r = SHARE(STAT, state_dir.cred, .fd = fd, .flags = AT_STATX_FORCE_SYNC, .buffer = &after);
	return r < 0 ? r : same_time(version_of(&before).mtime, version_of(&after).mtime) ? 0 : -EAGAIN;
}

int shipped_batches_list(struct state_dir state_dir, shipped_batch_list *ret_shipped)
{
	int r = -EAGAIN;

	*ret_shipped = (shipped_batch_list){0};
	for (unsigned i = 0; i < LISTING_ATTEMPTS && r == -EAGAIN; i++)
		r = list_once(state_dir, ret_shipped);
	if (ret_shipped->count)
		qsort(ret_shipped->items, ret_shipped->count, sizeof(*ret_shipped->items), by_order);
	return r;
}

static int64_t claimed_if_gone(int64_t result)
{
	return result == -ENOENT || result == -ESTALE ? -ESRCH : result;
}

int64_t shipped_batch_silence(struct state_dir state_dir, const struct shipped_batch *shipped)
{
	char name[SHIPPED_NAME_SIZE];
	struct statx status;
	struct timespec now = wall_now();
	int r = SHARE(STAT, state_dir.cred, .fd = state_dir.fd, .name = shipped_batch_name(shipped, name),
	              .flags = AT_STATX_FORCE_SYNC, .buffer = &status);

	if (r < 0)
		return claimed_if_gone(r);
	if (status.stx_mtime.tv_sec > now.tv_sec)
		return 0;
	return MAX((now.tv_sec - MAX(status.stx_mtime.tv_sec, 0)) * SECOND + now.tv_nsec - status.stx_mtime.tv_nsec, 0);
}

int shipped_batch_touch(struct state_dir state_dir, const struct shipped_batch *shipped)
{
	char name[SHIPPED_NAME_SIZE];

	return claimed_if_gone(
	        SHARE(UTIMES, state_dir.cred, .fd = state_dir.fd, .name = shipped_batch_name(shipped, name)));
}

int shipped_batch_change(struct state_dir state_dir, struct shipped_batch *shipped, const struct shipped_batch *wanted)
{
	char from[SHIPPED_NAME_SIZE], to[SHIPPED_NAME_SIZE];
	struct statx status;

	if (strcmp(shipped_batch_name(shipped, from), shipped_batch_name(wanted, to)) == 0)
		return 0;
	int r = SHARE(RENAME, state_dir.cred, .fd = state_dir.fd, .name = from, .fd2 = state_dir.fd, .name2 = to);

	/* A rename that reports failure may have happened. */
	if (r < 0 && SHARE(STAT, state_dir.cred, .fd = state_dir.fd, .name = to, .buffer = &status) < 0)
		return claimed_if_gone(r);
	*shipped = *wanted;
	return 0;
}

int shipped_batch_mark(struct state_dir state_dir, struct shipped_batch *shipped, uint64_t holder,
                       const struct progress *progress)
{
	struct shipped_batch wanted = *shipped;

	wanted.holder = holder;
	wanted.progress = *progress;
	return shipped_batch_change(state_dir, shipped, &wanted);
}

int shipped_batches_remove(struct state_dir state_dir, uint64_t id)
{
	char name[SHIPPED_NAME_SIZE];
	shipped_batch_list shipped_batches;
	int r = shipped_batches_list(state_dir, &shipped_batches);

	for (int whole = 1; whole >= 0; whole--) {
		VEC_FOREACH (shipped, shipped_batches) {
			if (r < 0 || shipped->id != id || shipped->kind == SHIPPED_DONE ||
			    (shipped->kind == SHIPPED_WHOLE) != whole)
				continue;
			r = SHARE(UNLINK, state_dir.cred, .fd = state_dir.fd,
			          .name = shipped_batch_name(shipped, name));
			r = r != -ENOENT ? r : whole ? -EAGAIN : 0;
		}
	}
	free(shipped_batches.items);
	return r;
}
