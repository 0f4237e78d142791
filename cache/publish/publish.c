#include "cache/publish/internal.h"

/* Another node can take a folder away, with what was prepared in it. Then the rest is prepared again. */
#define ATTEMPTS 3

void outcome_clear(struct outcome *outcome)
{
	VEC_FOREACH (clash, outcome->clashes) {
		free(clash->path);
		free(clash->name);
	}
	free(outcome->clashes.items);
	free(outcome->name);
	*outcome = (struct outcome){0};
}

struct outcome outcome_assumed(const struct batch *batch, uint32_t number)
{
	const struct step *step = &batch->steps.items[number];
	const struct node *node = &batch->nodes.items[step->node];
	bool takes = step->kind == STEP_MOVE || step->kind == STEP_REMOVE;

	return (struct outcome){.version = {.size = node->size, .mtime = node->times[1]},
	                        .from_name = takes ? batch_text(batch, step->from_name) : NULL};
}

void name_hidden(const struct publisher *p, uint32_t step, char name[static HIDDEN_NAME_SIZE])
{
	hidden_name(p->batch->id + p->publication->progress.generation, step, name);
}

static int set_prepared(struct publisher *p, bool prepared)
{
	struct progress next = p->publication->progress;

	next.prepared = prepared;
	int r = p->hooks->report(p->context, &next, next.done, p->outcomes, true);

	/* A report that failed may still count after a crash, so the hidden names must stay. */
	p->publication->progress.prepared = prepared || r < 0;
	return r;
}

/* A file that was revealed by a link may still have its hidden name too. */
static int remove_revealed(struct publisher *p)
{
	for (uint32_t i = 0; i < p->publication->progress.done; i++) {
		const struct step *step = step_at(p, i);

		if (step->kind == STEP_PUT && !(step->flags & STEP_INNER) && !S_ISDIR(node_at(p, step->node)->mode))
			jobs_add(p, remove_hidden, step->folder, i, NULL);
	}
	return jobs_run(p);
}

static int clear(struct publisher *p, void *unused)
{
	node_states_reset(p);
	int r = p->publication->attempted ? remove_revealed(p) : 0;

	if (r >= 0 && p->publication->attempted)
		r = remove_prepared(p);
	p->publication->attempted = r < 0;
	/* A publisher that has lost the batch to this one may still be filling its folders. */
	return r == -ENOTEMPTY ? -EAGAIN : r;
}

static int next_generation(struct publisher *p)
{
	struct progress next = p->publication->progress;
	int r = clear(p, NULL);

	next.generation++;
	if (r >= 0)
		r = p->hooks->report(p->context, &next, next.done, p->outcomes, true);
	if (r >= 0)
		p->publication->progress = next;
	p->publication->attempted = r < 0;
	return r;
}

static int prepare_all(struct publisher *p)
{
	int r = p->publication->attempted ? next_generation(p) : 0;

	if (r < 0)
		return r;
	node_states_reset(p);
	p->publication->attempted = true;
	r = prepare(p);
	if (r >= 0)
		return set_prepared(p, true);
	/* Half a tree is of no use to anyone, and counts against the user's quota. */
	if (clear(p, NULL) >= 0 && (is_gone(r) || r == -EAGAIN))
		p->publication->attempted = true;
	return r;
}

static void lock_prepared(struct publisher *p)
{
	map_clear(&p->locked);
	if (p->hooks->find_locked)
		p->hooks->find_locked(p->context, &p->locked);
	for (uint32_t i = p->publication->progress.done; p->locked.count && i < p->batch->steps.count; i++) {
		const struct step *step = step_at(p, i);
		const struct node *node = node_at(p, step->node);

		if (!(step->flags & STEP_INNER) || !(node->flags & NODE_NEW) || !map_get(&p->locked, node->ino))
			continue;
		int folder = folder_open(p, step->folder, cred_of(p, step), false);

		if (folder >= 0) {
			p->hooks->lock(p->context, node, folder, batch_text(p->batch, step->name));
			folder_close(p, step->folder);
		}
	}
}

static int attempt(struct publisher *p)
{
	int r = 0;

	p->resuming = p->publication->progress.prepared || p->publication->progress.done;
	if (p->publication->progress.prepared) {
		node_states_reset(p);
		r = set_prepared(p, true);
	} else {
		r = prepare_all(p);
	}
	if (r >= 0)
		r = remove_revealed(p);
	if (r >= 0) {
		lock_prepared(p);
		r = reveal(p);
	}
	if (r < 0)
		p->hooks->unlock(p->context, &p->locked);
	jobs_drop(p);
	if ((is_gone(r) || r == -EAGAIN) && p->publication->progress.prepared) {
		int failure = set_prepared(p, false);

		if (failure < 0)
			return failure;
	}
	return r;
}

static int make_attempts(struct publisher *p, void *unused)
{
	int r = 0;

	pace_init(&p->pace, p->batch->steps.count);
	for (unsigned i = 0; i < ATTEMPTS && (!i || is_gone(r) || r == -EAGAIN); i++) {
		free(p->publication->culprit);
		p->publication->culprit = NULL;
		p->doubts = i;
		r = attempt(p);
	}
	return r;
}

static void ignore_node(void *context, const struct node *node)
{
}

static void ignore_inos(void *context, const struct map *inos)
{
}

int with_publisher(struct publication *publication, int (*work)(struct publisher *p, void *argument), void *argument)
{
	const struct batch *batch = publication->batch;
	struct publisher p = {.publication = publication,
	                      .batch = batch,
	                      .top = batch_top(batch),
	                      .hooks = &p.all_hooks,
	                      .all_hooks = *publication->hooks,
	                      .context = publication->context};
	int r = engine_new(publication->engine, &p.engine);

	if (r < 0)
		return r;
	if (!p.hooks->moving) {
		p.all_hooks.moving = p.all_hooks.unmoved = ignore_node;
		p.all_hooks.unlock = ignore_inos;
	}
	pace_init(&p.pace, 0);
	p.states = xcalloc(batch->nodes.count, sizeof(*p.states));
	p.outcomes = xcalloc(batch->steps.count, sizeof(*p.outcomes));
	r = work(&p, argument);
	folders_forget(&p);
	engine_free(p.engine);
	for (size_t i = 0; i < batch->nodes.count; i++)
		free(p.states[i].own_name);
	for (size_t i = 0; i < batch->steps.count; i++)
		outcome_clear(&p.outcomes[i]);
	free(p.states);
	free(p.outcomes);
	free(p.open_folders.items);
	free(p.heap.items);
	map_clear(&p.locked);
	return r;
}

int publish(struct publication *publication)
{
	return with_publisher(publication, make_attempts, NULL);
}

int publish_clear(struct publication *publication)
{
	publication->attempted = true;
	return with_publisher(publication, clear, NULL);
}
