/* The jobs that give a file a further name, or a copy where the share will not link it. */
#include "cache/publish/internal.h"

#include <string.h>

bool refuses_link(int64_t result)
{
	return result == -EMLINK || result == -EPERM || result == -EOPNOTSUPP || result == -EXDEV || result == -ENOSYS;
}

/* Follows a link that has failed. If it is the job's own folder that has gone, the copy fails too. */
static int put_copy(struct publisher *p, struct job *job)
{
	struct outcome *outcome = &p->outcomes[job->subject];
	bool needs_source = !(job->node->flags & NODE_CONTENT);

	JOB_BEGIN
	if (needs_source && !is_gone(RESULT) && S_ISREG(job->node->mode)) {
		CALL(OPEN, .fd = job->source_folder, .name = job->source_name, .flags = O_RDONLY);
		job->source_fd = RESULT;
	} else if (needs_source && !is_gone(RESULT) && S_ISLNK(job->node->mode)) {
		job->buffer = xcalloc(1, PATH_MAX);
		CALL(READLINK, .fd = job->source_folder, .name = job->source_name, .buffer = job->buffer,
		     .size = PATH_MAX - 1);
	}
	if (needs_source && is_gone(RESULT)) {
		CALL(STAT, .fd = job->folder_fd, .flags = AT_STATX_FORCE_SYNC, .buffer = &job->status);
		outcome->result = RESULT_LOST;
		return RESULT < 0 ? RESULT : job->status.stx_nlink ? 0 : -ENOENT;
	}
	JOB_END
	if (RESULT < 0 && !refuses_link(RESULT) && !is_gone(RESULT))
		return RESULT;
	outcome->result = RESULT_OTHER;
	job->version = &outcome->version;
	return THEN(create_node);
}

/* Takes the next of the file's names that the cache knows, and returns the path of its folder; NULL at the end. */
static const char *take_other_name(struct publisher *p, struct job *job)
{
	free(job->other_path);
	job->other_path = p->hooks->find_name ? p->hooks->find_name(p->context, job->node, job->index++) : NULL;
	if (!job->other_path)
		return NULL;
	char *slash = strrchr(job->other_path, '/');

	job->source_name = slash ? slash + 1 : job->other_path;
	if (slash)
		*slash = '\0';
	return slash ? job->other_path : ".";
}

/*
 * The kernel does not say by which name the caller came to a file, so with several the batch may have another one. If
 * some node has since removed that or put something else there, the others are tried.
 */
static int put_link(struct publisher *p, struct job *job)
{
	uint32_t node = step_at(p, job->subject)->node;
	struct node_state *source = &p->states[node];
	bool has_choice = node_at(p, node)->flags & (NODE_SEVERAL_NAMES | NODE_SPARE);
	const char *path;
	int r;

	JOB_BEGIN
	r = start_put(p, job);
	if (r < 0)
		return r;
	job->source_name = source->name;
	job->source_folder = source->folder == NONE ? -ENOENT : job_open(p, job, source->folder, false);
	job->own_folders[0] = job->folder_fd;
	job->own_folders[1] = job->source_folder;
	job->uses_client = job->source_folder >= 0 && clients_take(p, job, source->folder);
	for (;;) {
		RESULT = job->source_folder;
		if (RESULT >= 0)
			CALL(LINK, .fd = job->source_folder, .name = job->source_name, .fd2 = job->folder_fd,
			     .name2 = job->name);
		/* The link's reply has given the share's client these attributes. */
		if (RESULT >= 0 && has_choice)
			CALL(STAT, .fd = job->folder_fd, .name = job->name, .buffer = &job->status);
		if (RESULT >= 0 && has_choice && job->status.stx_ino != source->version.id &&
		    !is_expected(p, node, NONE, &job->status)) {
			CALL(UNLINK, .fd = job->folder_fd, .name = job->name);
			RESULT = RESULT < 0 ? RESULT : -ENOENT;
		}
		/* What follows a failure needs the publisher's own client. */
		if (RESULT < 0 && job->uses_client) {
			job->folder_fd = job->own_folders[0];
			job->source_folder = job->own_folders[1];
			job->uses_client = false;
			continue;
		}
		path = is_gone(RESULT) && has_choice ? take_other_name(p, job) : NULL;
		if (!path)
			break;
		closep(&job->other_fd);
		CALL(OPEN, .fd = p->publication->root, .name = path, .flags = O_PATH | O_DIRECTORY);
		job->other_fd = RESULT;
		job->source_folder = RESULT == -ENOTDIR || RESULT == -ELOOP || RESULT == -EACCES ? -ENOENT : RESULT;
	}
	JOB_END
	return refuses_link(RESULT) || is_gone(RESULT) ? THEN(put_copy) : MIN(RESULT, 0);
}

int put_later_link(struct publisher *p, struct job *job)
{
	const struct step *step = step_at(p, job->subject);
	struct node_state *source = &p->states[step->node];

	if (source->exists)
		return THEN(put_link);
	jobs_add(p, put_link, step->folder, job->subject, &source->waiters);
	return 0;
}
