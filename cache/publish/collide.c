/* Gives a name without ever clobbering one, and settles it when another node got there first (promise 9). */
#include "cache/publish/internal.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define COMPARE_SIZE (256 * KIB)

typedef VEC(char *) name_list;

char *conflict_name(const char *name, unsigned number)
{
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	host[strcspn(host, "./")] = '\0';
	auto_free char *suffix = xprintf(".soakfs-conflict-%s-%u", host, number);

	return xprintf("%.*s%s", (int)(NAME_MAX - strlen(suffix)), name, suffix);
}

static int stat_now(struct publisher *p, const struct cred *cred, int folder, const char *name, struct statx *status)
{
	return NOW(p, STAT, cred, .fd = folder, .name = name, .flags = AT_STATX_FORCE_SYNC, .buffer = status);
}

static int unlink_source(struct publisher *p, struct rename *m)
{
	m->kept_source = m->may_keep_source;
	int r = m->kept_source ? 0 : NOW(p, UNLINK, m->cred, .fd = m->from, .name = m->from_name);

	return is_gone(r) ? 0 : r;
}

/* -EEXIST: the name is taken. */
static int rename_if_free(struct publisher *p, struct rename *m, const char *name)
{
	struct share_call call = {
	        .op = SHARE_RENAME, .cred = m->cred, .fd = m->from, .name = m->from_name, .fd2 = m->to, .name2 = name};
	struct statx status;
	int r;

	if (!p->no_rename_flags) {
		call.flags = RENAME_NOREPLACE;
		r = call_now(p, &call);
		if (r != -EINVAL)
			return r;
		p->no_rename_flags = true;
		call.flags = 0;
	}
	if (!m->is_folder && !m->is_open) {
		r = NOW(p, LINK, m->cred, .fd = m->from, .name = m->from_name, .fd2 = m->to, .name2 = name);
		if (r != -EMLINK && r != -EPERM && r != -EOPNOTSUPP && r != -ENOSYS)
			return r < 0 ? r : unlink_source(p, m);
	}
	/* This leaves a window of one round trip. A folder can only replace one that is empty. */
	r = stat_now(p, m->cred, m->to, name, &status);
	if (r != -ENOENT)
		return r < 0 ? r : -EEXIST;
	r = call_now(p, &call);
	return r == -ENOTEMPTY || r == -ENOTDIR || r == -EISDIR ? -EEXIST : r;
}

static int collect_name(void *context, const struct dirent64 *entry)
{
	VEC_PUSH(*(name_list *)context, xstrdup(entry->d_name));
	return 0;
}

/* Runs `visit` on each entry of a folder of ours that is on its way out, then removes the folder. */
static int empty_folder(struct publisher *p, const struct cred *cred, int above, const char *name,
                        int (*visit)(struct publisher *, const struct rename *, int, const char *),
                        const struct rename *context)
{
	name_list names = {0};
	int r = NOW(p, CHMOD, cred, .fd = above, .name = name, .mode = 0700);
	if (r < 0 && r != -EPERM)
		return r;
	auto_close int fd = NOW(p, OPEN, cred, .fd = above, .name = name, .flags = O_RDONLY | O_DIRECTORY);

	r = fd < 0 ? fd : share_list(fd, cred, collect_name, &names);
	VEC_FOREACH (entry, names) {
		if (r >= 0)
			r = visit(p, context, fd, *entry);
		free(*entry);
	}
	free(names.items);
	return r < 0 ? r : NOW(p, UNLINK, cred, .fd = above, .name = name, .flags = AT_REMOVEDIR);
}

static int remove_entry(struct publisher *p, const struct rename *context, int folder, const char *name)
{
	return remove_tree(p, context->cred, folder, name);
}

int remove_tree(struct publisher *p, const struct cred *cred, int folder, const char *name)
{
	struct statx status;
	/* Looking first lets a share that refuses every change still say that there is nothing to remove. */
	int r = NOW(p, STAT, cred, .fd = folder, .name = name, .buffer = &status);

	if (r >= 0 && S_ISDIR(status.stx_mode))
		r = empty_folder(p, cred, folder, name, remove_entry, &(struct rename){.cred = cred});
	else if (r >= 0)
		r = NOW(p, UNLINK, cred, .fd = folder, .name = name);
	return r == -ENOENT ? 0 : r;
}

static int merge_step(struct publisher *p, const struct rename *folders, int from, const char *name, uint32_t step)
{
	struct rename entry = {.cred = folders->cred,
	                       .from = from,
	                       .to = folders->to,
	                       .from_name = name,
	                       .name = name,
	                       .step = step,
	                       .disposable = folders->disposable,
	                       .merge = folders->merge,
	                       .path = folders->path};
	struct outcome outcome = {0};
	struct statx status;
	int r = NOW(p, STAT, entry.cred, .fd = from, .name = name, .buffer = &status);

	entry.is_folder = r >= 0 && S_ISDIR(status.stx_mode);
	/* Moving a folder rewrites its .. entry, which its own mode may forbid. */
	bool shut = entry.is_folder && !(status.stx_mode & 0200);

	if (shut)
		r = NOW(p, CHMOD, entry.cred, .fd = from, .name = name, .mode = status.stx_mode | 0200);
	if (r >= 0)
		r = rename_gently(p, &entry, &outcome);
	if (r >= 0 && shut && outcome.result == RESULT_DONE)
		r = NOW(p, CHMOD, entry.cred, .fd = entry.to, .name = name, .mode = status.stx_mode);
	if (outcome.name)
		VEC_PUSH(entry.merge->clashes, (struct clash){xprintf("%s/%s", entry.path, name), outcome.name});
	return r;
}

