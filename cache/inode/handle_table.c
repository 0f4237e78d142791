#include "cache/inode/handle_table.h"

#include <sys/mman.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define ENTRY_LIMIT ((size_t)1 << HANDLE_TABLE_BITS)
/* Only the pages that have been used cost memory. */
#define MEMORY_SIZE (sizeof(struct handle_table_memory) + ENTRY_LIMIT * sizeof(struct handle_table_entry))

int handle_table_open(int fd, struct handle_table **ret_handle_table)
{
	if (fd >= 0 && ftruncate(fd, MEMORY_SIZE) < 0)
		return -errno;
	struct handle_table_memory *memory =
	        mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE,
	             MAP_NORESERVE | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	struct handle_table *handle_table = xcalloc(1, sizeof(*handle_table));

	*handle_table = (struct handle_table){.memory = memory, .is_inherited = memory->version};
	if (memory->version > FORMAT_VERSION) {
		handle_table_close(handle_table);
		return -EPROTONOSUPPORT;
	}
	memory->version = FORMAT_VERSION;
	memory->count = MAX(memory->count, 1);
	for (uint32_t number = 1; number < memory->count; number++)
		if (!memory->entries[number].id)
			handle_table_give_back(handle_table, number);
	*ret_handle_table = handle_table;
	return 0;
}

void handle_table_close(struct handle_table *handle_table)
{
	if (!handle_table)
		return;
	munmap(handle_table->memory, MEMORY_SIZE);
	free(handle_table->vacant.items);
	free(handle_table);
}

uint32_t handle_table_take(struct handle_table *handle_table)
{
	if (handle_table->vacant.count)
		return handle_table->vacant.items[--handle_table->vacant.count];
	/* Beyond the limit a file is served, but not handed on. */
	return handle_table->memory->count < ENTRY_LIMIT ? handle_table->memory->count++ : 0;
}

void handle_table_give_back(struct handle_table *handle_table, uint32_t number)
{
	if (number)
		VEC_PUSH(handle_table->vacant, number);
}
