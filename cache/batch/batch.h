/*
 * A batch: one user's changes, as steps to make on the share. It is immutable, and names everything by paths
 * and versions on the share, so that publishing it needs no index.
 */
#pragma once

#include "cache/db/store.h"
#include "cache/share/share.h"

#define NONE UINT32_MAX
#define ROOT_NODE 0

enum node_flag {
	NODE_NEW = 1 << 0,     /* the batch makes it */
	NODE_CONTENT = 1 << 1, /* the batch has its bytes */
	NODE_SPARE = 1 << 8,   /* only for a copy, if a link finds its source gone. Their extents are last, and are not
	                          shipped */
	NODE_SEALED = 1 << 2,  /* a new folder that is finished before it appears */
	NODE_TIMES = 1 << 3,   /* an old folder whose times were set */
	NODE_CHOWN = 1 << 4,   /* its owner was set */
	NODE_LARGE = 1 << 5, /* a new file that may be shipped as a file of its own, and published by a link to that */
	NODE_SEVERAL_NAMES = 1 << 6, /* an old file that the share has under other names too */
	NODE_TOP = 1 << 7, /* the top folder of the batch's tree, which is reached by a handle wherever it has moved */
	NODE_INHERITS = 1 << 9,  /* the mode that the share gives it stands */
	NODE_ONE_NAME = 1 << 10, /* an old file whose ctime nothing but a change to it moves */
};

/* A file or folder that the steps touch, or an ancestor of one. Text is an offset into the batch's text. */
struct node {
	uint64_t ino, change; /* for the index that made the batch */
	uint32_t flags;
	uint32_t folder, name; /* where the share has it before the first step; NONE if nowhere */
	uint32_t mode, uid, gid;
	uint64_t device, size;
	struct timespec times[2]; /* atime and mtime */
	struct version seen;
	uint32_t first_extent, extent_count;
	uint32_t first_xattr, xattr_count;
};

enum step_kind {
	STEP_PUT,    /* `node` gets a name, in place of `victim` */
	STEP_MOVE,   /* the same, and it loses `from_name` */
	STEP_REMOVE, /* `node` loses `from_name` */
	STEP_UPDATE, /* `node` gets the attributes in `set` */
};

enum step_flag {
	/* A PUT inside a new folder, which appears with it. It follows the folder's step or another inner one. */
	STEP_INNER = 1 << 0,
	STEP_DISPOSABLE = 1 << 1, /* dropped if it loses a conflict */
};

enum attribute {
	SET_MODE = 1 << 0,
	SET_UID = 1 << 1,
	SET_GID = 1 << 2,
	SET_SIZE = 1 << 3, /* in a step: the content */
	SET_ATIME = 1 << 4,
	SET_MTIME = 1 << 5,
};

struct step {
	uint32_t kind, flags, cred;
	uint32_t node, victim;
	uint32_t folder, name, from_folder, from_name;
	uint32_t source, victim_source; /* the earlier steps that put `node` and `victim` there, or NONE */
	uint32_t set, mode, uid, gid;
};

/* How far publishing has come. */
struct progress {
	uint32_t prepared;   /* every step from `done` on is */
	uint32_t done;       /* steps */
	uint32_t generation; /* of the hidden names. No two publishers ever prepare under the same ones. */
};

struct xattr {
	uint32_t name, value, size;
};

struct batch {
	uint64_t id;
	uint32_t uid;
	VEC(struct cred *) creds;
	VEC(struct node) nodes;
	VEC(struct step) steps;
	extent_list extents;
	VEC(struct xattr) xattrs;
	VEC(char) text;
	number_list seqs; /* the queue entries that it stands for, ascending */
};

void batch_free(struct batch *batch);
/* Copies bytes into the text, with a NUL after them, and returns their offset. */
uint32_t batch_add_text(struct batch *batch, const void *bytes, size_t size);
uint32_t batch_add_cred(struct batch *batch, const struct cred *cred);
/* The node that is NODE_TOP, or NONE. */
uint32_t batch_top(const struct batch *batch);
/* The first step after `step` that is not an inner one. */
uint32_t batch_group_end(const struct batch *batch, uint32_t step);

static inline const char *batch_text(const struct batch *batch, uint32_t offset)
{
	return batch->text.items + offset;
}

/* A batch's file begins with a head of this size, which tells the size of the whole plan. */
#define BATCH_HEAD_SIZE 24

void batch_encode(const struct batch *batch, byte_list *ret_plan);
/* These give -EBADMSG for damage, and -EPROTONOSUPPORT for a newer format. */
int64_t batch_plan_size(const void *head);
int batch_decode(const void *plan, size_t size, uint64_t id, struct batch **ret_batch);

/* Writes the batch durably to the cache disk, as the file named by its id. */
int batch_save(const struct batch *batch, int folder);
int batch_load(int folder, uint64_t id, struct batch **ret_batch);
