#include "cache/share/cred.h"

#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <pwd.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct cred *own;
static bool can_switch;
static pthread_once_t own_once = PTHREAD_ONCE_INIT;
static _Thread_local bool entered;

struct cred *cred_new(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count)
{
	struct cred *cred = xcalloc(1, sizeof(*cred) + group_count * sizeof(*groups));

	*cred = (struct cred){.uid = uid, .gid = gid, .group_count = group_count};
	for (size_t i = 0; i < group_count; i++)
		cred->groups[i] = groups[i];
	return cred;
}

size_t cred_size(const struct cred *cred)
{
	return sizeof(*cred) + cred->group_count * sizeof(*cred->groups);
}

bool cred_equal(const struct cred *a, const struct cred *b)
{
	return a->uid == b->uid && a->gid == b->gid && a->group_count == b->group_count &&
	       memcmp(a->groups, b->groups, a->group_count * sizeof(*a->groups)) == 0;
}

bool cred_in_group(const struct cred *cred, gid_t gid)
{
	for (uint32_t i = 0; i < cred->group_count; i++)
		if (cred->groups[i] == gid)
			return true;
	return cred->gid == gid;
}

bool cred_may_set_group(const struct cred *cred, gid_t gid)
{
	return !cred->uid || cred_in_group(cred, gid);
}

static void learn_own(void)
{
	int count = getgroups(0, NULL);
	auto_free gid_t *groups = xcalloc(MAX(count, 0), sizeof(*groups));

	count = getgroups(count, groups);
	own = cred_new(geteuid(), getegid(), groups, MAX(count, 0));
	can_switch = syscall(SYS_setgroups, own->group_count, own->groups) >= 0;
}

/*
 * Raw system calls, because glibc's wrappers change every thread. The effective uid, rather than only the
 * filesystem uid, so that the capability to exceed quotas goes too.
 */
static int exec_program(const struct cred *cred)
{
	if (syscall(SYS_setgroups, cred->group_count, cred->groups) < 0 ||
	    syscall(SYS_setresgid, -1, cred->gid, -1) < 0 || syscall(SYS_setresuid, -1, cred->uid, -1) < 0)
		return -errno;
	return 0;
}

const struct cred *cred_own(void)
{
	pthread_once(&own_once, learn_own);
	return own;
}

#define NO_GROUP 65534
#define ENTRY_ROOM (64 * KIB)

/* A user whom the database does not know has only a group of the same number, unless that is somebody's. */
struct cred *cred_of_user(uid_t uid)
{
	auto_free char *room = xrealloc(NULL, ENTRY_ROOM);
	auto_free gid_t *groups = xcalloc(NGROUPS_MAX, sizeof(*groups));
	struct passwd user, *found_user = NULL;
	struct group group, *found_group = NULL;
	int count = NGROUPS_MAX;

	getpwuid_r(uid, &user, room, ENTRY_ROOM, &found_user);
	if (found_user)
		return cred_new(uid, user.pw_gid, groups,
		                MAX(getgrouplist(user.pw_name, user.pw_gid, groups, &count), 0));
	bool is_free = getgrgid_r(uid, &group, room, ENTRY_ROOM, &found_group) == 0 && !found_group;

	return cred_new(uid, is_free ? uid : NO_GROUP, NULL, 0);
}

struct cred *cred_confirm(const struct cred *claimed)
{
	if (cred_own()->uid)
		return cred_new(own->uid, own->gid, own->groups, own->group_count);
	auto_free struct cred *rights = cred_of_user(claimed->uid);
	struct cred *cred = cred_new(claimed->uid, claimed->gid, claimed->groups, claimed->group_count);

	if (claimed->uid) {
		cred->gid = cred_in_group(rights, claimed->gid) ? claimed->gid : rights->gid;
		cred->group_count = 0;
		for (uint32_t i = 0; i < claimed->group_count; i++)
			if (cred_in_group(rights, claimed->groups[i]))
				cred->groups[cred->group_count++] = claimed->groups[i];
	}
	return cred;
}

int cred_enter(const struct cred *cred)
{
	if (!cred || cred_equal(cred, cred_own()))
		return 0;
	/* As under `run`. Its one user's groups are fixed, though those of a thread that has ended read as none. */
	if (!can_switch)
		return cred->uid == own->uid ? 0 : -EPERM;
	entered = true;
	return exec_program(cred);
}

int cred_enter_as_admin(const struct cred *cred)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	int r = cred_enter(cred);

	if (r < 0 || !cred->uid)
		return r;
	if (syscall(SYS_capget, &header, sets) < 0)
		return -errno;
	sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective |= CAP_TO_MASK(CAP_SYS_ADMIN);
	return checked(syscall(SYS_capset, &header, sets));
}

void cred_leave(void)
{
	if (!entered)
		return;
	entered = false;
	if (syscall(SYS_setresuid, -1, own->uid, -1) < 0 || exec_program(own) < 0) {
		log_line("cannot take back the daemon's own credentials: %m");
		abort();
	}
}
