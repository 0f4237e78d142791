/* Puts a run's batch in the state folder, and settles with any node that has claimed it there. */
#include <string.h>
#include <unistd.h>

#include "cache/queue/internal.h"
#include "cache/share/state_dir.h"

/* Fewer steps are published about as soon as they could be shipped. */
#define FEWEST_STEPS 64

bool shipment_is_wanted(const struct batch_run *run)
{
	const struct queue *queue = run->queue;
	const struct batch *batch = run->batch;

	/* What a tool can make again need not outlive the node. */
	if (!batch->steps.count || queue->kind == QUEUE_CACHE ||
	    (queue->kind == QUEUE_TREE && batch->seqs.items[0] > queue->last_leased))
		return false;
	if (run->row.follows || batch->seqs.items[0] <= MAX(queue->durable_seq, queue->synced_seq))
		return true;
	return batch->steps.count >= FEWEST_STEPS && queue->error != -ENOSPC && queue->error != -EDQUOT;
}

static int set_shipping(struct batch_run *run, enum shipping shipping)
{
	struct batch_row row = run->row;

	row.shipping = shipping;
	run->holds_shipped &= shipping == SHIPPING_DONE;
	int r = batch_run_save_row(run, &row, false);

	run->cache->queues->runs_ended++;
	pthread_cond_signal(&run->cache->queues->cut_due);
	cache_wake(run->cache);
	return r;
}

/* With the lock let go. */
static int open_state_dir(struct batch_run *run, bool create, uid_t *ret_owner)
{
	closep(&run->state_dir.fd);
	return run->state_dir.fd = state_dir_open(run->cache->share, run->cache->config->state_dir, run->state_dir.cred,
	                                          create, ret_owner);
}

/* No node would recover from such a folder. */
static bool is_unusable(int error)
{
	return error == -ENOENT || error == -ENOTDIR || error == -ELOOP || error == -EACCES || error == -EPERM;
}

/* With the lock let go. -ENOENT: the share has neither its shipped batch nor a sign that it was published. */
static int find_shipped(struct batch_run *run)
{
	shipped_batch_list shipped_batches = {0};
	uid_t owner;
	int r = open_state_dir(run, false, &owner);

	if (r < 0)
		return is_unusable(r) ? -ENOENT : r;
	r = shipped_batches_list(run->state_dir, &shipped_batches);
	run->shipped.kind = SHIPPED_PART;
	VEC_FOREACH (shipped, shipped_batches)
		if (shipped->id == run->batch->id &&
		    (shipped->kind == SHIPPED_DONE ||
		     (shipped->kind == SHIPPED_WHOLE && run->shipped.kind != SHIPPED_DONE)))
			run->shipped = *shipped;
	free(shipped_batches.items);
	return run->shipped.kind != SHIPPED_PART ? 0 : r < 0 ? r : -ENOENT;
}

/* With the lock let go. Returns 0 if it is shipped, and a positive errno if it cannot be and has left nothing. */
static int send(struct batch_run *run, bool is_new)
{
	struct cache *cache = run->cache;
	uint64_t origin = queue_origin(cache, run->queue);
	uid_t owner;
	int r = is_new ? -ENOENT : find_shipped(run);

	if (r != -ENOENT)
		return r;
	r = open_state_dir(run, true, &owner);
	if (r < 0)
		return -r;
	struct publication publication = batch_run_publication(run);

	run->shipped = (struct shipped_batch){
	        .origin = origin, .order = run->row.order, .id = run->batch->id, .holder = origin};
	r = is_new ? 0 : shipped_batches_remove(run->state_dir, run->batch->id);
	if (r >= 0)
		r = publish_ship(&publication, &run->shipped, owner);
	free(publication.culprit);
	run->holds_shipped = run->trusts_files = r >= 0;
	run->touched = cache_now(cache);
	int removal = r < 0 ? shipped_batches_remove(run->state_dir, run->batch->id) : 0;

	return removal < 0 ? removal : r == -ECANCELED ? r : -r;
}

int shipment_send(struct batch_run *run, bool is_new)
{
	if (run->row.shipping != SHIPPING_BEGUN)
		return 0;
	op_step_out(run->op);
	int r = send(run, is_new);

	op_return(run->op);
	if (r < 0)
		return r;
	if (r)
		map_set(&run->cache->queues->shipping_errors, (uint64_t)run->batch->uid + 1, r);
	else
		map_remove(&run->cache->queues->shipping_errors, (uint64_t)run->batch->uid + 1);
	return set_shipping(run, r ? SHIPPING_NONE : SHIPPING_DONE);
}

