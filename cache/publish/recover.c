#include "cache/publish/recover.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "cache/lease/mark.h"
#include "cache/publish/publish.h"
#include "cache/share/state_dir.h"
#include "cache/share/sweep.h"

/* A node that returns later than this publishes its batches again, and they merge with what is there. */
#define DONE_LIFETIME (SECOND * 3600 * 24 * 30)
/* Nothing shows that a node is still emptying a removed tree, but none takes this long. */
#define TRASH_LIFETIME (SECOND * 3600 * 24)

/* One shipped batch, in the hands of this node. */
struct claim {
	struct recovery *recovery;
	struct state_dir state_dir;
	struct shipped_batch shipped;
	struct batch *batch;
	uint64_t holder, plan_size;
	int fd, file_fd, top;
	uint32_t file; /* the node that `file_fd` is of */
	int64_t touched;
};

static int open_file(struct claim *c, uint32_t node)
{
	char name[SHIPPED_NAME_SIZE];

	if (c->file_fd < 0 || c->file != node) {
		closep(&c->file_fd);
		c->file = node;
		shipped_batch_name(&(struct shipped_batch){.kind = SHIPPED_FILE, .id = c->shipped.id, .node = node},
		                   name);
		c->file_fd = share_open_own(c->state_dir.fd, c->state_dir.cred, name, O_RDONLY);
	}
	return c->file_fd == -ENOENT ? -EBADMSG : c->file_fd;
}

static int on_read(void *context, const struct extent *extent, void *buffer)
{
	struct claim *c = context;
	const struct piece *piece = &extent->piece;
	int fd = piece->segment ? open_file(c, piece->segment) : c->fd;
	uint64_t offset = piece->segment ? extent->start : c->plan_size + piece_offset(piece);
	int r = fd < 0                           ? fd
	        : offset > INT64_MAX - PIECE_MAX ? -EBADMSG
	                                         : share_read(fd, c->state_dir.cred, buffer, extent->size, offset);

	return r < 0 ? r : XXH3_64bits(buffer, extent->size) == piece->checksum ? 0 : -EBADMSG;
}

static int on_go_on(void *context)
{
	struct claim *c = context;

	if (c->recovery->interrupted && c->recovery->interrupted(c->recovery->context))
		return -ECANCELED;
	if (monotonic_now() - c->touched < HEARTBEAT)
		return 0;
	c->touched = monotonic_now();
	return shipped_batch_touch(c->state_dir, &c->shipped) == -ESRCH ? -ESRCH : 0;
}

static void tell(struct claim *c, const char *what, const char *name)
{
	fprintf(c->recovery->report, "conflict in a batch of uid %" PRIu32 ": %s ", c->batch->uid, what);
	write_printable(c->recovery->report, name);
	fputc('\n', c->recovery->report);
	c->recovery->conflicts++;
}

static int on_report(void *context, const struct progress *progress, uint32_t first, const struct outcome *outcomes,
                     bool durably)
{
	struct claim *c = context;

	for (uint32_t i = first; i < progress->done; i++) {
		const struct step *step = &c->batch->steps.items[i];

		if (outcomes[i].result == RESULT_BESIDE)
			tell(c, "the lost node's version is", outcomes[i].name);
		else if (outcomes[i].result == RESULT_KEPT && !(step->flags & STEP_DISPOSABLE))
			tell(c, "another node changed, so nobody removed", batch_text(c->batch, step->from_name));
		else if (outcomes[i].result == RESULT_LOST && !(step->flags & STEP_DISPOSABLE))
			tell(c, "another node removed the file that was to become", batch_text(c->batch, step->name));
		VEC_FOREACH (clash, outcomes[i].clashes)
			tell(c, "the lost node's version is", clash->name);
	}
	return durably ? shipped_batch_mark(c->state_dir, &c->shipped, c->holder, progress) : 0;
}

static void on_remade(void *context, const struct node *node, const char *name)
{
	tell(context, "another node removed a folder, which is made again as", name);
}

/* What the batch says of its owner counts for nothing: the file's real owner does. */
static int take_owner(struct claim *c, uint32_t folder_uid)
{
	if (c->batch->uid != folder_uid || !c->batch->creds.count || c->shipped.progress.done > c->batch->steps.count)
		return -EBADMSG;
	VEC_FOREACH (cred, c->batch->creds) {
		auto_free struct cred *claimed = *cred;

		claimed->uid = c->state_dir.cred->uid;
		*cred = cred_confirm(claimed);
	}
	return 0;
}

