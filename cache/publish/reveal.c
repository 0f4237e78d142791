/* Makes the steps that others can see, in order (promise 4), and reports each. */
#include "cache/publish/internal.h"

/* Removals run in parallel; this many are reported at once. */
#define REMOVAL_RUN 8192

const char *name_given(const struct publisher *p, uint32_t source, uint32_t name)
{
	const struct outcome *outcome = source == NONE ? NULL : &p->outcomes[source];

	if (outcome && (outcome->result == RESULT_DROPPED || outcome->result == RESULT_LOST))
		return NULL;
	return outcome && outcome->name ? outcome->name : batch_text(p->batch, name);
}

static const struct version *version_given(const struct publisher *p, uint32_t node, uint32_t source)
{
	if (source != NONE && p->outcomes[source].result == RESULT_OTHER)
		return &p->outcomes[source].version;
	return &p->states[node].version;
}

bool is_expected(struct publisher *p, uint32_t node, uint32_t source, const struct statx *found)
{
	struct version version = version_of(found);

	if ((found->stx_mode ^ node_at(p, node)->mode) & S_IFMT)
		return false;
	const struct version *given = version_given(p, node, source);
	/* An edit that has put the mtime back shows only in the ctime. */
	bool is_edited = node_at(p, node)->flags & NODE_ONE_NAME && found->stx_nlink == 1 && given->ctime.tv_sec &&
	                 !same_time(given->ctime, version.ctime);

	return (version_matches(given, &version) && !is_edited) ||
	       (p->hooks->is_ours && p->hooks->is_ours(p->context, node_at(p, node), &version));
}

/* Whether the name holds this step's own node. */
static bool holds_node(struct publisher *p, const struct step *step, uint32_t source, int folder, const char *name)
{
	const struct version *known = version_given(p, step->node, source);
	struct statx status;

	if (NOW(p, STAT, cred_of(p, step), .fd = folder, .name = name, .flags = AT_STATX_FORCE_SYNC,
	        .buffer = &status) < 0 ||
	    (status.stx_mode ^ node_at(p, step->node)->mode) & S_IFMT)
		return false;
	struct version found = version_of(&status);

	return known->id ? known->id == found.id : S_ISDIR(status.stx_mode) || version_matches(known, &found);
}

static int give_name(struct publisher *p, const struct step *step, struct rename *m, struct outcome *outcome)
{
	struct statx status;

	/* Renaming one link of a file onto another would leave both. */
	if (step->victim == NONE || step->victim == step->node)
		return rename_gently(p, m, outcome);
	p->hooks->moving(p->context, node_at(p, step->victim));
	/* Looking at the folder makes an NFS client drop the names that it has cached there. */
	int r = NOW(p, STAT, m->cred, .fd = m->to, .flags = AT_STATX_FORCE_SYNC, .buffer = &status);

	if (r >= 0)
		r = NOW(p, STAT, m->cred, .fd = m->to, .name = m->name, .flags = AT_STATX_FORCE_SYNC,
		        .buffer = &status);
	if (r < 0 && r != -ENOENT)
		return r;
	if (r < 0 || !is_expected(p, step->victim, step->victim_source, &status))
		return rename_gently(p, m, outcome);
	return NOW(p, RENAME, m->cred, .fd = m->from, .name = m->from_name, .fd2 = m->to, .name2 = m->name);
}

int remove_hidden(struct publisher *p, struct job *job)
{
	const struct step *step = step_at(p, job->subject);

	JOB_BEGIN
	job->cred = cred_of(p, step);
	job->name = job->hidden;
	name_hidden(p, job->subject, job->hidden);
	RESULT = job_open(p, job, step->folder, false);
	if (RESULT >= 0)
		CALL(STAT, .fd = job->folder_fd, .name = job->name, .buffer = &job->status);
	/* Before the folder's mode shut its owner out, its hidden names were removed. */
	if (RESULT == -EACCES)
		return 0;
	if (RESULT >= 0) {
		/* A share may keep any name of an open file. */
		p->hooks->moving(p->context, node_at(p, step->node));
		CALL(UNLINK, .fd = job->folder_fd, .name = job->name);
		p->hooks->unmoved(p->context, node_at(p, step->node));
	}
	JOB_END
	return is_gone(RESULT) ? 0 : RESULT;
}

static void follow_merge(struct publisher *p, uint32_t first)
{
	for (uint32_t i = first, end = batch_group_end(p->batch, first); i < end; i++)
		p->states[step_at(p, i)->node].foreign = true;
}

static int make_put(struct publisher *p, uint32_t number, struct rename *m)
{
	const struct step *step = step_at(p, number);
	char hidden[HIDDEN_NAME_SIZE];

	name_hidden(p, number, hidden);
	m->from = m->to;
	m->from_name = hidden;
	/* A lock opens the file at the report, and a share may keep any name of an open file. */
	m->is_lock = map_get(&p->locked, node_at(p, step->node)->ino);
	m->may_keep_source = !m->is_lock;
	int r = p->outcomes[number].result == RESULT_LOST ? 0 : give_name(p, step, m, &p->outcomes[number]);

	m->from_name = NULL;
	if (m->kept_source)
		jobs_add(p, remove_hidden, step->folder, number, NULL);
	/* A rename that reported failure, or whose report was lost, may have happened. */
	return is_gone(r) && holds_node(p, step, number, m->to, m->name) ? 0 : r;
}