/* Takes steps that another node has made into the rows. */
static int catch_up(struct batch_run *run, struct progress progress)
{
	auto_free struct outcome *outcomes = xcalloc(run->batch->steps.count, sizeof(*outcomes));
	struct batch_row row = run->row;

	if (memcmp(&progress, &row.progress, sizeof(progress)) == 0)
		return 0;
	for (uint32_t i = row.progress.done; i < progress.done; i++)
		outcomes[i] = outcome_assumed(run->batch, i);
	int r = report_steps(run, row.progress.done, progress.done, outcomes);

	row.progress = progress;
	run->state = RUN_ATTEMPTED;
	return r < 0 ? r : batch_run_save_row(run, &row, true);
}

/* Preparing again is always safe, so the batch counts as prepared only if both sides can vouch for it. */
static struct progress joint_progress(const struct batch_run *run)
{
	struct progress ours = run->row.progress, theirs = run->shipped.progress;

	return (struct progress){.prepared =
	                                 theirs.prepared && (theirs.generation > ours.generation ||
	                                                     (ours.prepared && theirs.generation == ours.generation)),
	                         .done = MAX(ours.done, MIN(theirs.done, run->batch->steps.count)),
	                         .generation = MAX(ours.generation, theirs.generation)};
}

/* With the lock let go. */
static int claim(struct batch_run *run)
{
	uint64_t origin = queue_origin(run->cache, run->queue);
	int64_t r = find_shipped(run);
	/* A removal that was cut short has left the large files, as second links of published ones. */
	int removal =
	        r == -ENOENT && run->state_dir.fd >= 0 ? shipped_batches_remove(run->state_dir, run->batch->id) : 0;

	if (removal < 0)
		return removal;
	if (r < 0 || run->shipped.kind == SHIPPED_DONE)
		return r < 0 ? r : HOLDING_PUBLISHED;
	run->trusts_files &= run->shipped.holder == origin;
	if (run->shipped.holder && run->shipped.holder != origin &&
	    (r = shipped_batch_silence(run->state_dir, &run->shipped)) < USUAL_SILENCE)
		return r < 0 ? r : HOLDING_THEIRS;
	struct progress joint = joint_progress(run);

	r = shipped_batch_touch(run->state_dir, &run->shipped);
	run->touched = cache_now(run->cache);
	return r < 0 ? r : shipped_batch_mark(run->state_dir, &run->shipped, origin, &joint);
}

void shipment_clear(struct batch_run *run)
{
	struct publication publication = batch_run_publication(run);

	if (run->state != RUN_ATTEMPTED)
		return;
	op_step_out(run->op);
	publish_clear(&publication);
	op_return(run->op);
	op_stand_back(run->op);
	free(publication.culprit);
}

int shipment_hold(struct batch_run *run)
{
	/* Just shipped. A claim since then shows at the first report, before anything is revealed. */
	if (!run->row.shipping || (run->holds_shipped && run->state != RUN_ATTEMPTED && !run->has_held++))
		return HOLDING_OURS;
	run->holds_shipped = false;
	op_step_out(run->op);
	int r = claim(run);

	op_return(run->op);
	if (r == -ENOENT)
		return set_shipping(run, SHIPPING_NONE);
	if (r == -ESRCH || r == -EAGAIN)
		return HOLDING_THEIRS;
	if (r == HOLDING_PUBLISHED) {
		shipment_clear(run);
		r = catch_up(run, (struct progress){true, run->batch->steps.count, run->row.progress.generation});
		return r < 0 ? r : HOLDING_PUBLISHED;
	}
	run->holds_shipped = r == HOLDING_OURS;
	return r == HOLDING_OURS ? catch_up(run, run->shipped.progress) : r;
}

int shipment_remove(struct batch_run *run)
{
	char name[SHIPPED_NAME_SIZE];

	if (!run->row.shipping || run->state_dir.fd < 0)
		return 0;
	run->holds_shipped = false;
	op_step_out(run->op);
	int r = shipped_batches_remove(run->state_dir, run->batch->id);

	if (r >= 0 && run->shipped.kind == SHIPPED_DONE)
		SHARE(UNLINK, run->state_dir.cred, .fd = run->state_dir.fd,
		      .name = shipped_batch_name(&run->shipped, name), .flags = AT_REMOVEDIR);
	op_return(run->op);
	return r;
}

void shipment_close(struct batch_run *run)
{
	int fd = take_fd(&run->state_dir.fd);

	run->holds_shipped = false;
	if (fd < 0)
		return;
	op_step_out(run->op);
	close(fd);
	op_return(run->op);
}

bool queue_is_shipping(struct cache *cache, const struct queue *queue)
{
	const struct batch_run *run;

	LIST_FOREACH (run, &cache->queues->runs, link)
		if (run->queue == queue && run->running && run->row.shipping == SHIPPING_BEGUN)
			return true;
	return false;
}
