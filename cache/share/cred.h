/* A caller's identity, and acting under it on one thread. */
#pragma once

#include "cache/util/util.h"

#include <sys/types.h>

struct cred {
	uint32_t id; /* its number in the index */
	uint32_t uid, gid;
	uint32_t group_count;
	uint32_t groups[];
};

struct cred *cred_new(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count);
size_t cred_size(const struct cred *cred);
/* Compares all but the id. */
bool cred_equal(const struct cred *a, const struct cred *b);
bool cred_in_group(const struct cred *cred, gid_t gid);
/* Whether it may give a file of its own that group, or keep the setgid bit with it. */
bool cred_may_set_group(const struct cred *cred, gid_t gid);

/* What the user database gives a user. */
struct cred *cred_of_user(uid_t uid);
/*
 * What is left of credentials that someone has claimed, once the user database is asked about each group. A process
 * that is not root gets its own.
 */
struct cred *cred_confirm(const struct cred *claimed);

/* Until cred_leave(), this thread has `cred`'s rights and no others. Call cred_leave() after a failure too. */
int cred_enter(const struct cred *cred);
/* The same for access to files, but the thread can still administer a mount. */
int cred_enter_as_admin(const struct cred *cred);
void cred_leave(void);
/* This process's own. */
const struct cred *cred_own(void);
