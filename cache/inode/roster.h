/* The open files, in memory that outlives the daemon. The layout is a format: the next daemon may be newer. */
#pragma once

#include <stdatomic.h>

#include "cache/util/util.h"

#define ROSTER_BITS 22

struct roster_entry {
	_Atomic uint64_t id; /* the handle's, or 0 */
	uint64_t ino;
	int32_t backing;
	uint32_t backing_cred;
};

struct roster_memory {
	uint32_t version, count;
	_Atomic uint64_t serial; /* of handles and listings */
	struct roster_entry entries[];
};

struct roster {
	struct roster_memory *memory;
	bool is_inherited;
	VEC(uint32_t) vacant;
};

/* `fd` is a memory file, or -1 for a roster that ends with this process. */
int roster_open(int fd, struct roster **ret_roster);
void roster_close(struct roster *roster);
/* Returns the number of a vacant entry, or 0, which nothing reads. */
uint32_t roster_take(struct roster *roster);
void roster_give_back(struct roster *roster, uint32_t number);
