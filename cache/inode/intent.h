/* Why a name is looked up. FUSE does not say, but /proc shows the system call that the caller waits in. */
#pragma once

#include "cache/util/util.h"

struct intent {
	bool is_known;
	bool is_hidden;    /* the call cannot be seen, or is none of the usual ones */
	bool makes_name;   /* one that must be new */
	bool takes_handle; /* O_PATH */
	int opens;         /* R_OK and W_OK: what it may open the file for, or connect to it for */
	uint64_t new_path; /* where the caller has the path of the new name, until that is read */
	uint64_t new_name; /* a hash of its last part; 0 if that is not known */
};

struct op;

/*
 * Sets `op->intent`, in which a hidden call may open for anything. It returns -ERESTART if it had to let the lock go.
 */
int intent_find(struct op *op);

/* Whether the call may be making this name, and not just passing it on the way. The intent must be known. */
bool intent_may_make(const struct intent *intent, const char *name);
