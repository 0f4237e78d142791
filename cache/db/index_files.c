#include "cache/db/index_files.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOURNALS_NAME "journal"
#define PART_NAME INDEX_NAME ".part"

/* Whoever can write there decides what the daemon does, and as whom. */
static int open_folder(const char *path)
{
	auto_close int fd = checked(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return fd < 0 ? fd : -errno;
	return status.st_uid == geteuid() && !(status.st_mode & 0022) ? take_fd(&fd) : -EPERM;
}

static int make_folder(const char *path)
{
	auto_free char *copy = xstrdup(path);

	mkdir(dirname(copy), 0755);
	mkdir(path, 0700);
	return open_folder(path);
}

bool index_files_exist(const char *path)
{
	auto_close int folder = open_folder(path);

	return folder >= 0 && faccessat(folder, INDEX_NAME, F_OK, 0) >= 0;
}

int index_files_journals(const char *path)
{
	auto_close int folder = open_folder(path);

	return folder < 0 ? folder : disk_folder(folder, JOURNALS_NAME);
}

int index_files_sync(const char *path)
{
	auto_close int folder = open_folder(path);

	return folder < 0 ? folder : disk_sync(folder);
}

static int copy_tables(int tables, int folder)
{
	int64_t size = disk_size(tables);
	int r = size < 0 ? size : disk_copy(tables, size, folder, PART_NAME);

	if (r >= 0)
		r = checked(renameat(folder, PART_NAME, folder, INDEX_NAME));
	return r < 0 ? r : disk_sync(folder);
}

static int copy_journal(const struct journal *journal, int folder)
{
	auto_close int journals = disk_folder(folder, JOURNALS_NAME);

	return journals < 0 ? journals : disk_copy_numbered(journal->fd, journal->end, journals, journal->number);
}

int index_files_copy(int tables, const struct journal *journal, const char *path)
{
	auto_close int folder = make_folder(path);
	int r = folder < 0 ? folder : copy_journal(journal, folder);

	return r < 0 ? r : copy_tables(tables, folder);
}

int index_files_clone(const char *from, const char *path)
{
	auto_free char *file = path_join(from, INDEX_NAME);
	auto_close int tables = checked(open(file, O_RDONLY | O_CLOEXEC));
	auto_close int journals = tables < 0 ? tables : index_files_journals(from);
	auto_close int folder = journals < 0 ? journals : make_folder(path);
	number_list numbers = {0};
	int r = folder < 0 ? folder : disk_list(journals, &numbers);

	VEC_FOREACH (number, numbers) {
		struct journal journal = {.fd = -1};

		/* One that is not whole is missed only if the tables name it. */
		if (r >= 0 && journal_open(journals, *number, &journal) >= 0)
			r = copy_journal(&journal, folder);
		closep(&journal.fd);
	}
	free(numbers.items);
	return r < 0 ? r : copy_tables(tables, folder);
}

void index_files_remove(const char *path)
{
	auto_close int folder = open_folder(path);
	auto_close int journals = folder < 0 ? folder : disk_folder(folder, JOURNALS_NAME);
	number_list numbers = {0};

	if (journals < 0 || (unlinkat(folder, INDEX_NAME, 0) < 0 && errno != ENOENT))
		return;
	disk_list(journals, &numbers);
	VEC_FOREACH (number, numbers)
		disk_remove(journals, *number);
	free(numbers.items);
}
