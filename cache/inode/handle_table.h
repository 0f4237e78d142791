/* The open files, in memory that outlives the daemon. The layout is a format: the next daemon may be newer. */
#pragma once

#include <stdatomic.h>

#include "cache/util/util.h"

#define HANDLE_TABLE_BITS 22

struct handle_table_entry {
	_Atomic uint64_t id; /* the handle's, or 0 */
	uint64_t ino;
	int32_t backing;
	uint32_t backing_cred;
};

struct handle_table_memory {
	uint32_t version, count;
	_Atomic uint64_t serial; /* of handles and listings */
	struct handle_table_entry entries[];
};

struct handle_table {
	struct handle_table_memory *memory;
	bool is_inherited;
	VEC(uint32_t) vacant;
};

/* `fd` is a memory file, or -1 for a handle table that ends with this process. */
int handle_table_open(int fd, struct handle_table **ret_handle_table);
void handle_table_close(struct handle_table *handle_table);
/* Returns the number of a vacant entry, or 0, which nothing reads. */
uint32_t handle_table_take(struct handle_table *handle_table);
void handle_table_give_back(struct handle_table *handle_table, uint32_t number);
