#include "tests/unit/scratch.h"

#include "cache/db/disk.h"
#include "tests/unit/suite.h"

#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

char *scratch_path;
int scratch;
static _Atomic int calls_left;
static atomic_bool has_fired;

void scratch_setup(void)
{
	scratch_path = xprintf("%s/soakfs-unit-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
	ck_assert_ptr_nonnull(mkdtemp(scratch_path));
	scratch = open(scratch_path, O_RDONLY | O_DIRECTORY);
	ck_assert_int_ge(scratch, 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
	return remove(path);
}

void scratch_teardown(void)
{
	disk_fault = NULL;
	share_fault = NULL;
	close(scratch);
	ck_assert_int_eq(nftw(scratch_path, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
	free(scratch_path);
}

void flip_bit(const char *path, uint64_t offset)
{
	auto_close int fd = openat(scratch, path, O_RDWR);
	char byte;

	ck_assert_int_eq(pread(fd, &byte, 1, offset), 1);
	byte ^= 0x10;
	ck_assert_int_eq(pwrite(fd, &byte, 1, offset), 1);
}

void fault_arm(unsigned number)
{
	calls_left = number;
	has_fired = has_fired && !number;
}

bool fault_has_fired(void)
{
	return has_fired;
}

int fault_on_disk(void)
{
	if (atomic_fetch_sub(&calls_left, 1) != 1)
		return 0;
	has_fired = true;
	return -EIO;
}

int fault_on_share(const struct share_call *call)
{
	return fault_on_disk();
}