static int load(struct claim *c, uint32_t folder_uid)
{
	char name[SHIPPED_NAME_SIZE], head[BATCH_HEAD_SIZE];
	const struct cred *cred = c->state_dir.cred;
	struct statx status;
	int64_t r = c->fd = SHARE(OPEN, cred, .fd = c->state_dir.fd, .name = shipped_batch_name(&c->shipped, name),
	                          .flags = O_RDONLY);

	if (r >= 0)
		r = SHARE(STAT, cred, .fd = c->fd, .buffer = &status);
	if (r == -ELOOP || (r >= 0 && !state_dir_trusts(&status, cred->uid)))
		return -EKEYREJECTED;
	if (r >= 0)
		r = share_read(c->fd, cred, head, sizeof(head), 0);
	if (r >= 0)
		r = batch_plan_size(head);
	if (r < 0 || (uint64_t)r > status.stx_size)
		return r == -ENOENT || r == -ESTALE ? -ESRCH : r < 0 ? r : -EBADMSG;
	auto_free char *plan = xrealloc(NULL, c->plan_size = r);

	r = share_read(c->fd, cred, plan, c->plan_size, 0);
	if (r >= 0)
		r = batch_decode(plan, c->plan_size, c->shipped.id, &c->batch);
	return r < 0 ? r : take_owner(c, folder_uid);
}

/* Reads in the order of the file, which also leaves it in the page cache for the publisher. */
static int verify(struct claim *c)
{
	auto_free bool *needed = xcalloc(c->batch->extents.count, sizeof(*needed));
	auto_free char *bytes = xrealloc(NULL, PIECE_MAX);
	int r = 0;

	for (int is_left = 1; is_left >= 0; is_left--) {
		/* A large file that is already in view may have been changed since. */
		for (uint32_t i = 0; i < c->batch->steps.count; i++) {
			const struct node *node = &c->batch->nodes.items[c->batch->steps.items[i].node];

			if ((i >= c->shipped.progress.done) == is_left)
				memset(needed + node->first_extent, is_left, node->extent_count);
		}
	}
	for (size_t i = 0; r >= 0 && i < c->batch->extents.count; i++)
		if (needed[i] && (r = on_go_on(c)) >= 0)
			r = on_read(c, &c->batch->extents.items[i], bytes);
	closep(&(int){take_fd(&c->file_fd)});
	return r;
}

static char *path_of(const struct batch *batch, uint32_t number)
{
	char *path = xstrdup("");

	for (const struct node *node = &batch->nodes.items[number]; node->folder != NONE;
	     node = &batch->nodes.items[node->folder]) {
		auto_free char *below = path;

		path = path_join(batch_text(batch, node->name), below);
	}
	return path;
}

/* A tree's batch is published only into that very folder, and only while the lease that it was cut under is there. */
static int open_top(struct claim *c)
{
	uint32_t top = batch_top(c->batch);
	struct mark mark;

	if (top == NONE)
		return 0;
	const struct cred *cred = c->batch->creds.items[0];
	auto_free char *path = c->recovery->only ? xstrdup("") : path_of(c->batch, top);
	int r = c->top = share_open_folder(c->recovery->only ? c->recovery->top : c->recovery->root, cred, path);

	if (r >= 0) {
		share_revalidate(c->top, cred, ".");
		r = mark_read(c->top, cred, &mark);
	}
	if (r < 0)
		return r == -ENOENT || r == -ESTALE || r == -ENOTDIR || r == -ELOOP ? -ENOLINK : r;
	return mark.origin == c->shipped.origin && mark.folder == c->batch->nodes.items[top].seen.id ? 0 : -ENOLINK;
}

static void release_lease(struct claim *c)
{
	const struct cred *cred = c->batch->creds.items[0];
	struct mark mark;

	if (mark_read(c->top, cred, &mark) >= 0 && mark.origin == c->shipped.origin)
		mark_remove(c->top, cred, &mark);
}

/* The shipped batch goes last, so that a recovery that is cut short here is finished by the next. */
static int finish(struct claim *c, bool is_last)
{
	char name[SHIPPED_NAME_SIZE];
	int r = SHARE(
	        MKDIR, c->state_dir.cred, .fd = c->state_dir.fd,
	        .name = shipped_batch_name(&(struct shipped_batch){.kind = SHIPPED_DONE, .id = c->shipped.id}, name),
	        .mode = 0700);

	if (r < 0 && r != -EEXIST)
		return r;
	if (c->top >= 0 && is_last && !c->recovery->only)
		release_lease(c);
	return shipped_batches_remove(c->state_dir, c->shipped.id);
}

