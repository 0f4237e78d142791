/* The inode and name rows, and the counts that tie them together. The structs are the stored format. */
#pragma once

#include "cache/share/share.h"
#include "cache/util/map.h"

#include <limits.h>

#define SEVERAL_QUEUES UINT32_MAX

enum inode_flag {
	INODE_UNPUBLISHED = 1 << 0, /* it has never been on the share */
	INODE_DIRTY = 1 << 1,       /* a file whose content and attributes here are newer than the share's */
	INODE_LOCAL = 1 << 2,       /* never published; always NEW */
	INODE_CACHED = 1 << 3,      /* a file whose content here is that of `seen` */
	INODE_COMPLETE = 1 << 4,    /* a folder all of whose names have rows */
	INODE_RACY = 1 << 5,        /* it may have changed again within one tick of its mtime */
	INODE_WRITING = 1 << 6,     /* changed by a writer that has not closed it */
	INODE_CLOSED = 1 << 7,      /* its first writers have closed it */
	INODE_OVERDUE = 1 << 8,     /* published while open: its writes go through as soon as they can */
	INODE_CHOWNED = 1 << 9,     /* its owner was set here */
	INODE_XATTRS = 1 << 10,     /* it may have xattr rows */
	INODE_SHARED = 1 << 11,     /* a file that has had entries in several queues since it last had none */
	INODE_ORPHAN = 1 << 12,     /* it has an orphan row */
	INODE_NEW_RIGHTS = 1 << 13, /* a folder with a queued change of mode or owner */
	INODE_ACLS_DOUBT = 1 << 14, /* it may have changed on the share since its ACLs were read */
	INODE_SYNCED = 1 << 15,     /* by a writer that has not closed it yet */
	INODE_MADE_HERE = 1 << 16,  /* its row is evicted last (promise 1) */
	INODE_PARTIAL = 1 << 17,    /* a file whose extents here are those of `seen`, with the rest unknown */
	INODE_KEEPS = 1 << 18,      /* its content, or that of all beneath it, is kept whatever the rules say */
	INODE_BULK = 1 << 19,       /* its content is evicted before that of package trees */
	INODE_WRITTEN = 1 << 20,    /* this node has written to it on the share since `seen` */
	INODE_LENT_GROUP = 1 << 22, /* it was made with a setgid folder's group, which its owner is not in */
	INODE_OWN_TIMES =
	        1 << 23, /* it shows the ctime of a change that was absorbed here, not that of its publishing */
	INODE_INHERITS = 1 << 24, /* a new one whose mode is a guess at what an NFSv4 ACL will leave */
	INODE_CHMODDED = 1 << 25, /* but its mode has been set since */
	INODE_DAMAGED = 1 << 26,  /* a new file that is left out of batches, since its content cannot be read */
};

struct inode {
	uint64_t ino;
	uint32_t flags, mode, uid, gid, nlink;
	uint32_t markers; /* enum marker */
	uint64_t device, size;
	uint64_t allocated, stored; /* bytes on the share, and in extent rows */
	struct timespec atime, mtime, ctime;

	struct version seen;
	int64_t checked; /* when the share last confirmed `seen` */
	int64_t changed; /* when this node last changed it on the share: older observations are void */
	int64_t listed, acls_checked;
	int64_t confirmed; /* when the server last said that a folder had not changed; when a racy file was first seen
	                    */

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

enum name_flag {
	NAME_LOCAL = 1 << 0,
	NAME_DOUBT = 1 << 1, /* ask the share, however fresh its folder's listing is */
};

/* Unless a name is pending or local, `local_ino` equals `share_ino`. Zero is no inode. */
struct name {
	uint64_t local_ino; /* the inode that the mount shows under the name */
	uint64_t share_ino; /* the inode that stands for what the share has there */
	int64_t checked;
	uint32_t pending, pending_queue;
	uint32_t flags, unused;
};

struct loaded_inodes {
	struct map by_ino;
	VEC(struct loaded_inode *) slots;
	size_t used;
};

struct cache;

/* Change the result in place: the next commit writes it back, and ends the pointer. NULL: there is none. */
struct inode *inode_get(struct cache *cache, uint64_t ino);
/* `ino` 0 takes the next number. */
struct inode *inode_new(struct cache *cache, uint64_t ino);
void inode_delete(struct cache *cache, struct inode *inode);
void rows_write_back(struct cache *cache);
void rows_free(struct cache *cache);
/* Where the mount shows it, relative to the mount, with `name` added if that is not NULL. */
char *inode_path(struct cache *cache, uint64_t ino, const char *name);
bool inode_is_beneath(struct cache *cache, uint64_t ino, uint64_t ancestor);
/* Records the version that the share has of it. */
void inode_set_seen(struct cache *cache, struct inode *inode, const struct version *version);

/* A name with no row reads as all zeros. */
struct name name_get(struct cache *cache, uint64_t folder, const char *text);
/* Also keeps the share link rows and the inodes' counts right. */
void name_put(struct cache *cache, uint64_t folder, const char *text, const struct name *name);
/* Records what the share has under a name as of now, which the mount shows too unless the name is pending. */
void name_hold(struct cache *cache, uint64_t folder, const char *text, uint64_t ino);
/* Makes a name that is about to be put show what the share holds, and tells the kernel if that is news. */
void name_revert(struct cache *cache, uint64_t folder, const char *text, struct name *name);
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
