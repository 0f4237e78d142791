#include "cache/inode/roster.h"

#include <sys/mman.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define ENTRY_LIMIT ((size_t)1 << ROSTER_BITS)
/* Only the pages that have been used cost memory. */
#define MEMORY_SIZE (sizeof(struct roster_memory) + ENTRY_LIMIT * sizeof(struct roster_entry))

int roster_open(int fd, struct roster **ret_roster)
{
	if (fd >= 0 && ftruncate(fd, MEMORY_SIZE) < 0)
		return -errno;
	struct roster_memory *memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE,
	                                    MAP_NORESERVE | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	struct roster *roster = xcalloc(1, sizeof(*roster));

	*roster = (struct roster){.memory = memory, .is_inherited = memory->version};
	if (memory->version > FORMAT_VERSION) {
		roster_close(roster);
		return -EPROTONOSUPPORT;
	}
	memory->version = FORMAT_VERSION;
	memory->count = MAX(memory->count, 1);
	for (uint32_t number = 1; number < memory->count; number++)
		if (!memory->entries[number].id)
			roster_give_back(roster, number);
	*ret_roster = roster;
	return 0;
}

void roster_close(struct roster *roster)
{
	if (!roster)
		return;
	munmap(roster->memory, MEMORY_SIZE);
	free(roster->vacant.items);
	free(roster);
}

uint32_t roster_take(struct roster *roster)
{
	if (roster->vacant.count)
		return roster->vacant.items[--roster->vacant.count];
	/* Beyond the limit a file is served, but not handed on. */
	return roster->memory->count < ENTRY_LIMIT ? roster->memory->count++ : 0;
}

void roster_give_back(struct roster *roster, uint32_t number)
{
	if (number)
		VEC_PUSH(roster->vacant, number);
}
