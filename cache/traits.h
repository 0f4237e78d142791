/* What kind of share it is, and what may be relied on there. */
#pragma once

#include <sys/types.h>

#include "cache/util.h"

enum trust {
	TRUST_UNKNOWN,
	TRUST_GIVEN,
	TRUST_REFUSED, /* the built-in rules absorb nothing */
};

/* It is stored, for a daemon that starts while the share hangs. */
struct traits {
	uint8_t xattrs, user_xattrs, acls, nfs4_acls;
	uint8_t trust;
	uint8_t allocations_known, allocations_made; /* a bit for each kind of fallocate */

	uint8_t is_nfs4;
	uint8_t keeps_attributes; /* its client does not ask for them again at an open */
	uint8_t sends_umask;      /* apart from the mode, so that an inherited ACL can take its place */
	uint8_t places_by_folder; /* a file gets its striping, pool or storage class from the folder that it is made in
	                           */
	uint64_t device;
};

struct cache;
struct op;

/* `asks`: the share is new to this mount. */
void traits_learn(struct cache *cache, bool asks);
void traits_save(struct cache *cache);
/*
 * Returns whether the built-in rules may absorb. On a kind of share that is not tested, the first caller's folder is
 * used to find that out: then it returns -ERESTART.
 */
int traits_allow_absorbing(struct op *op, uint64_t folder);

/* The same, for whether the share lets the caller, who is root, give files away. `folder` need not be published. */
int traits_allow_chown(struct op *op, uint64_t folder);
