#include "cache/lease/mark.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define NAME_SIZE 192
#define FIELDS 8
#define ATTEMPTS 4
/* A beat costs two round trips at most, so a held lease costs fewer than two a second. */
#define LONGEST_INTERVAL (1250 * MILLISECOND)
#define BEATS_PER_TIMEOUT 8

static const char *name_of(const struct mark *m, char name[static NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%016" PRIx64 "-%016" PRIx64 "-%" PRIx64 "-%x-%x-%x-%x-%x-%s", m->origin, m->holder,
	         m->folder, m->uid, m->beat, m->done, m->error, m->wanted, m->host);
	return name;
}

/* It keeps the mark with the latest beat: a listing that crosses a rename may show two. */
static int parse(void *context, const struct dirent64 *entry)
{
	struct mark *found = context;
	uint64_t fields[FIELDS];
	char name[NAME_SIZE], *at = (char *)entry->d_name;

	for (size_t i = 0; i < FIELDS; i++) {
		fields[i] = strtoull(at, &at, 16);
		if (*at++ != '-')
			return 0;
	}
	struct mark mark = {fields[0], fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], fields[7], ""};

	memcpy(mark.host, at, strnlen(at, HOST_SIZE - 1));
	if (mark.origin && mark.beat >= found->beat && strcmp(name_of(&mark, name), entry->d_name) == 0)
		*found = mark;
	return 0;
}

static bool is_absent(int64_t result)
{
	return result == -ENOENT || result == -ESTALE || result == -ENOTDIR || result == -ELOOP;
}

static int read_folder(int top, const struct cred *cred, struct mark *ret_mark, bool *ret_is_empty)
{
	auto_close int fd = SHARE(OPEN, cred, .fd = top, .name = LEASE_NAME, .flags = O_RDONLY | O_DIRECTORY);
	struct mark mark = {0};
	struct statx status;
	int r = fd;

	/* An empty listing may have crossed a rename, which a second one cannot do as well. */
	for (int i = 0; i < 2 && r >= 0 && !mark.origin; i++) {
		share_forget_listing(fd, cred);
		r = SHARE(SEEK, cred, .fd = fd, .flags = SEEK_SET);
		r = r < 0 ? r : share_list(fd, cred, parse, &mark);
	}
	*ret_is_empty = fd >= 0 && !mark.origin;
	if (r >= 0)
		r = SHARE(STAT, cred, .fd = top, .flags = AT_STATX_DONT_SYNC, .buffer = &status);
	if (r < 0 || !mark.origin || mark.folder != status.stx_ino)
		return r < 0 && !is_absent(r) ? r : -ENOENT;
	*ret_mark = mark;
	return 0;
}

int mark_read(int top, const struct cred *cred, struct mark *ret_mark)
{
	bool is_empty;
	int r = read_folder(top, cred, ret_mark, &is_empty);

	if (r != -ENOENT || !is_empty)
		return r;
	/* The share's client may still know the name as the folder of an earlier lease. */
	share_forget_name(top, cred, LEASE_NAME);
	return read_folder(top, cred, ret_mark, &is_empty);
}

static int make_draft(int top, const struct cred *cred, const char *draft, mode_t mode, const struct mark *mark)
{
	char name[NAME_SIZE];
	auto_free char *path = path_join(draft, name_of(mark, name));
	int r = SHARE(MKDIR, cred, .fd = top, .name = draft, .mode = mode);

	if (r >= 0)
		r = SHARE(OPEN, cred, .fd = top, .name = path, .flags = O_WRONLY | O_CREAT | O_EXCL, .mode = 0444);
	return r < 0 ? r : SHARE(CLOSE, cred, .fd = r);
}

static void remove_folder(int top, const struct cred *cred, const char *folder, const struct mark *mark)
{
	auto_close int fd = share_open_folder(top, cred, folder);
	char name[NAME_SIZE];

	if (fd >= 0)
		SHARE(UNLINK, cred, .fd = fd, .name = name_of(mark, name));
	SHARE(UNLINK, cred, .fd = top, .name = folder, .flags = AT_REMOVEDIR);
}

