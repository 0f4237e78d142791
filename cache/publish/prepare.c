/* Builds what the PUT steps will reveal, where nobody sees it, and gives folders their last touches. */
#include "cache/publish/internal.h"

#include <string.h>

int start_put(struct publisher *p, struct job *job)
{
	const struct step *step = step_at(p, job->subject);

	if (p->publication->begun)
		++*p->publication->begun;
	name_hidden(p, job->subject, job->hidden);
	job->name = step->flags & STEP_INNER ? batch_text(p->batch, step->name) : job->hidden;
	job->cred = cred_of(p, step);
	job->node = node_at(p, step->node);
	job->version = &p->states[step->node].version;
	return job_open(p, job, step->folder, true);
}

static int put_folder(struct publisher *p, struct job *job)
{
	const struct step *step = step_at(p, job->subject);
	int r;

	JOB_BEGIN
	r = start_put(p, job);
	if (r < 0)
		return r;
	/* Open to its owner until it is filled, and never more open to others than it was or will be. */
	CALL(MKDIR, .fd = job->folder_fd, .name = job->name, .mode = (job->node->mode & step->mode) | 0700);
	JOB_END
	job_pass_turn(p, job);
	return RESULT < 0 ? RESULT : THEN(write_xattrs);
}

static int put_file(struct publisher *p, struct job *job)
{
	struct shipped_batch file = {.kind = SHIPPED_FILE, .id = p->batch->id, .node = step_at(p, job->subject)->node};
	int r;

	JOB_BEGIN
	r = start_put(p, job);
	if (r < 0)
		return r;
	if (!(job->node->flags & NODE_LARGE) || p->publication->state_dir < 0) {
		clients_take(p, job, NONE);
		return THEN(create_node);
	}
	CALL(LINK, .fd = p->publication->state_dir, .name = shipped_batch_name(&file, job->shipped),
	     .fd2 = job->folder_fd, .name2 = job->name);
	JOB_END
	if (RESULT < 0)
		return refuses_link(RESULT) || is_gone(RESULT) ? THEN(create_node) : RESULT;
	job_pass_turn(p, job);
	return THEN(write_xattrs);
}

static void weigh_folders(struct publisher *p)
{
	for (uint32_t i = p->publication->progress.done; i < p->batch->steps.count; i++) {
		const struct step *step = step_at(p, i);

		if (step->kind == STEP_PUT && node_state_depth(p, step->folder) != NONE)
			for (uint32_t folder = step->folder; folder != NONE; folder = p->states[folder].folder)
				p->states[folder].weight++;
	}
}

int prepare(struct publisher *p)
{
	auto_free bool *has_maker = xcalloc(p->batch->nodes.count, sizeof(bool));

	weigh_folders(p);
	clients_begin(p);
	/* A list of waiters is released in reverse, so folders, which open up more work, are added last. */
	for (int folders = 0; folders <= 1; folders++) {
		for (uint32_t i = p->publication->progress.done; i < p->batch->steps.count; i++) {
			const struct step *step = step_at(p, i);

			if (step->kind != STEP_PUT || S_ISDIR(node_at(p, step->node)->mode) != folders)
				continue;
			struct node_state *folder = &p->states[step->folder];
			bool makes = !p->states[step->node].exists && !has_maker[step->node];
			job_function *make_file = makes ? put_file : put_later_link;

			has_maker[step->node] = true;
			outcome_clear(&p->outcomes[i]);
			jobs_add(p, folders ? put_folder : make_file, step->folder, i,
			         folder->exists ? NULL : &folder->waiters);
		}
	}
	int r = jobs_run(p);

	clients_end(p);
	return r < 0 ? r : finish_folders(p, true);
}

/*
 * Another publisher may have revealed the tree, while the share's client still knows it by its hidden name. Only the
 * server's rename proves that it is still hidden, and it keeps anyone from revealing half of it.
 */
static int remove_hidden_tree(struct publisher *p, uint32_t step, int folder, const char *name)
{
	const struct cred *cred = cred_of(p, step_at(p, step));
	char doomed[HIDDEN_NAME_SIZE];
	struct statx status;

	name_hidden(p, p->batch->steps.count + step, doomed);
	int r = remove_tree(p, cred, folder, doomed);

	if (r >= 0)
		r = NOW(p, STAT, cred, .fd = folder, .name = name, .buffer = &status);
	if (r < 0)
		return r;
	r = NOW(p, RENAME, cred, .fd = folder, .name = name, .fd2 = folder, .name2 = doomed);
	/* A full share may have no room even for a name. Opening the folder makes the client ask the server. */
	if (r == -ENOSPC || r == -EDQUOT) {
		share_revalidate(folder, cred, ".");
		return remove_tree(p, cred, folder, name);
	}
	/* A rename that reports failure may have happened. */
	return r < 0 && !is_gone(r) ? r : remove_tree(p, cred, folder, doomed);
}

