/* Makes a run of removals, in parallel, each folder after its entries. */
#include "cache/publish/internal.h"
#include "cache/share/sweep.h"

/* How long a share's client may take to drop the .nfs name of a file that was closed just now. */
#define RMDIR_ATTEMPTS 5
#define RMDIR_PAUSE (10 * MILLISECOND)

static int remove_name(struct publisher *p, struct job *job)
{
	const struct step *step = step_at(p, job->subject);
	struct outcome *outcome = &p->outcomes[job->subject];
	struct node_state *folder = &p->states[step->from_folder];
	bool is_folder = S_ISDIR(node_at(p, step->node)->mode);

	JOB_BEGIN
	job->cred = cred_of(p, step);
	outcome->from_name = job->name = name_given(p, step->source, step->from_name);
	RESULT = job->name ? job_open(p, job, step->from_folder, false) : -ENOENT;
	if (RESULT >= 0 && !is_folder && !folder->revalidated) {
		folder->revalidated = true;
		CALL(STAT, .fd = job->folder_fd, .flags = AT_STATX_FORCE_SYNC, .buffer = &job->status);
	}
	if (RESULT >= 0 && !is_folder) {
		CALL(STAT, .fd = job->folder_fd, .name = job->name, .flags = AT_STATX_FORCE_SYNC,
		     .buffer = &job->status);
		if (RESULT >= 0 && !is_expected(p, step->node, step->source, &job->status))
			RESULT = -EEXIST;
	}
	while (RESULT >= 0) {
		CALL(UNLINK, .fd = job->folder_fd, .name = job->name, .flags = is_folder ? AT_REMOVEDIR : 0);
		if (RESULT != -ENOTEMPTY || ++job->index == RMDIR_ATTEMPTS)
			break;
		if (!sweep_folder(job->folder_fd, job->cred, job->name, true))
			sleep_for(RMDIR_PAUSE);
		RESULT = 0;
	}
	JOB_END
	if (RESULT == -EEXIST || RESULT == -ENOTEMPTY || RESULT == -ENOTDIR || RESULT == -EBUSY)
		outcome->result = RESULT_KEPT;
	else if (RESULT < 0 && !is_gone(RESULT))
		return RESULT;
	if (!--folder->removals_left)
		jobs_release(p, &folder->waiters);
	return 0;
}

int make_removals(struct publisher *p, uint32_t first, uint32_t end)
{
	for (uint32_t i = first; i < end; i++) {
		struct node_state *folder = &p->states[step_at(p, i)->from_folder];

		folder->weight = ++folder->removals_left;
		if (!S_ISDIR(node_at(p, step_at(p, i)->node)->mode))
			p->hooks->moving(p->context, node_at(p, step_at(p, i)->node));
	}
	for (uint32_t i = first; i < end; i++) {
		const struct step *step = step_at(p, i);
		struct node_state *state = &p->states[step->node];

		jobs_add(p, remove_name, step->from_folder, i, state->removals_left ? &state->waiters : NULL);
	}
	return jobs_run(p);
}
