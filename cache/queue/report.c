#include "cache/inode/content.h"
#include "cache/inode/policy.h"
#include "cache/inode/xattrs.h"
#include "cache/queue/internal.h"
#include "cache/queue/lockset.h"
#include "cache/remote/refresh.h"

#define STEPS_AT_ONCE 64

struct report {
	struct cache *cache;
	const struct batch *batch;
	const struct step *step;
	const struct outcome *outcome;
	const struct node *node;
	bool merged; /* the step's tree went into one that was there, so each of its names may be theirs */
};

static uint64_t ino_of(const struct report *r, uint32_t node)
{
	return r->batch->nodes.items[node].ino;
}

/* The share has the file as the batch had it. Unless it has changed since, the share's copy now leads. */
static void hand_over(struct cache *cache, struct inode *inode, const struct node *node)
{
	inode->published = node->change;
	if (inode->flags & INODE_WRITING && has_writers(cache, inode->ino))
		inode->flags |= INODE_OVERDUE;
	if (inode->change != node->change || !inode->nlink)
		return;
	inode->flags &= ~(INODE_DIRTY | INODE_OVERDUE | INODE_WRITING | INODE_CHOWNED);
	inode->flags |= INODE_CACHED;
	inode->allocated = inode->stored;
	if (!S_ISLNK(inode->mode) && !is_open(cache, inode->ino) && !keeps_content(policy_of(cache, inode)))
		content_drop(cache, inode);
	inode_charge(cache, inode);
}

static void note_version(const struct report *r, struct inode *inode)
{
	inode_set_seen(r->cache, inode, &r->outcome->version);
	note_touched(r->cache, inode);
	inode->checked = r->outcome->version.id && !r->merged ? inode->changed : 0;
	inode->fingerprint = r->merged ? 0 : r->outcome->fingerprint;
	/* The file is theirs, which has the same bytes. */
	if (r->outcome->result == RESULT_OTHER) {
		inode->mtime = r->outcome->version.mtime;
		inode->checked = 0;
	}
}

static void note_published(const struct report *r, struct inode *inode)
{
	if (!(inode->flags & INODE_UNPUBLISHED)) {
		note_touched(r->cache, inode);
		return;
	}
	inode->flags &= ~INODE_UNPUBLISHED;
	note_version(r, inode);
	if (inode->nlink)
		xattrs_drop(r->cache, inode, true);
	inode->acls_checked = inode->flags & INODE_INHERITS ? 0 : inode->checked;
	locks_published(r->cache, inode->ino);
	if (!is_folder(inode)) {
		hand_over(r->cache, inode, r->node);
		/* An empty lock file has given way to theirs. */
		if (inode->flags & INODE_CACHED && r->outcome->result == RESULT_OTHER && !inode->size) {
			content_drop(r->cache, inode);
			inode->size = r->outcome->version.size;
		}
	} else if (inode->checked) {
		inode->listed = inode->checked;
	} else {
		inode->flags &= ~INODE_COMPLETE;
		inode->seen.id = 0;
	}
	/* The share has chosen its mode. */
	inode->checked = inode->flags & INODE_INHERITS ? 0 : inode->checked;
	inode->flags &= ~(INODE_INHERITS | INODE_CHMODDED);
}

/* An inode for a name that holds a copy of `inode`, or another node's equal file. */
static uint64_t make_twin(const struct report *r, const struct inode *inode)
{
	struct inode *twin = inode_new(r->cache, 0);

	twin->volume = inode->volume;
	twin->mode = inode->mode;
	twin->uid = inode->uid;
	twin->gid = inode->gid;
	twin->nlink = 1;
	twin->device = inode->device;
	twin->size = r->outcome->version.size;
	twin->atime = inode->atime;
	twin->ctime = inode->ctime;
	note_version(r, twin);
	return twin->ino;
}

static void note_beside(const struct report *r, uint64_t folder, const char *path, const char *name)
{
	auto_free char *cause = xprintf("another node made or changed it; this node's version is %s", name);

	notice_add(r->cache, r->batch->uid, folder, path, cause);
}

static void note_lost_name(const struct report *r, uint64_t folder, const char *name)
{
	name_hold(r->cache, folder, name, 0);
	name_doubt(r->cache, folder, name);
	if (r->outcome->result == RESULT_BESIDE) {
		note_beside(r, folder, name, r->outcome->name);
	} else if (r->outcome->result == RESULT_LOST && !(r->step->flags & STEP_DISPOSABLE)) {
		notice_add(r->cache, r->batch->uid, folder, name,
		           "another node removed the file that was to get this name");
	} else if (r->outcome->result == RESULT_KEPT && !(r->step->flags & STEP_DISPOSABLE)) {
		notice_add(r->cache, r->batch->uid, folder, name, "another node changed it, so it was not removed");
	}
}