int remove_prepared(struct publisher *p)
{
	for (uint32_t i = p->publication->progress.done; i < p->batch->steps.count; i++) {
		const struct step *step = step_at(p, i);
		char name[HIDDEN_NAME_SIZE];

		if (step->kind != STEP_PUT || step->flags & STEP_INNER || p->states[step->folder].hidden)
			continue;
		name_hidden(p, i, name);
		int r = folder_open(p, step->folder, cred_of(p, step), false);

		if (r >= 0) {
			r = S_ISDIR(node_at(p, step->node)->mode) ? remove_hidden_tree(p, i, r, name)
			                                          : remove_tree(p, cred_of(p, step), r, name);
			folder_close(p, step->folder);
		}
		if (r < 0 && !is_gone(r))
			return set_error_path(p, step->folder, name, r);
	}
	return 0;
}

static int start_folder(struct publisher *p, struct job *job)
{
	const struct node_state *state = &p->states[job->subject];

	job->cred = p->batch->creds.items[0];
	job->node = node_at(p, job->subject);
	job->name = is_base(p, job->subject) ? "." : state->name;
	job->version = &p->states[job->subject].version;
	job_pass_turn(p, job);
	return job_open(p, job, is_base(p, job->subject) ? job->subject : state->folder, false);
}

static int seal_folder(struct publisher *p, struct job *job)
{
	int r = start_folder(p, job);

	return r < 0 ? r : THEN(set_attributes);
}

/* Others can see this folder, and may have taken it away or out of reach: that fails nothing. */
static int leave_folder(struct publisher *p, struct job *job)
{
	const struct node *node = node_at(p, job->subject);
	bool is_new = node->flags & NODE_NEW && !p->states[job->subject].foreign;

	JOB_BEGIN
	RESULT = start_folder(p, job);
	if (RESULT >= 0 && (is_new || node->flags & NODE_TIMES))
		CALL(UTIMES, .fd = job->folder_fd, .name = job->name, .buffer = (void *)node->times);
	if (RESULT >= 0)
		CALL(STAT, .fd = job->folder_fd, .name = job->name, .buffer = &job->status);
	if (RESULT >= 0 && is_new && job->status.stx_gid != node->gid && job->status.stx_uid == node->uid) {
		CALL(CHOWN, .fd = job->folder_fd, .name = job->name, .uid = -1, .gid = node->gid);
		job->status.stx_gid = node->gid;
	}
	if (RESULT >= 0 && is_new && wants_chmod(node, &job->status)) {
		CALL(CHMOD, .fd = job->folder_fd, .name = job->name, .mode = node->mode);
		job->status.stx_mode = node->mode;
	}
	JOB_END
	if (RESULT >= 0 && p->hooks->left_folder)
		p->hooks->left_folder(p->context, node, &job->status);
	return is_gone(RESULT) || RESULT == -EACCES || RESULT == -EPERM ? 0 : MIN(RESULT, 0);
}

static bool needs_finishing(const struct publisher *p, uint32_t number, bool sealed)
{
	const struct node *node = node_at(p, number);
	const struct node_state *state = &p->states[number];

	if (!S_ISDIR(node->mode))
		return false;
	if (sealed)
		return node->flags & NODE_SEALED && state->hidden;
	return state->touched || (node->flags & (NODE_NEW | NODE_SEALED)) == NODE_NEW;
}

/* Deepest first: a folder's final mode may shut its owner out of what is beneath it. */
int finish_folders(struct publisher *p, bool sealed)
{
	VEC(struct task *) levels = {0};
	int r = 0;

	for (uint32_t i = 0; i < p->batch->nodes.count; i++) {
		uint32_t depth = needs_finishing(p, i, sealed) ? node_state_depth(p, i) : NONE;

		if (depth == NONE)
			continue;
		while (levels.count <= depth)
			VEC_PUSH(levels, NULL);
		jobs_add(p, sealed ? seal_folder : leave_folder, i, i, &levels.items[depth]);
	}
	while (levels.count) {
		jobs_release(p, &levels.items[--levels.count]);
		if (r >= 0)
			r = jobs_run(p);
		else
			jobs_drop(p);
	}
	free(levels.items);
	return r;
}
