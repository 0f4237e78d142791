/*
 * The values of the index's rows, as they are stored. A change here is a change of format: see docs/dev/formats.md.
 * A row that is shorter than its struct reads as zeros from there on, so a field can be added at the end.
 */
#pragma once

#include <assert.h>

#include "cache/batch/batch.h"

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
	INODE_TRASHED = 1 << 27,  /* a tree's top that was removed, and waits in the state folder until it is empty */
};

/* Its last name follows, with no NUL. `struct inode` says what the fields mean. */
struct inode_row {
	uint64_t ino;
	uint32_t flags, mode, uid, gid, nlink, markers;
	uint64_t device, size, allocated, stored;
	struct timespec atime, mtime, ctime;
	struct version seen;
	int64_t checked, changed, listed, acls_checked, confirmed;
	uint32_t names, share_links, pending, pending_queue, busy, busy_queue, kept;
	uint16_t volume, barred;
	uint64_t first_seq, last_seq, change, data_change, published, charged, fingerprint, parent;
};

enum name_flag {
	NAME_LOCAL = 1 << 0,
	NAME_DOUBT = 1 << 1, /* ask the share, however fresh its folder's listing is */
};

/* Unless a name is pending or local, `local_ino` equals `share_ino`. Zero is no inode. */
struct name_row {
	uint64_t local_ino; /* the inode that the mount shows under the name */
	uint64_t share_ino; /* the inode that stands for what the share has there */
	int64_t checked;
	uint32_t pending, pending_queue;
	uint32_t flags, unused;
};

/* Its two names follow, with a NUL between them. `struct entry` says what the fields mean. */
struct entry_row {
	uint32_t kind, flags, cred, set, mode, uid, gid;
	int32_t writer;
	int64_t time;
	uint64_t ino, victim, folder, from_folder;
};

/* A queue's totals. In format 1 it ends at `last_seq`, and is that of the user whose uid is the queue's id. */
struct queue_row {
	uint64_t entries, withdrawals, files, bytes, last_seq;
	uint64_t uid; /* plus one */
	uint64_t folder, origin, last_leased;
	uint32_t kind;
	uint32_t lease_cred; /* its id plus one, while the share may have a lease of this queue's */
};

/* How far a batch has come. */
struct batch_row {
	uint32_t kind;
	uint32_t finished; /* its entries are being retired */
	struct progress progress;
	uint16_t shipping;
	uint16_t follows; /* it starts from the state that the queue's earlier batches will leave */
	uint64_t order;
	uint64_t queue; /* its id, plus one. In format 1 this is 0, and a queue's id is its uid */
};

/* A conflict. Its path and its cause follow, each with a NUL. */
struct notice_row {
	uint32_t uid;
	uint32_t told; /* by a flush */
	int64_t time;  /* seconds since 1970 */
};

/* The rest are in the table `meta`. */

/* Tells the share from the empty folder that it is mounted on, and from another share. */
struct share_row {
	uint64_t type, root;
	uint64_t export; /* a hash of its path on the server, whose address may change */
};

/* The cache's clock during this mount. */
struct epoch_row {
	int64_t start, offset;
};

enum trust {
	TRUST_UNKNOWN,
	TRUST_GIVEN,
	TRUST_REFUSED, /* the built-in rules absorb nothing */
};

/* What kind of share it is, for a daemon that starts while the share hangs; see remote/traits.h. */
struct traits_row {
	uint8_t xattrs, user_xattrs, acls, nfs4_acls;
	uint8_t trust;
	uint8_t allocations_known, allocations_made; /* a bit for each kind of fallocate */

	uint8_t is_nfs4, is_fuse;
	uint8_t keeps_attributes; /* its client does not ask for them again at an open */
	uint8_t sends_umask;      /* apart from the mode, so that an inherited ACL can take its place */
	uint8_t places_by_folder; /* a file's striping or storage class is that of the folder that it is made in */
	uint64_t device;
};

/* The row has one for each path that a user has frozen. */
struct frozen_row {
	uint64_t ino, uid;
	int64_t since;
};

static_assert(sizeof(struct inode_row) == 296 && sizeof(struct name_row) == 40 && sizeof(struct entry_row) == 72 &&
                      sizeof(struct queue_row) == 80 && sizeof(struct batch_row) == 40 &&
                      sizeof(struct notice_row) == 16 && sizeof(struct traits_row) == 24,
              "these sizes are part of the format");
