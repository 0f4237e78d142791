#include "cache/cred.h"

#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct cred *own;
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

static void learn_own(void)
{
	int count = getgroups(0, NULL);
	auto_free gid_t *groups = xcalloc(MAX(count, 0), sizeof(*groups));

	count = getgroups(count, groups);
	own = cred_new(geteuid(), getegid(), groups, MAX(count, 0));
}

/*
 * Raw system calls, because glibc's wrappers change every thread. The effective uid, rather than only the
 * filesystem uid, so that the capability to exceed quotas goes too.
 */
static int become(const struct cred *cred)
{
	if (syscall(SYS_setgroups, cred->group_count, cred->groups) < 0 ||
	    syscall(SYS_setresgid, -1, cred->gid, -1) < 0 || syscall(SYS_setresuid, -1, cred->uid, -1) < 0)
		return -errno;
	return 0;
}

int cred_enter(const struct cred *cred)
{
	pthread_once(&own_once, learn_own);
	if (!cred || cred_equal(cred, own))
		return 0;
	entered = true;
	return become(cred);
}

void cred_leave(void)
{
	if (!entered)
		return;
	entered = false;
	if (syscall(SYS_setresuid, -1, own->uid, -1) < 0 || become(own) < 0) {
		say("cannot take back the daemon's own credentials: %m");
		abort();
	}
}