static int merge_entry(struct publisher *p, const struct rename *folders, int from, const char *name)
{
	return merge_step(p, folders, from, name, NONE);
}

/* Others see the names of a merged folder one by one, so they go in the order made (promise 4). */
static int merge_in_order(struct publisher *p, const struct rename *folders)
{
	uint32_t node = step_at(p, folders->step)->node, end = batch_group_end(p->batch, folders->step);
	int r = NOW(p, CHMOD, folders->cred, .fd = folders->from, .name = folders->from_name, .mode = 0700);
	if (r < 0 && r != -EPERM)
		return r;
	auto_close int from =
	        NOW(p, OPEN, folders->cred, .fd = folders->from, .name = folders->from_name, .flags = O_PATH);

	r = MIN(from, 0);
	for (uint32_t i = folders->step + 1; i < end && r >= 0; i++) {
		if (step_at(p, i)->folder == node)
			r = merge_step(p, folders, from, batch_text(p->batch, step_at(p, i)->name), i);
		/* An earlier attempt has moved it. If not, the listing that follows finds it. */
		r = r == -ENOENT ? 0 : r;
	}
	return r;
}

static int merge(struct publisher *p, const struct rename *m, struct outcome *outcome)
{
	struct rename folders = *m;
	auto_free char *path = m->merge ? xprintf("%s/%s", m->path, m->name) : xstrdup(m->name);
	auto_close int to = NOW(p, OPEN, m->cred, .fd = m->to, .name = m->name, .flags = O_PATH | O_DIRECTORY);
	if (to < 0)
		return to;
	if (!m->merge)
		p->hooks->unlock(p->context, &p->locked);
	folders.to = to;
	folders.merge = m->merge ? m->merge : outcome;
	folders.path = path;
	outcome->result = RESULT_MERGED;
	int r = m->step == NONE ? 0 : merge_in_order(p, &folders);

	return r < 0 ? r : empty_folder(p, m->cred, m->from, m->from_name, merge_entry, &folders);
}

/* What cannot be read counts as different. */
static bool same_content(struct publisher *p, const struct rename *m, const struct statx *ours,
                         const struct statx *theirs)
{
	if ((ours->stx_mode ^ theirs->stx_mode) & S_IFMT || ours->stx_size != theirs->stx_size)
		return false;
	auto_free char *left = xrealloc(NULL, COMPARE_SIZE);
	auto_free char *right = xrealloc(NULL, COMPARE_SIZE);
	int64_t size;

	if (S_ISLNK(ours->stx_mode)) {
		size = NOW(p, READLINK, m->cred, .fd = m->from, .name = m->from_name, .buffer = left, .size = PATH_MAX);
		return size >= 0 &&
		       NOW(p, READLINK, m->cred, .fd = m->to, .name = m->name, .buffer = right, .size = PATH_MAX) ==
		               size &&
		       memcmp(left, right, size) == 0;
	}
	if (!S_ISREG(ours->stx_mode) || !ours->stx_size)
		return ours->stx_rdev_major == theirs->stx_rdev_major && ours->stx_rdev_minor == theirs->stx_rdev_minor;
	auto_close int a = NOW(p, OPEN, m->cred, .fd = m->from, .name = m->from_name, .flags = O_RDONLY);
	auto_close int b = NOW(p, OPEN, m->cred, .fd = m->to, .name = m->name, .flags = O_RDONLY);

	for (uint64_t offset = 0; a >= 0 && b >= 0; offset += size) {
		size = NOW(p, READ, m->cred, .fd = a, .buffer = left, .size = COMPARE_SIZE, .offset = offset);
		if (size < 0 ||
		    NOW(p, READ, m->cred, .fd = b, .buffer = right, .size = COMPARE_SIZE, .offset = offset) != size ||
		    memcmp(left, right, size) != 0)
			break;
		if (!size)
			return true;
	}
	return false;
}

static int put_beside(struct publisher *p, struct rename *m, struct outcome *outcome)
{
	for (unsigned number = 1;; number++) {
		char *name = conflict_name(m->name, number);
		int r = rename_if_free(p, m, name);

		if (r >= 0) {
			outcome->result = RESULT_BESIDE;
			outcome->name = name;
			return 0;
		}
		free(name);
		if (r != -EEXIST)
			return r;
	}
}

int rename_gently(struct publisher *p, struct rename *m, struct outcome *outcome)
{
	struct statx ours, theirs;
	int r = rename_if_free(p, m, m->name);
	if (r != -EEXIST)
		return r;
	r = stat_now(p, m->cred, m->from, m->from_name, &ours);
	if (r < 0)
		return r;
	r = stat_now(p, m->cred, m->to, m->name, &theirs);
	if (r < 0)
		return is_gone(r) ? -EAGAIN : r;
	/* An earlier attempt made the link, or another publisher has moved the folder and the client is behind. */
	if (ours.stx_ino == theirs.stx_ino)
		return S_ISDIR(ours.stx_mode) ? 0 : unlink_source(p, m);
	if (S_ISDIR(ours.stx_mode))
		return S_ISDIR(theirs.stx_mode) ? merge(p, m, outcome) : put_beside(p, m, outcome);
	/* All nodes must lock one file (promise 8), and an empty one has nothing to lose. */
	if ((m->is_lock && !ours.stx_size && S_ISREG(theirs.stx_mode)) || same_content(p, m, &ours, &theirs)) {
		outcome->result = RESULT_OTHER;
		outcome->version = version_of(&theirs);
	} else if (m->disposable) {
		outcome->result = RESULT_DROPPED;
	} else {
		return put_beside(p, m, outcome);
	}
	return unlink_source(p, m);
}
