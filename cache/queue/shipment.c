/* Puts a lane's batch in the state folder, and settles with any node that has claimed it there. */
#include <string.h>
#include <unistd.h>

#include "cache/queue/internal.h"
#include "cache/share/depot.h"

/* Fewer steps are published about as soon as they could be shipped. */
#define FEWEST_STEPS 64

bool shipment_is_wanted(const struct lane *lane)
{
	const struct queue *queue = lane->queue;
	const struct batch *batch = lane->batch;

	/* What a tool can make again need not outlive the node. */
	if (!batch->steps.count || queue->kind == QUEUE_CACHE ||
	    (queue->kind == QUEUE_TREE && batch->seqs.items[0] > queue->last_leased))
		return false;
	if (lane->row.follows || batch->seqs.items[0] <= MAX(queue->durable_seq, queue->synced_seq))
		return true;
	return batch->steps.count >= FEWEST_STEPS && queue->error != -ENOSPC && queue->error != -EDQUOT;
}

static int set_shipping(struct lane *lane, enum shipping shipping)
{
	struct batch_row row = lane->row;

	row.shipping = shipping;
	lane->holds_parcel &= shipping == SHIPPING_DONE;
	int r = lane_save_row(lane, &row, false);

	lane->cache->lanes_ended++;
	pthread_cond_signal(&lane->cache->cut_due);
	cache_wake(lane->cache);
	return r;
}

/* With the lock let go. */
static int open_depot(struct lane *lane, bool create, uid_t *ret_owner)
{
	close_at_exit(&lane->depot.fd);
	return lane->depot.fd = depot_open(lane->cache->share, lane->cache->config->state_dir, lane->depot.cred, create,
	                                   ret_owner);
}

/* No node would recover from such a folder. */
static bool is_unusable(int error)
{
	return error == -ENOENT || error == -ENOTDIR || error == -ELOOP || error == -EACCES || error == -EPERM;
}

/* With the lock let go. -ENOENT: the share has neither its parcel nor a sign that it was published. */
static int find_parcel(struct lane *lane)
{
	parcel_list parcels = {0};
	uid_t owner;
	int r = open_depot(lane, false, &owner);

	if (r < 0)
		return is_unusable(r) ? -ENOENT : r;
	r = parcels_list(lane->depot, &parcels);
	lane->parcel.kind = PARCEL_PART;
	VEC_FOREACH (parcel, parcels)
		if (parcel->id == lane->batch->id &&
		    (parcel->kind == PARCEL_DONE || (parcel->kind == PARCEL_WHOLE && lane->parcel.kind != PARCEL_DONE)))
			lane->parcel = *parcel;
	free(parcels.items);
	return lane->parcel.kind != PARCEL_PART ? 0 : r < 0 ? r : -ENOENT;
}

/* With the lock let go. Returns 0 if it is shipped, and a positive errno if it cannot be and has left nothing. */
static int send(struct lane *lane, bool is_new)
{
	struct cache *cache = lane->cache;
	uint64_t origin = queue_origin(cache, lane->queue);
	uid_t owner;
	int r = is_new ? -ENOENT : find_parcel(lane);

	if (r != -ENOENT)
		return r;
	r = open_depot(lane, true, &owner);
	if (r < 0)
		return -r;
	struct publication publication = lane_publication(lane);

	lane->parcel =
	        (struct parcel){.origin = origin, .order = lane->row.order, .id = lane->batch->id, .holder = origin};
	r = is_new ? 0 : parcels_remove(lane->depot, lane->batch->id);
	if (r >= 0)
		r = publish_ship(&publication, &lane->parcel, owner);
	free(publication.culprit);
	lane->holds_parcel = lane->trusts_files = r >= 0;
	lane->touched = cache_now(cache);
	int removal = r < 0 ? parcels_remove(lane->depot, lane->batch->id) : 0;

	return removal < 0 ? removal : r == -ECANCELED ? r : -r;
}

int shipment_send(struct lane *lane, bool is_new)
{
	if (lane->row.shipping != SHIPPING_BEGUN)
		return 0;
	op_step_out(lane->op);
	int r = send(lane, is_new);

	op_return(lane->op);
	if (r < 0)
		return r;
	if (r)
		map_set(&lane->cache->shipping_errors, (uint64_t)lane->batch->uid + 1, r);
	else
		map_remove(&lane->cache->shipping_errors, (uint64_t)lane->batch->uid + 1);
	return set_shipping(lane, r ? SHIPPING_NONE : SHIPPING_DONE);
}

