#include "cache/db/disk.h"
#include "cache/util/lock.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_LENGTH 16

int (*_Atomic disk_fault)(void);

int disk_gate(void)
{
	int (*fault)(void) = disk_fault;

	return fault ? fault() : 0;
}

static const char *name_of(uint64_t number, char name[static NAME_LENGTH + 1])
{
	snprintf(name, NAME_LENGTH + 1, "%016" PRIx64, number);
	return name;
}

static int open_in(int folder, const char *name, int flags)
{
	int r = disk_gate();

	return r < 0 ? r : checked(openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW, 0600));
}

int disk_folder(int parent, const char *name)
{
	if (mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
		return -errno;
	return open_in(parent, name, O_RDONLY | O_DIRECTORY);
}

int disk_create(int folder, uint64_t number, const struct label *label)
{
	char name[NAME_LENGTH + 1];
	auto_close int fd = open_in(folder, name_of(number, name), O_RDWR | O_CREAT | O_TRUNC);
	if (fd < 0)
		return fd;
	int r = disk_write(fd, label, sizeof(*label), 0);

	return r < 0 ? r : take_fd(&fd);
}

int disk_open(int folder, uint64_t number, const struct label *label)
{
	char name[NAME_LENGTH + 1];
	struct label found;
	auto_close int fd = open_in(folder, name_of(number, name), O_RDWR);

	if (fd == -EROFS)
		fd = open_in(folder, name, O_RDONLY);
	if (fd < 0)
		return fd;
	int r = disk_read(fd, &found, sizeof(found), 0);
	if (r < 0)
		return r;
	if (memcmp(found.magic, label->magic, sizeof(found.magic)) != 0)
		return -EBADMSG;
	return found.version > label->version ? -EPROTONOSUPPORT : take_fd(&fd);
}

int disk_remove(int folder, uint64_t number)
{
	char name[NAME_LENGTH + 1];
	int r = disk_gate();

	return r < 0 ? r : checked(unlinkat(folder, name_of(number, name), 0));
}

int disk_list(int folder, number_list *ret_numbers)
{
	auto_close int fd = open_in(folder, ".", O_RDONLY | O_DIRECTORY);
	if (fd < 0)
		return fd;
	DIR *stream = fdopendir(fd);
	if (!stream)
		return -errno;
	take_fd(&fd);
	for (struct dirent *entry; errno = 0, (entry = readdir(stream));) {
		char *end;
		uint64_t number = strtoull(entry->d_name, &end, 16);

		if (!*end && end - entry->d_name == NAME_LENGTH)
			VEC_PUSH(*ret_numbers, number);
	}
	int r = -errno;

	closedir(stream);
	return r;
}

int64_t disk_size(int fd)
{
	struct stat status;

	return fstat(fd, &status) < 0 ? -errno : status.st_size;
}

int disk_read(int fd, void *buffer, size_t size, uint64_t offset)
{
	int64_t r = disk_gate();

	for (size_t done = 0; r >= 0 && done < size; done += r) {
		r = checked(pread(fd, (char *)buffer + done, size - done, offset + done));
		if (r == 0)
			return -EBADMSG;
	}
	return MIN(r, 0);
}

int disk_write(int fd, const void *buffer, size_t size, uint64_t offset)
{
	int64_t r = disk_gate();

	for (size_t done = 0; r >= 0 && done < size; done += r)
		r = checked(pwrite(fd, (const char *)buffer + done, size - done, offset + done));
	return MIN(r, 0);
}

int disk_sync(int fd)
{
	assert_may_block();
	int r = disk_gate();

	return r < 0 ? r : checked(fdatasync(fd));
}

static int copy_range(int from, int to, off_t start, off_t end)
{
	int64_t r = checked(lseek(to, start, SEEK_SET));

	while (r >= 0 && start < end)
		if (!(r = checked(sendfile(to, from, &start, end - start))))
			r = -EBADMSG;
	return MIN(r, 0);
}

int disk_copy(int from, uint64_t size, int folder, const char *name)
{
	auto_close int fd = open_in(folder, name, O_WRONLY | O_CREAT | O_TRUNC);
	int r = fd < 0 ? fd : checked(ftruncate(fd, size));

	for (int64_t start, end = 0; r >= 0 && (uint64_t)end < size;) {
		start = checked(lseek(from, end, SEEK_DATA));
		end = start < 0 ? start : checked(lseek(from, start, SEEK_HOLE));
		if (start == -ENXIO)
			break;
		r = end < 0 ? end : copy_range(from, fd, start, MIN(end, (int64_t)size));
	}
	r = r < 0 ? r : disk_sync(fd);
	if (r < 0)
		unlinkat(folder, name, 0);
	return r;
}

int disk_copy_numbered(int from, uint64_t size, int folder, uint64_t number)
{
	char name[NAME_LENGTH + 1];
	int r = disk_copy(from, size, folder, name_of(number, name));

	return r < 0 ? r : disk_sync(folder);
}

bool disk_is_unlinked(int fd)
{
	struct stat status;

	return fstat(fd, &status) >= 0 && !status.st_nlink;
}
