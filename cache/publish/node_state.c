/* Tracks where each node is on the share as the steps are made, and opens folders there. */
#include "cache/publish/internal.h"

#include <string.h>
#include <unistd.h>

#define OPEN_FOLDER_LIMIT (3 * (size_t)ENGINE_MAX_DEPTH)

void node_states_reset(struct publisher *p)
{
	folders_forget(p);
	for (size_t i = 0; i < p->batch->nodes.count; i++) {
		const struct node *node = node_at(p, i);
		struct node_state *state = &p->states[i];
		struct version made = {.size = node->size, .mtime = node->times[1]};
		struct version known = state->version.id ? state->version : node->flags & NODE_NEW ? made : node->seen;

		free(state->own_name);
		*state = (struct node_state){.folder = node->folder,
		                             .name = node->folder == NONE ? NULL : batch_text(p->batch, node->name),
		                             .version = known,
		                             .fingerprint = state->fingerprint,
		                             .exists = !(node->flags & NODE_NEW),
		                             .foreign = state->foreign,
		                             .fd = -1};
	}
	for (uint32_t step = 0; step < p->publication->progress.done; step++)
		node_states_follow(p, step);

	/* A new node starts under the first name that a remaining step gives it. */
	for (uint32_t i = p->publication->progress.done; i < p->batch->steps.count; i++) {
		const struct step *step = step_at(p, i);
		struct node_state *state = &p->states[step->node];

		if (step->kind != STEP_PUT || state->exists || state->name)
			continue;
		state->folder = step->folder;
		state->name = batch_text(p->batch, step->name);
		state->hidden = true;
		if (!(step->flags & STEP_INNER)) {
			state->name = state->own_name = xrealloc(NULL, HIDDEN_NAME_SIZE);
			name_hidden(p, i, state->own_name);
		}
	}
}

static void leave(struct publisher *p, uint32_t node, uint32_t folder, const char *name)
{
	struct node_state *state = &p->states[node];

	p->states[folder].touched = true;
	if (name && state->folder == folder && strcmp(state->name, name) == 0)
		state->folder = NONE;
}

void node_states_follow(struct publisher *p, uint32_t number)
{
	const struct step *step = step_at(p, number);
	const struct outcome *outcome = &p->outcomes[number];
	struct node_state *state = &p->states[step->node];

	if (step->kind == STEP_UPDATE) {
		state->touched = true;
		if (outcome->name)
			state->name = outcome->name;
		return;
	}
	state->version.ctime = (struct timespec){0};
	if (step->kind != STEP_PUT)
		leave(p, step->node, step->from_folder, name_given(p, step->source, step->from_name));
	const char *name = step->kind == STEP_REMOVE ? NULL : name_given(p, number, step->name);
	if (!name)
		return;
	if (step->victim != NONE)
		leave(p, step->victim, step->folder, name);
	p->states[step->folder].touched |= !(step->flags & STEP_INNER);
	state->folder = step->folder;
	state->name = name;
	state->exists = true;
	state->hidden = false;
}

uint32_t node_state_depth(const struct publisher *p, uint32_t node)
{
	uint32_t depth = 0;

	for (; node != ROOT_NODE; node = p->states[node].folder)
		if (node == NONE || ++depth > p->batch->nodes.count)
			return NONE;
	return depth;
}

char *node_state_full_path(const struct publisher *p, uint32_t node)
{
	char *path = node_state_depth(p, node) == NONE ? NULL : xstrdup("");

	for (; path && node != ROOT_NODE; node = p->states[node].folder) {
		auto_free char *below = path;

		path = path_join(p->states[node].name, below);
	}
	return path;
}

void folders_forget(struct publisher *p)
{
	size_t kept = 0;

	VEC_FOREACH (node, p->open_folders) {
		if (p->states[*node].users)
			p->open_folders.items[kept++] = *node;
		else
			close(take_fd(&p->states[*node].fd));
	}
	p->open_folders.count = kept;
}

static int open_in(int above, const struct cred *cred, const char *name)
{
	return SHARE(OPEN, cred, .fd = above, .name = name, .flags = O_PATH | O_DIRECTORY);
}