/* Takes steps that another node has made into the rows. */
static int catch_up(struct lane *lane, struct progress progress)
{
	auto_free struct outcome *outcomes = xcalloc(lane->batch->steps.count, sizeof(*outcomes));
	struct batch_row row = lane->row;

	if (memcmp(&progress, &row.progress, sizeof(progress)) == 0)
		return 0;
	for (uint32_t i = row.progress.done; i < progress.done; i++)
		outcomes[i] = outcome_assumed(lane->batch, i);
	int r = report_steps(lane, row.progress.done, progress.done, outcomes);

	row.progress = progress;
	lane->state = LANE_ATTEMPTED;
	return r < 0 ? r : lane_save_row(lane, &row, true);
}

/* Preparing again is always safe, so the batch counts as prepared only if both sides can vouch for it. */
static struct progress joint_progress(const struct lane *lane)
{
	struct progress ours = lane->row.progress, theirs = lane->parcel.progress;

	return (struct progress){.prepared =
	                                 theirs.prepared && (theirs.generation > ours.generation ||
	                                                     (ours.prepared && theirs.generation == ours.generation)),
	                         .done = MAX(ours.done, MIN(theirs.done, lane->batch->steps.count)),
	                         .generation = MAX(ours.generation, theirs.generation)};
}

/* With the lock let go. */
static int claim(struct lane *lane)
{
	uint64_t origin = queue_origin(lane->cache, lane->queue);
	int64_t r = find_parcel(lane);
	/* A removal that was cut short has left the large files, as second links of published ones. */
	int removal = r == -ENOENT && lane->depot.fd >= 0 ? parcels_remove(lane->depot, lane->batch->id) : 0;

	if (removal < 0)
		return removal;
	if (r < 0 || lane->parcel.kind == PARCEL_DONE)
		return r < 0 ? r : HOLDING_PUBLISHED;
	lane->trusts_files &= lane->parcel.holder == origin;
	if (lane->parcel.holder && lane->parcel.holder != origin &&
	    (r = parcel_silence(lane->depot, &lane->parcel)) < USUAL_SILENCE)
		return r < 0 ? r : HOLDING_THEIRS;
	struct progress joint = joint_progress(lane);

	r = parcel_touch(lane->depot, &lane->parcel);
	lane->touched = cache_now(lane->cache);
	return r < 0 ? r : parcel_mark(lane->depot, &lane->parcel, origin, &joint);
}

void shipment_clear(struct lane *lane)
{
	struct publication publication = lane_publication(lane);

	if (lane->state != LANE_ATTEMPTED)
		return;
	op_step_out(lane->op);
	publish_clear(&publication);
	op_return(lane->op);
	op_stand_back(lane->op);
	free(publication.culprit);
}

int shipment_hold(struct lane *lane)
{
	/* Just shipped. A claim since then shows at the first report, before anything is revealed. */
	if (!lane->row.shipping || (lane->holds_parcel && lane->state != LANE_ATTEMPTED && !lane->has_held++))
		return HOLDING_OURS;
	lane->holds_parcel = false;
	op_step_out(lane->op);
	int r = claim(lane);

	op_return(lane->op);
	if (r == -ENOENT)
		return set_shipping(lane, SHIPPING_NONE);
	if (r == -ESRCH || r == -EAGAIN)
		return HOLDING_THEIRS;
	if (r == HOLDING_PUBLISHED) {
		shipment_clear(lane);
		r = catch_up(lane, (struct progress){true, lane->batch->steps.count, lane->row.progress.generation});
		return r < 0 ? r : HOLDING_PUBLISHED;
	}
	lane->holds_parcel = r == HOLDING_OURS;
	return r == HOLDING_OURS ? catch_up(lane, lane->parcel.progress) : r;
}

int shipment_remove(struct lane *lane)
{
	char name[PARCEL_NAME_SIZE];

	if (!lane->row.shipping || lane->depot.fd < 0)
		return 0;
	lane->holds_parcel = false;
	op_step_out(lane->op);
	int r = parcels_remove(lane->depot, lane->batch->id);

	if (r >= 0 && lane->parcel.kind == PARCEL_DONE)
		SHARE(UNLINK, lane->depot.cred, .fd = lane->depot.fd, .name = parcel_name(&lane->parcel, name),
		      .flags = AT_REMOVEDIR);
	op_return(lane->op);
	return r;
}

void shipment_close(struct lane *lane)
{
	int fd = take_fd(&lane->depot.fd);

	lane->holds_parcel = false;
	if (fd < 0)
		return;
	op_step_out(lane->op);
	close(fd);
	op_return(lane->op);
}

bool queue_is_shipping(struct cache *cache, const struct queue *queue)
{
	const struct lane *lane;

	LIST_FOREACH (lane, &cache->lanes, link)
		if (lane->queue == queue && lane->running && lane->row.shipping == SHIPPING_BEGUN)
			return true;
	return false;
}