static int publish_claim(struct claim *c, char **ret_culprit)
{
	static const struct publish_hooks hooks = {
	        .read = on_read, .report = on_report, .remade = on_remade, .go_on = on_go_on};
	struct publication publication = {.batch = c->batch,
	                                  .root = c->recovery->root,
	                                  .top = c->top,
	                                  .state_dir = c->state_dir.fd,
	                                  .engine = c->recovery->engine,
	                                  .hooks = &hooks,
	                                  .context = c,
	                                  .progress = c->shipped.progress,
	                                  .remakes = c->top < 0,
	                                  .attempted = true};
	int r = shipped_batch_touch(c->state_dir, &c->shipped);

	if (r >= 0)
		r = shipped_batch_mark(c->state_dir, &c->shipped, c->holder, &c->shipped.progress);
	if (r < 0)
		return r;
	c->touched = monotonic_now();
	r = c->shipped.progress.prepared ? 0 : verify(c);
	if (r >= 0)
		r = publish(&publication);
	*ret_culprit = publication.culprit;
	if (r < 0 && shipped_batch_mark(c->state_dir, &c->shipped, 0, &c->shipped.progress) == -ESRCH)
		r = -ESRCH;
	/* Whoever has taken it from us will not know of a tree that we have finished since. */
	if (r == -ESRCH && !c->shipped.progress.prepared) {
		publication.culprit = NULL;
		publish_clear(&publication);
		free(publication.culprit);
	}
	return r;
}

static const char *cause_of(int error)
{
	switch (error) {
	case -EBADMSG:
		return "it is damaged. The node's later batches wait until this file is removed";
	case -EPROTONOSUPPORT:
		return "it is in a newer format; recover it with a newer soakfs";
	case -ENOLINK:
		return "its tree is not where it was. If that has moved, a soakfs node publishes this when the tree is "
		       "next used. If it has gone, remove this file";
	case -EKEYREJECTED:
		return "it is not a private file of the folder's owner";
	default:
		return strerror(-error);
	}
}

static int recover_shipped(struct recovery *recovery, struct state_dir state_dir, uint32_t uid,
                           const struct shipped_batch *shipped, bool is_last, bool is_published)
{
	struct claim c = {.recovery = recovery,
	                  .state_dir = state_dir,
	                  .shipped = *shipped,
	                  .holder = random_id(),
	                  .fd = -1,
	                  .file_fd = -1,
	                  .top = -1};
	auto_free char *culprit = NULL;
	char name[SHIPPED_NAME_SIZE];
	int r = load(&c, uid);

	if (r >= 0)
		r = open_top(&c);
	if (is_published)
		r = 0;
	else if (r >= 0)
		r = publish_claim(&c, &culprit);
	closep(&c.fd);
	closep(&c.file_fd);
	if (r >= 0)
		r = finish(&c, is_last);
	closep(&c.top);
	if (is_published) {
		r = 0;
	} else if (r >= 0) {
		fprintf(recovery->report, "published %zu changes of uid %" PRIu32 "\n", c.batch->steps.count, uid);
		recovery->published++;
	} else if (r == -ESRCH) {
		recovery->in_use++;
	} else {
		fprintf(recovery->report, "skipped %s/%s/%" PRIu32 "/%s: ", recovery->path, recovery->state_dir, uid,
		        shipped_batch_name(&c.shipped, name));
		write_printable(recovery->report, culprit ? culprit : "");
		fprintf(recovery->report, "%s%s\n", culprit ? ": " : "", cause_of(r));
		recovery->failed++;
		recovery->error = r;
	}
	batch_free(c.batch);
	return r;
}

static bool has_kind(const shipped_batch_list *shipped_batches, uint64_t id, enum shipped_batch_kind kind)
{
	VEC_FOREACH (shipped, *shipped_batches)
		if (shipped->id == id && shipped->kind == kind)
			return true;
	return false;
}

static bool is_last_of_origin(const shipped_batch_list *shipped_batches, const struct shipped_batch *shipped)
{
	VEC_FOREACH (other, *shipped_batches)
		if (other > shipped && other->kind == SHIPPED_WHOLE && other->origin == shipped->origin)
			return false;
	return true;
}

