/* Copies a batch and its content to the state folder, in large sequential writes. */
#include <string.h>
#include <xxhash.h>

#include "cache/publish/internal.h"
#include "cache/share/acl.h"
#include "cache/share/nfs4.h"

#define WRITE_SIZE (8 * MIB)

struct shipping {
	struct shipped_batch part;
	uid_t owner;
	extent_list extents; /* as the shipped batch has them */
	byte_list plan;
};

/* A file that is made there and linked into another folder would keep what it has inherited. */
static bool hands_on_acl(struct publisher *p, int folder)
{
	const struct cred *cred = p->batch->creds.items[0];
	auto_free void *acl = xrealloc(NULL, XATTR_SIZE_MAX);
	int64_t size = NOW(p, GETXATTR, cred, .fd = folder, .name2 = DEFAULT_ACL);

	if (size != -EOPNOTSUPP)
		return size != -ENODATA;
	size = NOW(p, GETXATTR, cred, .fd = folder, .name2 = NFS4_ACL, .buffer = acl, .size = XATTR_SIZE_MAX);
	byte_list heritage = nfs4_heritage(acl, MAX(size, 0));

	free(heritage.items);
	return heritage.count || (size < 0 && size != -EOPNOTSUPP && size != -ENODATA);
}

static int close_file(struct publisher *p, struct job *job)
{
	JOB_BEGIN
	CALL(CLOSE, .fd = take_fd(&job->fd));
	JOB_END
	return RESULT;
}

/* It keeps its turn to the end, which limits how many large files are in flight. */
static int ship_file(struct publisher *p, struct job *job)
{
	struct shipped_batch file = {.kind = SHIPPED_FILE, .id = p->batch->id, .node = step_at(p, job->subject)->node};

	JOB_BEGIN
	job->cred = cred_of(p, step_at(p, job->subject));
	job->node = node_at(p, file.node);
	job->after_content = close_file;
	CALL(OPEN, .fd = p->publication->state_dir, .name = shipped_batch_name(&file, job->shipped),
	     .flags = O_WRONLY | O_CREAT | O_EXCL, .mode = 0600);
	JOB_END
	job->fd = RESULT;
	return RESULT < 0 ? RESULT : THEN(write_content);
}

/* Gathers the next of the extents that follow the plan. `size` is 0 at the end. */
static int gather(struct publisher *p, struct job *job)
{
	const struct shipping *s = p->shipping;

	job->buffer = xrealloc(job->buffer, WRITE_SIZE);
	for (job->size = 0; job->index < s->extents.count && job->size + PIECE_MAX <= WRITE_SIZE; job->index++) {
		const struct extent *extent = &p->batch->extents.items[job->index];

		if (s->extents.items[job->index].piece.segment)
			continue;
		int r = p->hooks->read(p->context, extent, job->buffer + job->size);

		if (r < 0)
			return r;
		job->size += extent->size;
	}
	return 0;
}

static int ship_main_file(struct publisher *p, struct job *job)
{
	struct shipping *s = p->shipping;
	int r;

	JOB_BEGIN
	job->cred = p->batch->creds.items[0];
	job->buffer = s->plan.items;
	job->size = s->plan.count;
	s->plan.items = NULL;
	CALL(OPEN, .fd = p->publication->state_dir, .name = shipped_batch_name(&s->part, job->shipped),
	     .flags = O_WRONLY | O_CREAT | O_EXCL, .mode = 0600);
	job->fd = RESULT;
	if (RESULT >= 0)
		CALL(STAT, .fd = job->fd, .buffer = &job->status);
	/* Root may write into a folder that somebody else has made under its name. */
	if (RESULT < 0 || job->status.stx_uid != s->owner)
		return RESULT < 0 ? RESULT : -EPERM;
	while (job->size) {
		for (job->written = 0; job->written < job->size; job->written += RESULT) {
			CALL(WRITE, .fd = job->fd, .buffer = job->buffer + job->written,
			     .size = job->size - job->written, .offset = job->offset + job->written);
			if (RESULT <= 0)
				return RESULT ? RESULT : -EIO;
		}
		job->offset += job->size;
		r = gather(p, job);
		if (r < 0)
			return r;
	}
	CALL(SYNC, .fd = job->fd);
	JOB_END
	return RESULT < 0 ? RESULT : THEN(close_file);
}