/* A copy of a leased tree has a mark that nobody holds. It goes by its own name, which no live mark can have. */
static void remove_void(int top, const struct cred *cred, uint64_t folder)
{
	auto_close int fd = SHARE(OPEN, cred, .fd = top, .name = LEASE_NAME, .flags = O_RDONLY | O_DIRECTORY);
	struct mark mark = {0};
	char name[NAME_SIZE];

	if (fd >= 0 && share_list(fd, cred, parse, &mark) >= 0 && mark.origin && mark.folder != folder)
		SHARE(UNLINK, cred, .fd = fd, .name = name_of(&mark, name));
}

/* -ENOTEMPTY: something that is no lease stays in the way. */
static int place_draft(int top, const struct cred *cred, const char *draft, const struct mark *mark)
{
	struct mark found;
	int r = -ENOTEMPTY;

	for (int i = 0; i < ATTEMPTS && (r == -ENOTEMPTY || r == -EEXIST); i++) {
		r = SHARE(RENAME, cred, .fd = top, .name = draft, .fd2 = top, .name2 = LEASE_NAME);
		if (r >= 0)
			return 0;
		/*
		 * The client may remember that there was no lease. And a rename that reports failure may have happened.
		 */
		share_revalidate(top, cred, ".");
		if (mark_read(top, cred, &found) >= 0)
			return found.origin == mark->origin ? 0 : -EEXIST;
		remove_void(top, cred, mark->folder);
	}
	return r == -EEXIST ? -ENOTEMPTY : r;
}

/* The folder is filled under a hidden name, since a rename replaces only a folder that is empty. */
int mark_make(int top, const struct cred *cred, struct mark *mark)
{
	char draft[HIDDEN_NAME_SIZE];
	struct statx status;
	int r = SHARE(STAT, cred, .fd = top, .buffer = &status);

	if (r < 0)
		return r;
	mark->folder = status.stx_ino;
	gethostname(mark->host, HOST_SIZE - 1);
	mark->host[strcspn(mark->host, "./")] = '\0';
	hidden_name(mark->origin, mark->beat, draft);
	r = make_draft(top, cred, draft, 0755 | (status.stx_mode & S_ISVTX ? 0 : status.stx_mode & 0022), mark);
	if (r >= 0)
		r = place_draft(top, cred, draft, mark);
	if (r < 0)
		remove_folder(top, cred, draft, mark);
	return r;
}

/*
 * Changes or removes a mark. A node that finishes a dead holder's work may be asked to by a user who can only read, so
 * it then acts in the lease's folder as that folder's owner.
 */
static int act_on(int top, struct share_call *call)
{
	auto_close int fd = share_open_folder(top, call->cred, LEASE_NAME);
	struct statx status;

	call->fd = call->fd2 = fd;
	int r = fd < 0 ? fd : share_run(call);

	if (r == -EACCES && fd >= 0 && SHARE(STAT, call->cred, .fd = fd, .buffer = &status) >= 0) {
		auto_free struct cred *owner =
		        cred_confirm(&(struct cred){.uid = status.stx_uid, .gid = status.stx_gid});
		struct share_call again = *call;

		again.cred = owner;
		r = share_run(&again);
		if (r >= 0 && call->op == SHARE_UNLINK)
			SHARE(UNLINK, owner, .fd = top, .name = LEASE_NAME, .flags = AT_REMOVEDIR);
	} else if (r >= 0 && call->op == SHARE_UNLINK) {
		SHARE(UNLINK, call->cred, .fd = top, .name = LEASE_NAME, .flags = AT_REMOVEDIR);
	}
	return is_absent(r) ? -ESRCH : r;
}

int mark_change(int top, const struct cred *cred, const struct mark *mark, const struct mark *next)
{
	char from[NAME_SIZE], to[NAME_SIZE];

	return act_on(top, &(struct share_call){.op = SHARE_RENAME,
	                                        .cred = cred,
	                                        .name = name_of(mark, from),
	                                        .name2 = name_of(next, to)});
}

int mark_remove(int top, const struct cred *cred, const struct mark *mark)
{
	char name[NAME_SIZE];

	return act_on(top, &(struct share_call){.op = SHARE_UNLINK, .cred = cred, .name = name_of(mark, name)});
}

bool same_beat(const struct mark *a, const struct mark *b)
{
	return a->origin == b->origin && a->holder == b->holder && a->beat == b->beat;
}

int64_t beat_interval(int64_t lease_timeout)
{
	return MIN(lease_timeout / BEATS_PER_TIMEOUT, LONGEST_INTERVAL);
}
