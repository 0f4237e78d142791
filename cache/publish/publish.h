/*
 * Turns a batch into plain files on the share. It *prepares* new files and trees under hidden names, in parallel
 * across folders, then *reveals* them and makes the other steps in order. After a crash or a failure at any point
 * it can run again from the progress that it last reported.
 */
#pragma once

#include "cache/batch/batch.h"
#include "cache/batch/shipped.h"
#include "cache/config/config.h"
#include "cache/util/map.h"

enum result {
	RESULT_DONE,
	RESULT_OTHER,   /* the name holds another inode with the same content: a copy, or theirs */
	RESULT_MERGED,  /* the folder's content went into one that was there */
	RESULT_BESIDE,  /* theirs keeps the name, and ours is at `name` */
	RESULT_DROPPED, /* theirs keeps the name, and ours was disposable */
	RESULT_KEPT,    /* not removed: theirs is newer */
	RESULT_LOST,    /* what was to be linked or moved is no longer on the share */
};

/* An entry that a merge has put beside theirs, as `name`. Its path starts in the step's folder. */
struct clash {
	char *path, *name;
};

struct outcome {
	enum result result;
	struct version version;
	uint64_t fingerprint; /* or 0 */
	char *name;
	const char *from_name; /* the name that a MOVE or a REMOVE really took away, or NULL */
	VEC(struct clash) clashes;
};

/* Only `read`, `report` and `go_on` must be set. */
struct publish_hooks {
	int (*read)(void *context, const struct extent *extent, void *buffer);
	/* Steps from `first` up to `progress->done` have been made. `durably`: that must survive a power cut. */
	int (*report)(void *context, const struct progress *progress, uint32_t first, const struct outcome *outcomes,
	              bool durably);
	/* The node's path on the share is in doubt from now until the next report, or until publish() returns. */
	void (*moving)(void *context, const struct node *node);
	/* Ends that early, for a path that has not changed after all. */
	void (*unmoved)(void *context, const struct node *node);
	/* Revealing is about to start. Gives the inodes that have locks, which no call adds to until it ends. */
	void (*find_locked)(void *context, struct map *ret_inos);
	/* Takes a file's locks on the share, while it is still in a hidden folder (promise 8). */
	void (*lock)(void *context, const struct node *node, int folder, const char *name);
	/* Undoes that, since the folder is going to be merged. */
	void (*unlock)(void *context, const struct map *inos);
	/* Whether this node's own writes explain a version that the batch did not expect. */
	bool (*is_ours)(void *context, const struct node *node, const struct version *found);
	/* The path of one of the names that the share has for a file, to be freed; NULL past the last. */
	char *(*find_name)(void *context, const struct node *node, unsigned which);
	/* The state in which the batch leaves a folder that it changed. */
	void (*left_folder)(void *context, const struct node *node, const struct statx *status);
	/* A folder that another node had removed has been made again, as `name`. */
	void (*remade)(void *context, const struct node *node, const char *name);
	/* Runs before each call, and may sleep. An error stops the publisher. */
	int (*go_on)(void *context);
};

struct publication {
	const struct batch *batch;
	int root;         /* the share */
	int top;          /* the folder that is NODE_TOP, if the batch has one */
	int state_dir;    /* the folder that the batch is shipped to, or -1 */
	const char *path; /* of the share, as users know it */
	uint64_t clients; /* so many may fill a large folder; see share/client.h */
	enum engine_kind engine;
	const struct publish_hooks *hooks;
	void *context;
	struct progress progress;
	bool remakes;            /* a folder that has gone is made again; otherwise publishing fails */
	_Atomic uint32_t *begun; /* counts the names that it has begun to prepare; may be NULL */
	bool attempted;          /* an earlier run may have left hidden names; kept up to date */
	char *culprit;           /* after a failure, the path that it concerns; the caller frees it */
};

int publish(struct publication *publication);
/* Removes the hidden names that an earlier run may have left. */
int publish_clear(struct publication *publication);
/* Writes the batch and its content to `state_dir`, whose files belong to `owner`, as `shipped`. */
int publish_ship(struct publication *publication, const struct shipped_batch *shipped, uid_t owner);
/* The outcome of a step that another node has made, as far as the batch tells. */
struct outcome outcome_assumed(const struct batch *batch, uint32_t step);
