/*
 * The inodes that the kernel knows, and what an NFS client would remember about each.
 *
 * A node holds a file handle rather than a descriptor, so one whose file was removed elsewhere answers ESTALE.
 */
#pragma once

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <pthread.h>

#include "cache/util/util.h"

/* The defaults of acregmin and acdirmin. */
#define FILE_TIMEOUT (3 * SECOND)
#define FOLDER_TIMEOUT (30 * SECOND)

struct silly_name {
	struct node *folder; /* holds a reference */
	char text[32];
};

struct node {
	struct file_handle *handle;
	ino_t ino;
	bool is_folder;

	struct node *next;   /* guarded by the table's lock */
	uint64_t references; /* guarded by the table's lock */

	pthread_mutex_t lock;   /* guards the rest; taken before the table's lock, never held over a round trip */
	struct timespec ctime;  /* as last seen */
	bool changed_elsewhere; /* since the last open */
	bool written_here;      /* all its content came from this mount, so a client would have it cached */
	int64_t implied_until;  /* until then, a client would have its attributes from another call's reply */
	unsigned opens;
	uint64_t dirty;   /* bytes that a client would not have sent yet */
	off_t clean_size; /* the size before those */
	VEC(struct silly_name) silly_names;
	struct lock_owner *lock_owners;
	void *cached_names; /* a tsearch tree of the names in this folder that the kernel was told about */
};

/* The path by which calls that refuse an O_PATH descriptor can reach its file. */
struct fd_path {
	char text[32];
};
struct fd_path fd_path(int fd);

int node_init_root(const char *backing);
struct node *node_of(fuse_ino_t id);
fuse_ino_t node_id(const struct node *node);
int64_t node_timeout(const struct node *node);

/* Both return a reference, to be given to the kernel or to node_put(). */
int node_get(int fd, struct node **ret_node, struct stat *ret_stat);
int node_get_at(int folder_fd, const char *name, struct node **ret_node, struct stat *ret_stat);
void node_hold(struct node *node);
void node_put(struct node *node, uint64_t references);

/* Returns a descriptor. `ret_stat` may be NULL. */
int node_open(struct node *node, int flags, struct stat *ret_stat);
/* Like fstat, but a file with no name left is stale. */
int node_stat(struct node *node, int fd, struct stat *ret_stat);

/* Notes a call whose NFS reply carries the node's attributes. */
void node_imply_attributes(struct node *node);
/* Notes a change made through this mount, so that it is not taken for another node's. */
void node_changed_here(struct node *node, int fd);
/* Close-to-open: returns whether what the kernel has cached is still good, and expires it if not. */
bool node_revalidate(struct node *node);

/* Describes `name` in `folder` for the kernel. A NULL `node` is a miss. */
struct fuse_entry_param node_entry(struct node *folder, const char *name, struct node *node, const struct stat *st);