static int move_from(struct publisher *p, uint32_t number, struct rename *m)
{
	const struct step *step = step_at(p, number);

	if (p->resuming && !holds_node(p, step, step->source, m->from, m->from_name) &&
	    holds_node(p, step, step->source, m->to, m->name))
		return 0;
	/* After a crash between a link and its unlink, the victim's name already holds the node. */
	return give_name(p, step, m, &p->outcomes[number]);
}

static int make_move(struct publisher *p, uint32_t number, struct rename *m)
{
	const struct step *step = step_at(p, number);
	struct outcome *outcome = &p->outcomes[number];
	struct statx status;

	outcome->from_name = m->from_name = name_given(p, step->source, step->from_name);
	if (step->source != NONE && p->outcomes[step->source].result == RESULT_OTHER) {
		outcome->result = RESULT_OTHER;
		outcome->version = p->outcomes[step->source].version;
	}
	m->is_open = map_get(&p->locked, node_at(p, step->node)->ino);
	p->hooks->moving(p->context, node_at(p, step->node));
	int r = m->from = m->from_name ? folder_open(p, step->from_folder, m->cred, false) : -ENOENT;

	if (r >= 0) {
		r = move_from(p, number, m);
		if (is_gone(r) && NOW(p, STAT, m->cred, .fd = m->from, .name = m->from_name, .buffer = &status) >= 0)
			r = -EAGAIN; /* it is the destination that has gone */
		folder_close(p, step->from_folder);
	}
	if (!is_gone(r) || holds_node(p, step, step->source, m->to, m->name))
		return is_gone(r) ? 0 : r;
	outcome->result = m->is_folder ? RESULT_MERGED : RESULT_LOST;
	/* Later steps may have files for the folder. */
	r = m->is_folder ? NOW(p, MKDIR, m->cred, .fd = m->to, .name = m->name, .mode = node_at(p, step->node)->mode)
	                 : 0;
	return r == -EEXIST ? 0 : r;
}

static int make_name(struct publisher *p, uint32_t number)
{
	const struct step *step = step_at(p, number);
	struct rename m = {.cred = cred_of(p, step),
	                   .name = batch_text(p->batch, step->name),
	                   .step = number,
	                   .is_folder = S_ISDIR(node_at(p, step->node)->mode),
	                   .disposable = step->flags & STEP_DISPOSABLE};
	int r = m.to = folder_open(p, step->folder, m.cred, true);

	if (r >= 0) {
		r = step->kind == STEP_PUT ? make_put(p, number, &m) : make_move(p, number, &m);
		folder_close(p, step->folder);
	}
	if (r >= 0 && p->outcomes[number].result == RESULT_MERGED) {
		follow_merge(p, number);
		folders_forget(p);
	}
	return set_error_path(p, step->folder, m.name, r);
}

static uint32_t run_end(const struct publisher *p, uint32_t first)
{
	uint32_t end = first;

	while (end < p->batch->steps.count && step_at(p, end)->kind == STEP_REMOVE && end - first < REMOVAL_RUN)
		end++;
	return end > first ? end : batch_group_end(p->batch, first);
}

static int make_steps(struct publisher *p, uint32_t first, uint32_t end)
{
	const struct step *step = step_at(p, first);

	if (step->kind == STEP_PUT || (step->kind == STEP_MOVE && !S_ISDIR(node_at(p, step->node)->mode)))
		return make_name(p, first);
	/* Hidden links that are left must go before their folder is moved, removed or shut. */
	int r = jobs_run(p);

	if (r < 0 || step->kind == STEP_MOVE)
		return r < 0 ? r : make_name(p, first);
	return step->kind == STEP_REMOVE ? make_removals(p, first, end) : make_update(p, first);
}

int reveal(struct publisher *p)
{
	struct progress *progress = &p->publication->progress;

	while (progress->done < p->batch->steps.count) {
		uint32_t first = progress->done, end = run_end(p, first);
		struct progress next = {.prepared = true, .done = end, .generation = progress->generation};
		int r = make_steps(p, first, end);
		if (r < 0)
			return r;

		for (uint32_t i = first; i < end; i++) {
			if (step_at(p, i)->kind != STEP_UPDATE && p->outcomes[i].result != RESULT_OTHER) {
				p->outcomes[i].version = p->states[step_at(p, i)->node].version;
				p->outcomes[i].fingerprint = p->states[step_at(p, i)->node].fingerprint;
			}
			node_states_follow(p, i);
		}
		/* A run of PUTs onto free names is the only one that a power cut can safely take back. */
		const struct step *following = end < p->batch->steps.count ? step_at(p, end) : NULL;
		bool durably = step_at(p, first)->kind == STEP_MOVE || step_at(p, first)->kind == STEP_REMOVE ||
		               (following && (following->kind == STEP_MOVE || following->kind == STEP_REMOVE ||
		                              following->victim_source != NONE));

		r = p->hooks->report(p->context, &next, first, p->outcomes, durably);
		if (r < 0)
			return r;
		*progress = next;
	}
	int r = jobs_run(p);

	return r < 0 ? r : finish_folders(p, false);
}