/* Marks the extents of the files that go apart with their node, and queues those files. */
static void choose_files(struct publisher *p, struct shipping *s)
{
	int state_dir_is_plain = -1;

	for (uint32_t i = 0; i < p->batch->steps.count; i++) {
		const struct step *step = step_at(p, i);
		const struct node *node = node_at(p, step->node);

		if (step->kind != STEP_PUT || !(node->flags & NODE_LARGE) ||
		    s->extents.items[node->first_extent].piece.segment)
			continue;
		if (state_dir_is_plain < 0)
			state_dir_is_plain = !hands_on_acl(p, p->publication->state_dir);
		if (!state_dir_is_plain)
			continue;
		for (uint32_t j = 0; j < node->extent_count; j++)
			s->extents.items[node->first_extent + j].piece.segment = step->node;
		jobs_add(p, ship_file, ROOT_NODE, i, NULL);
	}
}

static int describe_extents(struct publisher *p, struct shipping *s)
{
	auto_free char *bytes = xrealloc(NULL, PIECE_MAX);
	uint64_t offset = 0;

	for (size_t i = 0; i < s->extents.count; i++) {
		const struct extent *ours = &p->batch->extents.items[i];
		struct piece *piece = &s->extents.items[i].piece;
		int r = ours->size == ours->piece.size ? 0 : p->hooks->read(p->context, ours, bytes);

		if (r < 0)
			return r;
		piece->size = ours->size;
		piece->checksum =
		        ours->size == ours->piece.size ? ours->piece.checksum : XXH3_64bits(bytes, ours->size);
		if (!piece->segment) {
			piece->offset = offset;
			piece->offset_high = offset >> 32;
			offset += ours->size;
		}
	}
	return 0;
}

/* The nodes as the shipped batch has them, and the number of extents that they need. */
static struct node *nodes_without_spares(const struct batch *batch, size_t *ret_extent_count)
{
	struct node *nodes = xcalloc(batch->nodes.count, sizeof(*nodes));

	*ret_extent_count = batch->extents.count;
	for (size_t i = 0; i < batch->nodes.count; i++) {
		struct node *node = memcpy(&nodes[i], &batch->nodes.items[i], sizeof(*node));

		if (node->flags & NODE_SPARE) {
			*ret_extent_count = MIN(*ret_extent_count, node->first_extent);
			node->flags &= ~NODE_CONTENT;
			node->first_extent = node->extent_count = 0;
		}
	}
	return nodes;
}

static int ship(struct publisher *p, void *argument)
{
	struct shipping *s = p->shipping = argument;
	struct batch shipped = *p->batch;
	auto_free struct node *nodes = nodes_without_spares(p->batch, &shipped.extents.count);

	shipped.nodes.items = nodes;
	node_states_reset(p);
	VEC_FOREACH (extent, shipped.extents)
		VEC_PUSH(s->extents, (struct extent){.start = extent->start, .size = extent->size});
	jobs_add(p, ship_main_file, ROOT_NODE, 0, NULL);
	choose_files(p, s);
	int r = describe_extents(p, s);

	shipped.extents = s->extents;
	batch_encode(&shipped, &s->plan);
	if (r >= 0)
		r = jobs_run(p);
	jobs_drop(p);
	free(s->plan.items);
	free(s->extents.items);
	return r;
}

int publish_ship(struct publication *publication, const struct shipped_batch *shipped, uid_t owner)
{
	struct shipping s = {.part = {.kind = SHIPPED_PART, .id = shipped->id}, .owner = owner};
	int r = with_publisher(publication, ship, &s);

	return r < 0 ? r
	             : shipped_batch_change(
	                       (struct state_dir){publication->state_dir, publication->batch->creds.items[0]}, &s.part,
	                       shipped);
}
