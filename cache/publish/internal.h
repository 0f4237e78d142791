/* What the parts of the publisher share. One thread runs a publisher. */
#pragma once

#include "cache/publish/pace.h"
#include "cache/publish/publish.h"
#include "cache/share/engine.h"

#include <limits.h>

struct publisher;
struct job;

/* Returns JOB_WAITS with `job->call` filled in, 0 when it is finished, or a negative errno. */
typedef int job_function(struct publisher *p, struct job *job);

/* A job that has not started. */
struct task {
	struct task *next;
	job_function *function;
	uint32_t folder, subject;
};

/* Where a node is on the share at this moment. */
struct node_state {
	uint32_t folder; /* NONE: nowhere */
	const char *name;
	char *own_name; /* a hidden or a conflict name, which `name` may point to */
	struct version version;
	uint64_t fingerprint; /* of a file that this run has made */
	bool exists, hidden;
	bool foreign;           /* a merge has made it someone else's */
	bool touched;           /* a folder whose entries were changed in view of others */
	struct task *waiters;   /* until it exists, or until a folder's removals are done */
	uint32_t removals_left; /* in the current run */
	bool revalidated;

	int fd; /* a folder's, while it is open */
	uint32_t users;
	struct task *first, *last; /* ready to start in this folder */
	uint32_t weight, naming, unstarted;
	bool in_heap;
};

struct publisher {
	struct publication *publication;
	const struct batch *batch;
	const struct publish_hooks *hooks;
	struct publish_hooks all_hooks;
	void *context;
	uint32_t top; /* see batch_top() */
	struct engine *engine;
	struct pace pace;
	void *shipping;
	struct clients *clients;   /* while it prepares */
	struct node_state *states; /* one for each node */
	struct outcome *outcomes;  /* one for each step */
	VEC(uint32_t) open_folders, heap;
	uint32_t unstarted; /* jobs */
	struct map locked;  /* inodes */
	bool resuming;      /* the next step may have been made already */
	bool doubts;        /* an attempt has found something gone, so the client's cache may be wrong */
	bool no_rename_flags, warned, is_probing;
};

/*
 * A job is a chain of share calls on one name. It is written as straight-line code that CALL() leaves and the next
 * run enters again, so nothing may live in a local variable across a CALL().
 */
struct job {
	struct share_call call; /* first: the engine returns this address */
	job_function *function;
	int line;
	uint32_t subject;               /* a step or a node */
	uint32_t folder, second_folder; /* opened by job_open(), closed when the job ends */
	uint32_t naming;                /* the folder whose turn it holds, or NONE */
	const struct cred *cred;
	const struct node *node;
	const char *name;
	int folder_fd, fd, source_fd;
	int source_folder;  /* of a link */
	int own_folders[2]; /* those two on the publisher's own client, while the job uses another */
	bool uses_client;
	const char *source_name;
	int other_fd; /* with `other_path`, those two where they are the job's own */
	char *other_path;
	struct version *version; /* receives the final state */
	job_function *after_finding, *after_content;
	int64_t submitted, pause;
	struct statx status;
	char *buffer;
	uint32_t index;
	uint64_t offset, size, written;
	char hidden[HIDDEN_NAME_SIZE], shipped[SHIPPED_NAME_SIZE];
};