/* A node publishes its shipped batches in order and touches the first, so that one speaks for all. */
static void recover_each(struct recovery *recovery, struct state_dir state_dir, uint32_t uid,
                         const shipped_batch_list *shipped_batches)
{
	uint64_t passed = 0, taken = 0;

	VEC_FOREACH (shipped, *shipped_batches) {
		if (shipped->kind != SHIPPED_WHOLE || shipped->origin == passed ||
		    (recovery->only ? shipped->origin != recovery->only
		                    : is_origin_of(shipped->origin, recovery->origin)))
			continue;
		bool is_free = !shipped->holder || (shipped->origin == taken && shipped->holder == shipped->origin) ||
		               shipped_batch_silence(state_dir, shipped) >= recovery->older_than;
		bool is_last = is_last_of_origin(shipped_batches, shipped);

		recovery->in_use += !is_free;
		if (has_kind(shipped_batches, shipped->id, SHIPPED_DONE))
			recover_shipped(recovery, state_dir, uid, shipped, is_last, true);
		else if (is_free && recover_shipped(recovery, state_dir, uid, shipped, is_last, false) >= 0)
			taken = shipped->origin;
		else
			passed = shipped->origin;
	}
}

static void clear_leftovers(struct recovery *recovery, struct state_dir state_dir, uint32_t uid,
                            const shipped_batch_list *shipped_batches)
{
	char name[SHIPPED_NAME_SIZE];
	auto_map struct map in_use = {0};

	/* While a batch is being shipped, any of its files may be the one that is written to. */
	VEC_FOREACH (shipped, *shipped_batches)
		if (shipped->kind == SHIPPED_WHOLE ||
		    (shipped->kind != SHIPPED_DONE && !has_kind(shipped_batches, shipped->id, SHIPPED_WHOLE) &&
		     shipped_batch_silence(state_dir, shipped) < recovery->older_than))
			map_set(&in_use, shipped->id | 1, true);
	VEC_FOREACH (shipped, *shipped_batches) {
		if (shipped->kind == SHIPPED_TRASH) {
			if (shipped_batch_silence(state_dir, shipped) >= TRASH_LIFETIME)
				sweep_away(state_dir.fd, state_dir.cred, shipped_batch_name(shipped, name));
			continue;
		}
		if (map_get(&in_use, shipped->id | 1) ||
		    (shipped->kind == SHIPPED_DONE && shipped_batch_silence(state_dir, shipped) < DONE_LIFETIME))
			continue;
		int r = SHARE(UNLINK, state_dir.cred, .fd = state_dir.fd, .name = shipped_batch_name(shipped, name),
		              .flags = shipped->kind == SHIPPED_DONE ? AT_REMOVEDIR : 0);

		if (r >= 0 && shipped->kind == SHIPPED_PART)
			fprintf(recovery->report,
			        "removed a torn batch of uid %" PRIu32 ": its node had not finished shipping it\n",
			        uid);
	}
}

static int visit(void *context, int folder, const struct cred *owner, uint32_t uid)
{
	struct state_dir state_dir = {folder, owner};
	shipped_batch_list shipped_batches;
	int r = shipped_batches_list(state_dir, &shipped_batches);

	if (r >= 0 && !((struct recovery *)context)->only)
		clear_leftovers(context, state_dir, uid, &shipped_batches);
	if (r >= 0)
		recover_each(context, state_dir, uid, &shipped_batches);
	free(shipped_batches.items);
	((struct recovery *)context)->in_use += r == -EAGAIN;
	return r == -EAGAIN ? 0 : r;
}

int recover(struct recovery *recovery)
{
	int r = state_dir_visit(recovery->root, recovery->state_dir, recovery->uid, visit, recovery);

	if (r < 0) {
		fprintf(recovery->report, "cannot read all of %s/%s: %s\n", recovery->path, recovery->state_dir,
		        strerror(-r));
		recovery->failed++;
		recovery->error = r;
	}
	if (recovery->in_use)
		fprintf(recovery->report, "left the batches of %u nodes that are not silent yet\n", recovery->in_use);
	else if (!recovery->published && !recovery->failed)
		fputs("nothing to recover\n", recovery->report);
	return recovery->failed || recovery->conflicts ? -EREMOTEIO : 0;
}
