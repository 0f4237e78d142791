#include "cache/share/state_dir.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cache/share/acl.h"

#define NAME_SIZE 16

static int open_above(int root, const char *state_dir, const struct cred *cred)
{
	const char *slash = strrchr(state_dir, '/');
	auto_free char *path = xprintf("%.*s", slash ? (int)(slash - state_dir) : 0, state_dir);

	return share_open_folder(root, cred, path);
}

static int make_state_folder(int root, const char *state_dir, const struct cred *cred)
{
	const char *name = basename(state_dir);
	auto_close int above = open_above(root, state_dir, cred);
	int r = above < 0 ? above : SHARE(MKDIR, cred, .fd = above, .name = name, .mode = 01777);

	/* A default ACL may have narrowed the mode. */
	if (r >= 0)
		r = SHARE(CHMOD, cred, .fd = above, .name = name, .mode = 01777);
	return r == -EEXIST ? 0 : r;
}

static int open_state_folder(int root, const char *state_dir, const struct cred *cred, bool create)
{
	int fd = share_open_folder(root, cred, state_dir);

	if (fd != -ENOENT || !create)
		return fd;
	int r = make_state_folder(root, state_dir, NULL);

	if (r == -EACCES || r == -EPERM)
		r = make_state_folder(root, state_dir, cred);
	return r < 0 ? r : share_open_folder(root, cred, state_dir);
}

/* What is made in it must inherit nothing, since some of it becomes the user's files. */
static int make_user_folder(int state, const char *name, const struct cred *cred)
{
	int r = SHARE(MKDIR, cred, .fd = state, .name = name, .mode = 0700);

	if (r < 0)
		return r == -EEXIST ? 0 : r;
	SHARE(REMOVEXATTR, cred, .fd = state, .name = name, .name2 = DEFAULT_ACL);
	return SHARE(CHMOD, cred, .fd = state, .name = name, .mode = 0700);
}

static bool is_private(const struct statx *status, uint32_t uid)
{
	return S_ISDIR(status->stx_mode) && !(status->stx_mode & 0077) && (!uid || status->stx_uid == uid);
}

int state_dir_open(int root, const char *state_dir, const struct cred *cred, bool create, uid_t *ret_owner)
{
	auto_close int state = open_state_folder(root, state_dir, cred, create);
	char name[NAME_SIZE];
	struct statx status;

	snprintf(name, sizeof(name), "%" PRIu32, cred->uid);
	int r = state < 0 ? state : SHARE(STAT, cred, .fd = state, .name = name, .buffer = &status);

	if (state >= 0 && r == -ENOENT && create)
		r = make_user_folder(state, name, cred);
	auto_close int fd = r < 0 ? r : SHARE(OPEN, cred, .fd = state, .name = name, .flags = O_RDONLY | O_DIRECTORY);

	r = fd < 0 ? fd : SHARE(STAT, cred, .fd = fd, .buffer = &status);
	if (r < 0 || !is_private(&status, cred->uid))
		return r < 0 ? r : -EPERM;
	*ret_owner = status.stx_uid;
	return take_fd(&fd);
}

bool state_dir_can_exist(int root, const char *state_dir)
{
	auto_close int state = share_open_folder(root, NULL, state_dir);
	auto_close int above = state == -ENOENT ? open_above(root, state_dir, NULL) : -1;
	int r = state != -ENOENT ? state
	        : above < 0      ? above
	                         : SHARE(ACCESS, NULL, .fd = above, .name = ".", .mode = W_OK);

	return r != -ENOENT && r != -ENOTDIR && r != -ELOOP && r != -EACCES && r != -EPERM;
}

static int collect_uid(void *uids, const struct dirent64 *entry)
{
	char *end, name[NAME_SIZE];
	uint32_t uid = strtoul(entry->d_name, &end, 10);

	snprintf(name, sizeof(name), "%" PRIu32, uid);
	if (strcmp(name, entry->d_name) == 0 && uid != UINT32_MAX)
		VEC_PUSH(*(number_list *)uids, uid);
	return 0;
}

static int visit_user(int state, uint32_t uid, state_dir_visitor *visit, void *context)
{
	char name[NAME_SIZE];
	struct statx status;

	snprintf(name, sizeof(name), "%" PRIu32, uid);
	int r = SHARE(STAT, NULL, .fd = state, .name = name, .buffer = &status);

	if (r < 0 || !is_private(&status, uid) || (cred_own()->uid && cred_own()->uid != status.stx_uid))
		return r == -ENOENT ? 0 : MIN(r, 0);
	auto_free struct cred *owner = cred_confirm(&(struct cred){.uid = status.stx_uid, .gid = status.stx_uid});
	auto_close int fd = SHARE(OPEN, owner, .fd = state, .name = name, .flags = O_RDONLY | O_DIRECTORY);

	return fd < 0 ? fd : visit(context, fd, owner, uid);
}

int state_dir_visit(int root, const char *state_dir, uint32_t only, state_dir_visitor *visit, void *context)
{
	auto_close int state = SHARE(OPEN, NULL, .fd = root, .name = state_dir, .flags = O_RDONLY | O_DIRECTORY);
	number_list uids = {0};

	if (state < 0)
		return state == -ENOENT ? 0 : state;
	int r = share_list(state, NULL, collect_uid, &uids);

	/* One user's folder must not keep the others' from being seen. */
	VEC_FOREACH (uid, uids) {
		int result = only == UINT32_MAX || *uid == only ? visit_user(state, *uid, visit, context) : 0;

		r = r < 0 ? r : result;
	}
	free(uids.items);
	return r;
}

bool state_dir_trusts(const struct statx *status, uid_t owner)
{
	return status->stx_mode == (S_IFREG | 0600) && status->stx_nlink == 1 && status->stx_uid == owner;
}