#define JOB_WAITS 1
#define JOB_AGAIN 2
#define JOB_BEGIN                                                                                                      \
	switch (job->line) {                                                                                           \
	default:
#define JOB_END }
#define CALL(op_, ...)                                                                                                 \
	do {                                                                                                           \
		job->call = (struct share_call){.op = SHARE_##op_, .cred = job->cred, __VA_ARGS__};                    \
		job->line = __LINE__;                                                                                  \
		return JOB_WAITS;                                                                                      \
	case __LINE__:;                                                                                                \
	} while (0)
#define RESULT (job->call.result)
/* Goes on with another function. */
#define THEN(next) (job->function = (next), job->line = 0, JOB_AGAIN)
/* One call, made at once. */
#define NOW(p, op_, cred_, ...) call_now(p, &(struct share_call){.op = SHARE_##op_, .cred = (cred_), __VA_ARGS__})

static inline const struct node *node_at(const struct publisher *p, uint32_t node)
{
	return &p->batch->nodes.items[node];
}

static inline const struct step *step_at(const struct publisher *p, uint32_t step)
{
	return &p->batch->steps.items[step];
}

static inline const struct cred *cred_of(const struct publisher *p, const struct step *step)
{
	return p->batch->creds.items[step->cred];
}

/* Whether the publisher was given the folder open, and so needs no path to it. */
static inline bool is_base(const struct publisher *p, uint32_t node)
{
	return node == ROOT_NODE || node == p->top;
}

static inline bool is_gone(int64_t result)
{
	return result == -ENOENT || result == -ESTALE;
}

/* publish.c */
void outcome_clear(struct outcome *outcome);
/* Sets a publisher up, runs `work` and takes it down. */
int with_publisher(struct publication *publication, int (*work)(struct publisher *p, void *argument), void *argument);
void name_hidden(const struct publisher *p, uint32_t step, char name[static HIDDEN_NAME_SIZE]);

/* jobs.c */
int64_t call_now(struct publisher *p, struct share_call *call);
/* Queues a job in `folder`, or on the list `waiters` if that is not NULL. */
void jobs_add(struct publisher *p, job_function *function, uint32_t folder, uint32_t subject, struct task **waiters);
void jobs_release(struct publisher *p, struct task **waiters);
/* Runs all jobs, and those that they add. After a failure the rest are dropped. */
int jobs_run(struct publisher *p);
void jobs_drop(struct publisher *p);
int job_run_alone(struct publisher *p, job_function *function, uint32_t subject);
int job_open(struct publisher *p, struct job *job, uint32_t folder, bool create);
/* The job has made or removed its name, so the folder can take the next. */
void job_pass_turn(struct publisher *p, struct job *job);

/* node_state.c */
void node_states_reset(struct publisher *p);
void node_states_follow(struct publisher *p, uint32_t step);
uint32_t node_state_depth(const struct publisher *p, uint32_t node);
/* From the top of the share, or NULL. The caller frees it. */
char *node_state_full_path(const struct publisher *p, uint32_t node);
/* With `create`, a folder that another node has removed may be made again. Pair it with folder_close(). */
int folder_open(struct publisher *p, uint32_t node, const struct cred *cred, bool create);
void folder_close(struct publisher *p, uint32_t node);
void folders_forget(struct publisher *p);
/* Opens the job's folder among the other calls, where folder_open() would hold them all up. */
job_function find_folder;
/* Records the path that a failure concerns, and returns `error`. */
int set_error_path(struct publisher *p, uint32_t folder, const char *name, int error);

/* files.c: each continues a job whose name exists, and is open as `fd` if it is a regular file */
job_function write_content, write_xattrs, set_attributes;
/* These start from `folder_fd`, `name` and `node`. */
job_function create_node;
bool wants_chmod(const struct node *node, const struct statx *status);

/* clients.c */
void clients_begin(struct publisher *p);
void clients_end(struct publisher *p);
/* How many clients make names in the folder. */
unsigned clients_in(const struct publisher *p, uint32_t folder);
/* Returns whether it has moved a PUT's `folder_fd` to another client, and with a `source` folder its `source_folder`.
 */
bool clients_take(struct publisher *p, struct job *job, uint32_t source);

/* links.c */
bool refuses_link(int64_t result);
/* Its folder exists by now; the file that it links to may not. */
job_function put_later_link;

/* prepare.c */
job_function start_put;
int prepare(struct publisher *p);
int remove_prepared(struct publisher *p);
int finish_folders(struct publisher *p, bool sealed);

/* collide.c */
struct rename {
	const struct cred *cred;
	int from, to;
	const char *from_name, *name;
	uint32_t step; /* that gives the name, or NONE */
	bool is_folder, disposable;
	bool is_lock;                      /* a new file that has a lock, or is about to */
	bool is_open;                      /* on the share, which would keep a name that it lost by unlink */
	bool may_keep_source, kept_source; /* the caller unlinks `from_name` later */
	struct outcome *merge;             /* within a merge, the step's outcome */
	const char *path;                  /* and that of `to`, from the step's folder */
};

/* Gives the name without clobbering; where it is taken, merges, drops ours or puts it beside. */
int rename_gently(struct publisher *p, struct rename *rename, struct outcome *outcome);
int remove_tree(struct publisher *p, const struct cred *cred, int folder, const char *name);
char *conflict_name(const char *name, unsigned number);

/* reveal.c */
int reveal(struct publisher *p);
/* Whether `found` is what the caller saw of `node`, which the step `source` may have put in place. */
bool is_expected(struct publisher *p, uint32_t node, uint32_t source, const struct statx *found);
/* The name that the step `source` really gave, `name` if there is no such step, or NULL if it gave none. */
const char *name_given(const struct publisher *p, uint32_t source, uint32_t name);
job_function remove_hidden;

/* remove.c, update.c */
int make_removals(struct publisher *p, uint32_t first, uint32_t end);
int make_update(struct publisher *p, uint32_t step);
