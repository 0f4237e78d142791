#include "cache/queue/forecast.h"

#include <string.h>

#include "cache/inode/share_path.h"

#define NO_INODE UINT64_MAX

static void add_step(struct forecast *f, const struct batch *batch, const struct step *step)
{
	const struct node *nodes = batch->nodes.items, *node = &nodes[step->node];

	if (step->kind == STEP_MOVE || step->kind == STEP_REMOVE)
		map_set(&f->names, name_key(nodes[step->from_folder].ino, batch_text(batch, step->from_name)),
		        NO_INODE);
	if (step->kind == STEP_MOVE || step->kind == STEP_PUT) {
		struct future_link link = {nodes[step->folder].ino, batch_text(batch, step->name),
		                           map_get(&f->last_link, node->ino)};

		VEC_PUSH(f->share_links, link);
		map_set(&f->last_link, node->ino, f->share_links.count);
		map_set(&f->names, name_key(link.folder, link.name), node->ino);
	}
	if (step->kind == STEP_PUT ? node->flags & NODE_NEW : step->kind == STEP_UPDATE && !S_ISDIR(node->mode))
		map_set(&f->nodes, node->ino, (uintptr_t)node);
}

void forecast_add_runs(struct forecast *forecast, const struct queue *queue)
{
	for (uint64_t order = 0;;) {
		const struct batch_run *run, *next = NULL;

		LIST_FOREACH (run, &forecast->cache->queues->runs, link)
			if (run->queue == queue && run->state != RUN_ENDED && run->row.order > order &&
			    (!next || run->row.order < next->row.order))
				next = run;
		if (!next)
			return;
		for (uint32_t i = next->row.progress.done; i < next->batch->steps.count; i++)
			add_step(forecast, next->batch, &next->batch->steps.items[i]);
		order = next->row.order;
	}
}

void forecast_clear(struct forecast *forecast)
{
	map_clear(&forecast->names);
	map_clear(&forecast->nodes);
	map_clear(&forecast->last_link);
	free(forecast->share_links.items);
}

uint64_t forecast_held(const struct forecast *forecast, uint64_t folder, const char *name)
{
	uint64_t ino = map_get(&forecast->names, name_key(folder, name));

	return !ino ? name_get(forecast->cache, folder, name).share_ino : ino == NO_INODE ? 0 : ino;
}

static bool find_link(const struct forecast *forecast, uint64_t ino, const struct cred *reaching, uint64_t *ret_folder,
                      char *name)
{
	for (unsigned which = 0; share_link_of(forecast->cache, ino, which, ret_folder, name); which++)
		if ((!forecast->names.count || forecast_held(forecast, *ret_folder, name) == ino) &&
		    (!reaching || can_reach(forecast->cache, *ret_folder, reaching)))
			return true;
	for (size_t at = map_get(&forecast->last_link, ino); at; at = forecast->share_links.items[at - 1].earlier) {
		const struct future_link *link = &forecast->share_links.items[at - 1];

		if (forecast_held(forecast, link->folder, link->name) == ino &&
		    (!reaching || can_reach(forecast->cache, link->folder, reaching))) {
			*ret_folder = link->folder;
			memcpy(name, link->name, strlen(link->name) + 1);
			return true;
		}
	}
	return false;
}

bool forecast_has_choice(const struct forecast *forecast, uint64_t ino)
{
	const struct inode *inode = inode_get(forecast->cache, ino);
	size_t last = map_get(&forecast->last_link, ino);

	return inode && !is_folder(inode) &&
	       (inode->share_links + !!last > 1 || (last && forecast->share_links.items[last - 1].earlier));
}

bool forecast_link(const struct forecast *forecast, uint64_t ino, uint64_t *ret_folder, char *name)
{
	return (forecast_has_choice(forecast, ino) && find_link(forecast, ino, forecast->cred, ret_folder, name)) ||
	       find_link(forecast, ino, NULL, ret_folder, name);
}

bool forecast_inode(const struct forecast *forecast, uint64_t ino, struct inode *ret_inode)
{
	const struct inode *inode = inode_get(forecast->cache, ino);
	const struct node *node = (const struct node *)map_get(&forecast->nodes, ino);

	if (inode)
		*ret_inode = *inode;
	if (inode && node) {
		ret_inode->flags &= ~(INODE_UNPUBLISHED | (inode->change == node->change ? INODE_DIRTY : 0));
		ret_inode->published = node->change;
		ret_inode->seen = (struct version){.size = node->size, .mtime = node->times[1]};
	}
	return inode;
}
