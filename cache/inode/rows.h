/* Inodes and names, and the counts that tie them together. */
#pragma once

#include "cache/inode/schema.h"
#include "cache/util/map.h"

#include <limits.h>

#define SEVERAL_QUEUES UINT32_MAX

/* An inode as calls work on it. */
struct inode {
	uint64_t ino;
	uint32_t flags; /* enum inode_flag */
	uint32_t mode, uid, gid, nlink;
	uint32_t markers; /* enum marker */
	uint64_t device, size;
	uint64_t allocated, stored; /* bytes on the share, and in extent rows */
	struct timespec atime, mtime, ctime;

	struct version seen;
	int64_t checked; /* when the share last confirmed `seen` */
	int64_t changed; /* when this node last changed it on the share: older observations are void */
	int64_t listed, acls_checked;
	/* When the server last said that a folder had not changed; when a racy file was first seen. */
	int64_t confirmed;

	uint32_t names, share_links;     /* the name rows that show it, and that hold it */
	uint32_t pending, pending_queue; /* the queue entries about it, all one user's; the last one's queue */
	uint32_t busy, busy_queue;       /* the queue entries in this folder, plus its busy subfolders */
	uint32_t kept;                   /* the same for local names */
	uint16_t volume;                 /* 0 on the device of the share's top */
	uint16_t barred; /* a folder: the users who may have come to it without the right, as bits; see gate.c */
	uint64_t first_seq, last_seq;
	uint64_t change, data_change, published; /* a count of local changes, and two earlier values of it */
	uint64_t charged;                        /* its part of that queue's bytes */
	uint64_t fingerprint;

	uint64_t parent; /* with `name`, where it was last shown */
	char name[NAME_MAX + 1];
};

struct cache;

/* Change the result in place: the next commit writes it back, and ends the pointer. NULL: there is none. */
struct inode *inode_get(struct cache *cache, uint64_t ino);
/* `ino` 0 takes the next number. */
struct inode *inode_new(struct cache *cache, uint64_t ino);
void inode_delete(struct cache *cache, struct inode *inode);
void rows_write_back(struct cache *cache);
struct loaded_inodes *loaded_inodes_new(void);
void loaded_inodes_free(struct loaded_inodes *loaded);
/* Where the mount shows it, relative to the mount, with `name` added if that is not NULL. */
char *inode_path(struct cache *cache, uint64_t ino, const char *name);
bool inode_is_beneath(struct cache *cache, uint64_t ino, uint64_t ancestor);
/* Records the version that the share has of it. */
void inode_set_seen(struct cache *cache, struct inode *inode, const struct version *version);

/* A name with no row reads as all zeros. */
struct name_row name_get(struct cache *cache, uint64_t folder, const char *text);
/* Also keeps the share link rows and the inodes' counts right. */
void name_put(struct cache *cache, uint64_t folder, const char *text, const struct name_row *name);
/* Records what the share has under a name as of now, which the mount shows too unless the name is pending. */
void name_hold(struct cache *cache, uint64_t folder, const char *text, uint64_t ino);
/* Makes a name that is about to be put show what the share holds, and tells the kernel if that is news. */
void name_revert(struct cache *cache, uint64_t folder, const char *text, struct name_row *name);
void name_doubt(struct cache *cache, uint64_t folder, const char *text);
bool folder_shows_nothing(struct cache *cache, uint64_t folder);

void folder_set_markers(struct cache *cache, struct inode *folder, unsigned markers);
/* Notes the marker that `inode`, as `name`, gives to a folder. */
void folder_note_marker(struct cache *cache, uint64_t folder, const char *name, const struct inode *inode);
void folder_add_busy(struct cache *cache, uint64_t folder, uint32_t queue);
void folder_drop_busy(struct cache *cache, uint64_t folder);

static inline bool is_folder(const struct inode *inode)
{
	return S_ISDIR(inode->mode);
}

/* What `stat` shows (promise 1). */
uint64_t inode_number(const struct inode *inode);

#define DOT_ENTRIES 2

/* A name's place in a listing, after the dots. It is a hash, so that it means the same to the mount's next daemon. */
uint64_t name_position(const char *text);

struct listed {
	uint64_t position;
	uint64_t value; /* the caller's */
};

void listed_sort(struct listed *items, size_t count);
