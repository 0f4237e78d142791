/* Changes what is already on the share, in place: a folder's attributes, or a file that changed after its cut. */
#include "cache/publish/internal.h"

static int update_folder(struct publisher *p, const struct step *step, int folder, const char *name)
{
	const struct cred *cred = cred_of(p, step);
	int r = 0;

	if (step->set & (SET_UID | SET_GID)) {
		r = NOW(p, CHOWN, cred, .fd = folder, .name = name, .uid = step->set & SET_UID ? step->uid : (uid_t)-1,
		        .gid = step->set & SET_GID ? step->gid : (gid_t)-1);
		if (r == -EPERM || r == -EINVAL) {
			log_line("the share does not accept the owner of %s; publishing without", name);
			r = 0;
		}
	}
	if (r >= 0 && step->set & SET_MODE)
		r = NOW(p, CHMOD, cred, .fd = folder, .name = name, .mode = step->mode);
	return r;
}

static int start_update(struct publisher *p, struct job *job)
{
	const struct step *step = step_at(p, job->subject);

	job->cred = cred_of(p, step);
	job->node = node_at(p, step->node);
	job->name = p->states[step->node].name;
	job->version = &p->states[step->node].version;
	return job_open(p, job, p->states[step->node].folder, true);
}

/* How much of the file's start the batch has bytes for. */
static uint64_t first_hole(const struct publisher *p, const struct node *node)
{
	uint64_t end = 0;

	for (uint32_t i = 0; i < node->extent_count && p->batch->extents.items[node->first_extent + i].start == end;
	     i++)
		end += p->batch->extents.items[node->first_extent + i].size;
	return end;
}

static int rewrite(struct publisher *p, struct job *job)
{
	int r = start_update(p, job);

	if (r < 0 || !(step_at(p, job->subject)->set & SET_SIZE))
		return r < 0 ? r : THEN(set_attributes);
	job->fd = share_open_own(job->folder_fd, job->cred, job->name, O_WRONLY);
	/* Not to zero: a reader elsewhere that follows a growing log must not see it shrink. */
	r = job->fd < 0 ? job->fd : NOW(p, TRUNCATE, job->cred, .fd = job->fd, .offset = first_hole(p, job->node));
	return r < 0 ? r : THEN(write_content);
}

static int make_copy(struct publisher *p, struct job *job)
{
	int r = start_update(p, job);

	job->name = job->hidden;
	name_hidden(p, job->subject, job->hidden);
	if (r >= 0)
		r = remove_tree(p, job->cred, job->folder_fd, job->name);
	return r < 0 ? r : THEN(create_node);
}

static int update_file(struct publisher *p, uint32_t number, int folder, const char *name)
{
	const struct step *step = step_at(p, number);
	struct node_state *state = &p->states[step->node];
	char hidden[HIDDEN_NAME_SIZE];
	struct statx status;
	int r = NOW(p, STAT, cred_of(p, step), .fd = folder, .name = name, .flags = AT_STATX_FORCE_SYNC,
	            .buffer = &status);
	if (r < 0 && r != -ENOENT)
		return r;

	/* An attempt that was cut short has left a version that nobody recorded. */
	if (r >= 0 && (is_expected(p, step->node, NONE, &status) ||
	               (p->resuming && (!state->version.id || status.stx_ino == state->version.id))))
		return job_run_alone(p, rewrite, number);
	/* Another node has changed or removed it. New content must not be lost; new attributes are moot. */
	if (!(step->set & SET_SIZE)) {
		p->outcomes[number].result = RESULT_DROPPED;
		return 0;
	}
	name_hidden(p, number, hidden);
	struct rename m = {.cred = cred_of(p, step), .from = folder, .to = folder, .from_name = hidden, .name = name};

	r = job_run_alone(p, make_copy, number);
	return r < 0 ? r : rename_gently(p, &m, &p->outcomes[number]);
}

int make_update(struct publisher *p, uint32_t number)
{
	const struct step *step = step_at(p, number);
	struct node_state *state = &p->states[step->node];
	uint32_t above = is_base(p, step->node) ? step->node : state->folder;
	const char *name = is_base(p, step->node) ? "." : state->name;
	bool is_folder = S_ISDIR(node_at(p, step->node)->mode);
	int r = above == NONE ? -ENOENT : folder_open(p, above, cred_of(p, step), !is_folder);

	if (r >= 0) {
		r = is_folder ? update_folder(p, step, r, name) : update_file(p, number, r, name);
		folder_close(p, above);
	}
	if (p->outcomes[number].result != RESULT_OTHER)
		p->outcomes[number].version = state->version;
	return is_folder && is_gone(r) ? 0 : set_error_path(p, above, name, r);
}
