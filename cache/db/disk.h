/* All I/O on the cache disk. Files are named by number, and begin with a label that gives their format. */
#pragma once

#include "cache/util/util.h"

/* Tests set this. It runs before each call, and a negative errno from it fails the call. */
extern int (*_Atomic disk_fault)(void);
int disk_gate(void);

struct label {
	char magic[12];
	uint32_t version;
};

/* Opens the folder `name` in `parent`, making it if need be. */
int disk_folder(int parent, const char *name);
/* Makes an empty, labelled file and returns its descriptor. */
int disk_create(int folder, uint64_t number, const struct label *label);
/* -EBADMSG: the label is missing or another kind's. -EPROTONOSUPPORT: the format is newer than this program. */
int disk_open(int folder, uint64_t number, const struct label *label);
int disk_remove(int folder, uint64_t number);
int disk_list(int folder, number_list *ret_numbers);
int64_t disk_size(int fd);
/* These transfer all of `size` or fail. Reading past the end gives -EBADMSG. */
int disk_read(int fd, void *buffer, size_t size, uint64_t offset);
int disk_write(int fd, const void *buffer, size_t size, uint64_t offset);
int disk_sync(int fd);

/* These copy the start of a file into a new one, durably and with its holes. */
int disk_copy(int from, uint64_t size, int folder, const char *name);
int disk_copy_numbered(int from, uint64_t size, int folder, uint64_t number);
bool disk_is_unlinked(int fd);