static int make_again(struct publisher *p, uint32_t node, const struct cred *cred, int above)
{
	struct node_state *state = &p->states[node];
	const char *wanted = state->name;
	auto_free char *beside = NULL;

	for (unsigned number = 1;; number++) {
		const char *name = beside ? beside : wanted;
		int r = NOW(p, MKDIR, cred, .fd = above, .name = name, .mode = node_at(p, node)->mode | 0700);
		int fd = r < 0 && r != -EEXIST ? r : open_in(above, cred, name);

		if (fd >= 0) {
			if (p->hooks->remade)
				p->hooks->remade(p->context, node_at(p, node), name);
			if (beside) {
				free(state->own_name);
				state->name = state->own_name = xstrdup(beside);
			}
			state->touched = true;
		}
		if (fd != -ENOTDIR && fd != -ELOOP)
			return fd;
		free(beside);
		beside = conflict_name(wanted, number);
	}
}

static void keep_open(struct publisher *p, uint32_t node, int fd)
{
	if (p->open_folders.count >= OPEN_FOLDER_LIMIT)
		folders_forget(p);
	VEC_PUSH(p->open_folders, node);
	p->states[node].fd = fd;
}

static int base_fd(const struct publisher *p, uint32_t node)
{
	return node == ROOT_NODE ? p->publication->root : p->publication->top;
}

/* The path from the nearest base above, whose descriptor it gives too. */
static char *node_state_path(const struct publisher *p, uint32_t node, int *ret_base)
{
	char *path = xstrdup(p->states[node].name);

	while (!is_base(p, node = p->states[node].folder)) {
		auto_free char *below = path;

		path = path_join(p->states[node].name, below);
	}
	*ret_base = base_fd(p, node);
	return path;
}

int find_folder(struct publisher *p, struct job *job)
{
	JOB_BEGIN
	if (node_state_depth(p, job->naming) == NONE)
		return THEN(job->after_finding);
	job->cred = p->batch->creds.items[0];
	job->buffer = node_state_path(p, job->naming, &job->folder_fd);
	CALL(OPEN, .fd = job->folder_fd, .name = job->buffer, .flags = O_PATH | O_DIRECTORY);
	JOB_END
	free(job->buffer);
	job->buffer = NULL;
	/* folder_open() deals with a failure. */
	if (RESULT >= 0 && p->states[job->naming].fd < 0)
		keep_open(p, job->naming, RESULT);
	else if (RESULT >= 0)
		close(RESULT);
	RESULT = 0;
	return THEN(job->after_finding);
}

int folder_open(struct publisher *p, uint32_t node, const struct cred *cred, bool create)
{
	struct node_state *state = &p->states[node];

	if (is_base(p, node))
		return base_fd(p, node);
	if (state->fd < 0) {
		int above = node_state_depth(p, node) == NONE ? -ENOENT : folder_open(p, state->folder, cred, create);
		if (above < 0)
			return above;
		if (p->doubts)
			share_revalidate(above, cred, state->name);
		int fd = open_in(above, cred, state->name);

		if (fd == -ENOTDIR || fd == -ELOOP)
			fd = -ENOENT;
		if (fd == -ENOENT && create && p->publication->remakes && !state->hidden)
			fd = make_again(p, node, cred, above);
		folder_close(p, state->folder);
		if (fd < 0)
			return fd;
		keep_open(p, node, fd);
	}
	state->users++;
	return state->fd;
}

void folder_close(struct publisher *p, uint32_t node)
{
	if (node != NONE && !is_base(p, node))
		p->states[node].users--;
}

/* Users know a name that is being prepared by the one that it will get. */
static const char *public_name(const struct publisher *p, const char *name)
{
	uint64_t step = is_hidden_name(name) ? strtoull(strrchr(name, '-') + 1, NULL, 10) : NONE;

	if (step >= p->batch->steps.count || step_at(p, step)->kind != STEP_PUT)
		return name;
	return batch_text(p->batch, step_at(p, step)->name);
}

int set_error_path(struct publisher *p, uint32_t folder, const char *name, int error)
{
	if (error >= 0 || p->publication->culprit)
		return error;
	char *path = xstrdup(name ? public_name(p, name) : "");

	for (; folder != ROOT_NODE && node_state_depth(p, folder) != NONE; folder = p->states[folder].folder) {
		auto_free char *below = path;

		path = path_join(public_name(p, p->states[folder].name), below);
	}
	p->publication->culprit = path;
	return error;
}
