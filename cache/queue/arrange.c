/*
 * Decides which names appear with their new folder, in one step (promise 3), and which wait for their turn (promise 4).
 */
#include "cache/queue/plan.h"

struct position {
	uint32_t root; /* the draft whose step reveals it */
	uint32_t depth, draft;
};

struct arranger {
	struct batch *batch;
	const draft_list *drafts;
	uint32_t *put_of; /* for each node: the draft that makes a new folder, or NONE */
	bool *inner;      /* for each draft */
};

static const struct step *step_of(const struct arranger *a, uint32_t draft)
{
	return &a->drafts->items[draft].step;
}

static uint32_t folder_put(const struct arranger *a, uint32_t draft)
{
	return a->put_of[step_of(a, draft)->folder];
}

static bool is_inner(const struct arranger *a, uint32_t draft, uint32_t last_visible)
{
	uint32_t root = NONE;

	if (step_of(a, draft)->kind != STEP_PUT || !a->drafts->items[draft].first_in_slot)
		return false;
	for (uint32_t above = folder_put(a, draft); above != NONE; above = folder_put(a, above)) {
		if (above > draft)
			return true;
		if (root == NONE && !a->inner[above])
			root = above;
	}
	/* Even within one new tree, since a merge would show it at its folder's turn. */
	if (a->drafts->items[draft].is_record)
		return false;
	return root != NONE && (root == last_visible || a->drafts->items[draft].early);
}

static bool updates_new_folder(const struct arranger *a, const struct step *step)
{
	return step->kind == STEP_UPDATE && a->batch->nodes.items[step->node].flags & NODE_NEW;
}

static void unseal(const struct arranger *a, uint32_t node)
{
	for (; node != NONE && a->put_of[node] != NONE; node = step_of(a, a->put_of[node])->folder)
		a->batch->nodes.items[node].flags &= ~NODE_SEALED;
}

static void classify(const struct arranger *a)
{
	uint32_t last_visible = NONE;

	for (uint32_t i = 0; i < a->drafts->count; i++) {
		const struct step *step = step_of(a, i);
		struct node *node = &a->batch->nodes.items[step->node];

		if (!a->drafts->items[i].cancelled && step->kind == STEP_PUT && S_ISDIR(node->mode)) {
			a->put_of[step->node] = i;
			node->flags |= NODE_SEALED;
		}
	}
	for (uint32_t i = 0; i < a->drafts->count; i++) {
		const struct step *step = step_of(a, i);

		if (a->drafts->items[i].cancelled || updates_new_folder(a, step))
			continue;
		a->inner[i] = is_inner(a, i, last_visible);
		if (a->inner[i])
			continue;
		last_visible = i;
		unseal(a, step->folder);
		unseal(a, step->from_folder);
		if (step->kind == STEP_MOVE)
			unseal(a, step->node);
	}
}

static int by_position(const void *left, const void *right)
{
	const struct position *a = left, *b = right;

	if (a->root != b->root)
		return a->root < b->root ? -1 : 1;
	if (a->depth != b->depth)
		return a->depth < b->depth ? -1 : 1;
	return a->draft < b->draft ? -1 : 1;
}

/* A sealed folder has its final attributes before it appears. */
static bool is_needed(const struct arranger *a, uint32_t draft)
{
	const struct step *step = step_of(a, draft);

	if (updates_new_folder(a, step))
		return a->put_of[step->node] != NONE && !(a->batch->nodes.items[step->node].flags & NODE_SEALED);
	return !a->drafts->items[draft].cancelled;
}

void arrange_steps(struct batch *batch, const draft_list *drafts)
{
	auto_free uint32_t *put_of = xcalloc(batch->nodes.count, sizeof(*put_of));
	auto_free bool *inner = xcalloc(drafts->count, sizeof(*inner));
	auto_free struct position *positions = xcalloc(drafts->count, sizeof(*positions));
	auto_free uint32_t *step_for = xcalloc(drafts->count, sizeof(*step_for));
	struct arranger a = {batch, drafts, put_of, inner};
	uint32_t count = 0;

	for (size_t i = 0; i < batch->nodes.count; i++)
		put_of[i] = NONE;
	classify(&a);
	for (uint32_t i = 0; i < drafts->count; i++) {
		struct position position = {.root = i, .draft = i};

		if (!is_needed(&a, i))
			continue;
		for (; inner[position.root]; position.depth++)
			position.root = folder_put(&a, position.root);
		positions[count++] = position;
	}
	qsort(positions, count, sizeof(*positions), by_position);
	for (uint32_t i = 0; i < count; i++) {
		struct step step = *step_of(&a, positions[i].draft);

		step_for[positions[i].draft] = i;
		step.flags |= positions[i].depth ? STEP_INNER : 0;
		step.source = step.source == NONE ? NONE : step_for[step.source];
		step.victim_source = step.victim_source == NONE ? NONE : step_for[step.victim_source];
		VEC_PUSH(batch->steps, step);
	}
}