static void report_name(const struct report *r, struct inode *inode)
{
	uint64_t folder = ino_of(r, r->step->folder), held = inode->ino;
	const char *name = batch_text(r->batch, r->step->name);
	enum result result = r->outcome->result;

	if (result == RESULT_BESIDE || result == RESULT_DROPPED || result == RESULT_LOST)
		note_lost_name(r, folder, name);
	if (result == RESULT_DROPPED || result == RESULT_LOST)
		return;
	if (result == RESULT_OTHER && inode->seen.id != r->outcome->version.id &&
	    !(inode->flags & INODE_UNPUBLISHED && inode->nlink <= 1)) {
		held = make_twin(r, inode);
		inode->checked = 0;
	} else {
		note_published(r, inode);
	}
	name_hold(r->cache, folder, result == RESULT_BESIDE ? r->outcome->name : name, held);
	if (r->merged || !r->outcome->version.id)
		name_doubt(r->cache, folder, name);
	if (result == RESULT_MERGED) {
		inode->flags &= ~INODE_COMPLETE;
		inode->seen.id = inode->checked = 0;
	}
	VEC_FOREACH (clash, r->outcome->clashes)
		note_beside(r, folder, clash->path, clash->name);
	r->cache->counters.published++;
}

static void report_file_update(const struct report *r, struct inode *inode)
{
	if (r->outcome->result == RESULT_BESIDE) {
		note_lost_name(r, ino_of(r, r->node->folder), batch_text(r->batch, r->node->name));
		name_hold(r->cache, ino_of(r, r->node->folder), r->outcome->name, inode->ino);
	}
	note_version(r, inode);
	if (r->outcome->result == RESULT_DROPPED)
		inode->checked = 0;
	hand_over(r->cache, inode, r->node);
}

static void report_step(const struct report *r)
{
	const struct step *step = r->step;
	const char *from_name = r->outcome->from_name;
	uint64_t from_folder = from_name ? ino_of(r, step->from_folder) : 0;
	/* After a conflict, the name may hold a twin of the node that the step speaks of. */
	uint64_t moved = from_name ? name_get(r->cache, from_folder, from_name).share_ino : 0;
	struct inode *inode = inode_get(r->cache, moved ? moved : r->node->ino);
	struct inode *victim = step->victim == NONE ? NULL : inode_get(r->cache, ino_of(r, step->victim));

	if (!inode)
		return;
	if (victim)
		note_touched(r->cache, victim);
	if (step->kind == STEP_PUT || step->kind == STEP_MOVE)
		report_name(r, inode);
	else if (step->kind == STEP_UPDATE && !is_folder(inode))
		report_file_update(r, inode);
	else
		note_touched(r->cache, inode);
	if (from_name && r->outcome->result == RESULT_KEPT)
		note_lost_name(r, from_folder, from_name);
	else if (from_name)
		name_hold(r->cache, from_folder, from_name, 0);
}

/* The batches that follow were planned as if the step had gone as planned. */
static void outdate_followers(struct batch_run *run, uint64_t ino)
{
	struct batch_run *other;

	LIST_FOREACH (other, &run->cache->queues->runs, link)
		if (other->queue == run->queue && other->row.follows && other->row.order > run->row.order &&
		    map_get(&other->inos, ino))
			batch_run_outdate(other);
}

int report_steps(struct batch_run *run, uint32_t first, uint32_t end, const struct outcome *outcomes)
{
	const struct batch *batch = run->batch;
	struct op *op = run->op;
	for (uint32_t i = first; i < end; i++) {
		const struct step *step = &batch->steps.items[i];

		report_step(&(struct report){.cache = op->cache,
		                             .batch = batch,
		                             .step = step,
		                             .outcome = &outcomes[i],
		                             .node = &batch->nodes.items[step->node],
		                             .merged = outcomes[first].result == RESULT_MERGED});
		if (outcomes[i].result >= RESULT_BESIDE)
			outdate_followers(run, batch->nodes.items[step->node].ino);
		/* A crash here repeats the steps and their report, which then changes nothing twice. */
		if ((i + 1 - first) % STEPS_AT_ONCE == 0 && op_yield(op) < 0)
			break;
	}
	return op->error;
}
