#include "cache/batch/parcel.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define HEX "%016" PRIx64
#define LISTING_ATTEMPTS 5

const char *parcel_name(const struct parcel *p, char name[static PARCEL_NAME_SIZE])
{
	if (p->kind == PARCEL_WHOLE)
		snprintf(name, PARCEL_NAME_SIZE, HEX "-" HEX "-" HEX "-" HEX "-%x-%x-%x.batch", p->id, p->origin,
		         p->order, p->holder, p->progress.generation, p->progress.prepared, p->progress.done);
	else if (p->kind == PARCEL_FILE)
		snprintf(name, PARCEL_NAME_SIZE, HEX "-%x.file", p->id, p->node);
	else
		snprintf(name, PARCEL_NAME_SIZE, HEX ".%s", p->id, p->kind == PARCEL_PART ? "part" : "done");
	return name;
}

static int collect(void *parcels, const struct dirent64 *entry)
{
	uint64_t fields[7] = {0};
	char name[PARCEL_NAME_SIZE];
	const char *at = entry->d_name;

	for (size_t i = 0; i < ARRAY_SIZE(fields) && (!i || *at++ == '-'); i++)
		fields[i] = strtoull(at, (char **)&at, 16);
	struct parcel parcel = {.id = fields[0],
	                        .origin = fields[1],
	                        .order = fields[2],
	                        .holder = fields[3],
	                        .progress = {.generation = fields[4], .prepared = !!fields[5], .done = fields[6]},
	                        .node = fields[1]};

	for (parcel.kind = PARCEL_WHOLE; parcel.kind <= PARCEL_FILE; parcel.kind++)
		if (strcmp(parcel_name(&parcel, name), entry->d_name) == 0)
			VEC_PUSH(*(parcel_list *)parcels, parcel);
	return 0;
}

static int by_order(const void *left, const void *right)
{
	const struct parcel *a = left, *b = right;

	if (a->origin != b->origin)
		return a->origin < b->origin ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

static int list_once(struct depot depot, parcel_list *parcels)
{
	auto_close int fd = SHARE(OPEN, depot.cred, .fd = depot.fd, .name = ".", .flags = O_RDONLY | O_DIRECTORY);
	struct statx before, after;
	int r = fd < 0 ? fd : SHARE(STAT, depot.cred, .fd = fd, .flags = AT_STATX_FORCE_SYNC, .buffer = &before);

	parcels->count = 0;
	if (r >= 0)
		r = share_list(fd, depot.cred, collect, parcels);
	if (r >= 0)
		r = SHARE(STAT, depot.cred, .fd = fd, .flags = AT_STATX_FORCE_SYNC, .buffer = &after);
	return r < 0 ? r : same_time(version_of(&before).mtime, version_of(&after).mtime) ? 0 : -EAGAIN;
}

int parcels_list(struct depot depot, parcel_list *ret_parcels)
{
	int r = -EAGAIN;

	*ret_parcels = (parcel_list){0};
	for (unsigned i = 0; i < LISTING_ATTEMPTS && r == -EAGAIN; i++)
		r = list_once(depot, ret_parcels);
	if (ret_parcels->count)
		qsort(ret_parcels->items, ret_parcels->count, sizeof(*ret_parcels->items), by_order);
	return r;
}

static int64_t claimed_if_gone(int64_t result)
{
	return result == -ENOENT || result == -ESTALE ? -ESRCH : result;
}

int64_t parcel_silence(struct depot depot, const struct parcel *parcel)
{
	char name[PARCEL_NAME_SIZE];
	struct statx status;
	struct timespec now = wall_now();
	int r = SHARE(STAT, depot.cred, .fd = depot.fd, .name = parcel_name(parcel, name), .flags = AT_STATX_FORCE_SYNC,
	              .buffer = &status);

	if (r < 0)
		return claimed_if_gone(r);
	if (status.stx_mtime.tv_sec > now.tv_sec)
		return 0;
	return MAX((now.tv_sec - MAX(status.stx_mtime.tv_sec, 0)) * SECOND + now.tv_nsec - status.stx_mtime.tv_nsec, 0);
}

int parcel_touch(struct depot depot, const struct parcel *parcel)
{
	char name[PARCEL_NAME_SIZE];

	return claimed_if_gone(SHARE(UTIMES, depot.cred, .fd = depot.fd, .name = parcel_name(parcel, name)));
}

int parcel_change(struct depot depot, struct parcel *parcel, const struct parcel *wanted)
{
	char from[PARCEL_NAME_SIZE], to[PARCEL_NAME_SIZE];
	struct statx status;

	if (strcmp(parcel_name(parcel, from), parcel_name(wanted, to)) == 0)
		return 0;
	int r = SHARE(RENAME, depot.cred, .fd = depot.fd, .name = from, .fd2 = depot.fd, .name2 = to);

	/* A rename that reports failure may have happened. */
	if (r < 0 && SHARE(STAT, depot.cred, .fd = depot.fd, .name = to, .buffer = &status) < 0)
		return claimed_if_gone(r);
	*parcel = *wanted;
	return 0;
}

int parcel_mark(struct depot depot, struct parcel *parcel, uint64_t holder, const struct progress *progress)
{
	struct parcel wanted = *parcel;

	wanted.holder = holder;
	wanted.progress = *progress;
	return parcel_change(depot, parcel, &wanted);
}

int parcels_remove(struct depot depot, uint64_t id)
{
	char name[PARCEL_NAME_SIZE];
	parcel_list parcels;
	int r = parcels_list(depot, &parcels);

	for (int whole = 1; whole >= 0; whole--) {
		VEC_FOREACH (parcel, parcels) {
			if (r < 0 || parcel->id != id || parcel->kind == PARCEL_DONE ||
			    (parcel->kind == PARCEL_WHOLE) != whole)
				continue;
			r = SHARE(UNLINK, depot.cred, .fd = depot.fd, .name = parcel_name(parcel, name));
			r = r != -ENOENT ? r : whole ? -EAGAIN : 0;
		}
	}
	free(parcels.items);
	return r;
}
