#include "tests/simshare/identity.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cache/util/util.h"

#define NOBODY 65534

static _Atomic bool root_squash;

/* A new thread inherits its creator's credentials, so it sets each of them once before it trusts these. */
static _Thread_local struct {
	int64_t uid, gid, umask;
	int capable;
} current = {-1, -1, -1, -1};

int identity_init(void)
{
	if (setgroups(0, NULL) < 0)
		return -errno;
	return checked(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP));
}

void identity_squash_root(bool on)
{
	root_squash = on;
}

bool identity_set_capable(bool capable)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
	bool before = current.capable != 0;

	if (current.capable == capable)
		return before;
	syscall(SYS_capget, &header, sets);
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		sets[i].effective = capable ? sets[i].permitted : 0;
	syscall(SYS_capset, &header, sets);
	current.capable = capable;
	return before;
}

void identity_assume(fuse_req_t req)
{
	const struct fuse_ctx *caller = fuse_req_ctx(req);
	bool squashed = root_squash && caller->uid == 0;
	uid_t uid = squashed ? NOBODY : caller->uid;
	gid_t gid = root_squash && caller->gid == 0 ? NOBODY : caller->gid;

	if (current.uid != uid || current.gid != gid) {
		identity_set_capable(true);
		setfsuid(uid);
		setfsgid(gid);
		current.uid = uid;
		current.gid = gid;
	}
	identity_set_capable(!squashed);
}

void identity_assume_umask(fuse_req_t req)
{
	mode_t mask = fuse_req_ctx(req)->umask;

	if (current.umask != mask)
		umask(mask);
	current.umask = mask;
}
