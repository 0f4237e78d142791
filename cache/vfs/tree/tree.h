/* The calls on names, attributes and listings. Each returns a negative errno on failure. */
#pragma once

#include "cache/batch/batch.h"
#include "cache/inode/cache.h"

/* What the kernel is told of an inode, and for how long it may keep that. `ino` 0: there is none. */
struct entry_reply {
	uint64_t ino;
	struct stat status;
	int64_t status_valid, name_valid;
};

struct forgotten {
	uint64_t ino, lookups;
};

/* Whatever finds or makes a name counts one lookup of its inode, until tree_forget(). */
int tree_lookup(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name,
                struct entry_reply *ret_found);
void tree_forget(struct cache *cache, const struct forgotten *list, size_t count);

struct create_args {
	uint64_t folder;
	const char *name;
	mode_t mode, umask;
	dev_t device;
	const char *target; /* of a symlink */
	bool opens;
	int open_flags;
};

struct opened;

int tree_make(struct cache *cache, const struct caller *caller, const struct create_args *args,
              struct entry_reply *ret_found, struct opened *ret_opened);
int tree_link(struct cache *cache, const struct caller *caller, uint64_t ino, uint64_t folder, const char *name,
              struct entry_reply *ret_found);
int tree_remove(struct cache *cache, const struct caller *caller, uint64_t folder, const char *name, bool is_folder);
int tree_rename(struct cache *cache, const struct caller *caller, uint64_t from_folder, const char *from_name,
                uint64_t folder, const char *name, unsigned flags);

struct setting {
	unsigned set; /* enum attribute */
	mode_t mode;
	uid_t uid;
	gid_t gid;
	uint64_t size;
	struct timespec times[2]; /* as for utimensat() */
	uint64_t handle;          /* 0: by name */
};

int tree_stat(struct cache *cache, const struct caller *caller, uint64_t ino, struct entry_reply *ret_found);
int tree_set(struct cache *cache, const struct caller *caller, uint64_t ino, const struct setting *setting,
             struct entry_reply *ret_found);
int tree_readlink(struct cache *cache, const struct caller *caller, uint64_t ino, char target[static PATH_MAX]);
struct statfs;
int tree_statfs(struct cache *cache, const struct caller *caller, uint64_t ino, struct statfs *ret_status);
/* `wanted` is as for access(). */
int tree_access(struct cache *cache, const struct caller *caller, uint64_t ino, int wanted);

/* These return -ENOSYS where the share has no extended attributes of any kind. `name` NULL lists them. */
int64_t tree_get_xattr(struct cache *cache, const struct caller *caller, uint64_t ino, const char *name, void *value,
                       size_t size);
/* `value` NULL removes it. */
int tree_set_xattr(struct cache *cache, const struct caller *caller, uint64_t ino, const char *name, const void *value,
                   size_t size, int flags);

struct listing_request {
	uint64_t folder, listing, position;
	bool with_inodes;
	/* Returns whether the entry fitted. With `counted`, that counts as a lookup; without, only its type holds. */
	bool (*emit)(void *context, const char *name, const struct entry_reply *found, bool counted, uint64_t next);
	void *context;
};

/* Returns a number for a reader of a folder, whose positions hold until it starts over. */
int64_t tree_open_listing(struct cache *cache, const struct caller *caller, uint64_t folder);
int tree_list(struct cache *cache, const struct caller *caller, const struct listing_request *request);
void tree_close_listing(struct cache *cache, uint64_t listing);
