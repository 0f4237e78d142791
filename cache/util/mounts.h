/* This process's table of mounts. Reading it asks no filesystem. */
#pragma once

#include <sys/types.h>

#include "cache/util/util.h"

#define FS_TYPE "fuse.soakfs"

struct mount_entry {
	unsigned id, parent;
	dev_t device;
	char *root; /* the folder of the filesystem that it shows */
	char *path, *type, *source, *options;
};

typedef VEC(struct mount_entry) mount_list;

mount_list mounts_read(void);
/* The table of another process, given by its name in /proc. */
mount_list mounts_read_of(const char *process);
void mounts_clear(mount_list *mounts);
#define auto_mounts __attribute__((cleanup(mounts_clear)))

/* The mount that a canonical path is on, or NULL. With `beneath`, the one that soakfs covers there. */
const struct mount_entry *mount_of(const mount_list *mounts, const char *path, bool beneath);
bool mount_uses_kerberos(const struct mount_entry *mount);
bool mount_is_fuse(const struct mount_entry *mount);
bool mount_is_local(const struct mount_entry *mount);
/* Whether it is a nested export, which NFS mounts by itself for whoever crosses into it. */
bool mount_is_crossing(const mount_list *mounts, const struct mount_entry *mount);
/* These two take NULL. */
bool mount_is_autofs(const struct mount_entry *mount);
const struct mount_entry *mount_parent(const mount_list *mounts, const struct mount_entry *child);
bool is_on_soakfs(const char *path);
/* What the share at `path` is mounted from. The caller frees it. */
char *mount_source(const char *path);
