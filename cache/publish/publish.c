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

static int set_prepared(struct publisher *p, bool prepared)
{
	struct progress next = {prepared, p->publication->progress.done};
	int r = p->hooks->report(p->context, &next, next.done, p->outcomes, true);

	/* A report that failed may still count after a crash, so the hidden names must stay. */
	p->publication->progress.prepared = prepared || r < 0;
	return r;
}

static int start_afresh(struct publisher *p)
{
	spots_reset(p);
	int r = p->publication->attempted ? remove_prepared(p) : 0;

	p->publication->attempted = r < 0;
	return r;
}

static int prepare_all(struct publisher *p)
{
	int r = start_afresh(p);
	if (r < 0)
		return r;
	p->publication->attempted = true;
	r = prepare(p);
	if (r >= 0)
		return set_prepared(p, true);
	/* Half a tree is of no use to anyone, and counts against the user's quota. */
	start_afresh(p);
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

static void lock_prepared(struct publisher *p)
{
	map_clear(&p->locked);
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
		spots_reset(p);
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

int publish(struct publication *publication)
{
	const struct batch *batch = publication->batch;
	struct publisher p = {.publication = publication,
	                      .batch = batch,
	                      .hooks = publication->hooks,
	                      .context = publication->context};
	int r = engine_new(publication->engine, &p.engine);
	if (r < 0)
		return r;

	p.spots = xcalloc(batch->nodes.count, sizeof(*p.spots));
	p.outcomes = xcalloc(batch->steps.count, sizeof(*p.outcomes));
	for (unsigned i = 0; i < ATTEMPTS && (!i || is_gone(r) || r == -EAGAIN); i++) {
		free(publication->culprit);
		publication->culprit = NULL;
		r = attempt(&p);
	}
	folders_forget(&p);
	engine_free(p.engine);
	for (size_t i = 0; i < batch->nodes.count; i++)
		free(p.spots[i].own_name);
	for (size_t i = 0; i < batch->steps.count; i++)
		outcome_clear(&p.outcomes[i]);
	free(p.spots);
	free(p.outcomes);
	free(p.open_folders.items);
	free(p.heap.items);
	map_clear(&p.locked);
	return r;
}
