#include "cache/batch/batch.h"

#include <limits.h>
#include <string.h>
#include <xxhash.h>

#define LARGEST_PLAN (2 * GIB)

static const struct label label = {"soakfs batch", 2};

struct head {
	struct label label;
	uint64_t size;
};

_Static_assert(sizeof(struct head) == BATCH_HEAD_SIZE, "the head is part of the format");

/* After the head, a plan is a run of sections, each this header and then its bytes. */
struct section {
	uint64_t size, checksum;
};

struct cursor {
	const char *at;
	size_t left;
	uint64_t id;
	int error;
};

typedef VEC(uint32_t) word_list;

void batch_free(struct batch *batch)
{
	if (!batch)
		return;
	VEC_FOREACH (cred, batch->creds)
		free(*cred);
	free(batch->creds.items);
	free(batch->nodes.items);
	free(batch->steps.items);
	free(batch->extents.items);
	free(batch->xattrs.items);
	free(batch->text.items);
	free(batch->seqs.items);
	free(batch);
}

uint32_t batch_add_text(struct batch *batch, const void *bytes, size_t size)
{
	uint32_t offset = batch->text.count;

	VEC_RESERVE(batch->text, size + 1);
	*(char *)mempcpy(batch->text.items + offset, bytes, size) = '\0';
	batch->text.count += size + 1;
	return offset;
}

uint32_t batch_add_cred(struct batch *batch, const struct cred *cred)
{
	for (size_t i = 0; i < batch->creds.count; i++)
		if (cred_equal(batch->creds.items[i], cred))
			return i;
	VEC_PUSH(batch->creds, cred_new(cred->uid, cred->gid, cred->groups, cred->group_count));
	return batch->creds.count - 1;
}

uint32_t batch_top(const struct batch *batch)
{
	for (uint32_t i = 0; i < batch->nodes.count; i++)
		if (batch->nodes.items[i].flags & NODE_TOP)
			return i;
	return NONE;
}

uint32_t batch_group_end(const struct batch *batch, uint32_t step)
{
	do
		step++;
	while (step < batch->steps.count && batch->steps.items[step].flags & STEP_INNER);
	return step;
}

static void append(byte_list *plan, const void *bytes, size_t size)
{
	VEC_RESERVE(*plan, size);
	if (size)
		memcpy(plan->items + plan->count, bytes, size);
	plan->count += size;
}

static void write_section(byte_list *plan, uint64_t id, const void *bytes, size_t size)
{
	append(plan, &(struct section){size, XXH3_64bits_withSeed(bytes, size, id)}, sizeof(struct section));
	append(plan, bytes, size);
}

#define WRITE_VEC(vec) write_section(ret_plan, batch->id, (vec).items, (vec).count * sizeof(*(vec).items))

void batch_encode(const struct batch *batch, byte_list *ret_plan)
{
	struct head head = {.label = label};
	word_list owner = {0};

	/* The uid stands once, so that no step can act as anyone but the batch's owner. */
	VEC_PUSH(owner, batch->uid);
	VEC_FOREACH (cred, batch->creds) {
		VEC_PUSH(owner, (*cred)->gid);
		VEC_PUSH(owner, (*cred)->group_count);
		for (uint32_t i = 0; i < (*cred)->group_count; i++)
			VEC_PUSH(owner, (*cred)->groups[i]);
	}
	*ret_plan = (byte_list){0};
	append(ret_plan, &head, sizeof(head));
	WRITE_VEC(owner);
	WRITE_VEC(batch->nodes);
	WRITE_VEC(batch->steps);
	WRITE_VEC(batch->extents);
	WRITE_VEC(batch->xattrs);
	WRITE_VEC(batch->text);
	WRITE_VEC(batch->seqs);
	head.size = ret_plan->count;
	memcpy(ret_plan->items, &head, sizeof(head));
	free(owner.items);
}

int batch_save(const struct batch *batch, int folder)
{
	auto_close int fd = disk_create(folder, batch->id, &label);
	byte_list plan;

	if (fd < 0)
		return fd;
	batch_encode(batch, &plan);
	int r = disk_write(fd, plan.items, plan.count, 0);

	free(plan.items);
	if (r >= 0)
		r = disk_sync(fd);
	return r < 0 ? r : disk_sync(folder);
}

static void *read_section(struct cursor *cursor, size_t item_size, size_t *ret_count)
{
	struct section section;

	if (cursor->error || cursor->left < sizeof(section)) {
		cursor->error = -EBADMSG;
		return NULL;
	}
	memcpy(&section, cursor->at, sizeof(section));
	const char *bytes = cursor->at + sizeof(section);

	if (section.size > cursor->left - sizeof(section) || section.size % item_size ||
	    XXH3_64bits_withSeed(bytes, section.size, cursor->id) != section.checksum) {
		cursor->error = -EBADMSG;
		return NULL;
	}
	cursor->at = bytes + section.size;
	cursor->left -= sizeof(section) + section.size;
	*ret_count = section.size / item_size;
	return memcpy(xrealloc(NULL, section.size), bytes, section.size);
}

#define READ_VEC(cursor, vec) ((vec).items = read_section(cursor, sizeof(*(vec).items), &(vec).count))

static bool decode_owner(struct batch *batch, const word_list *owner)
{
	size_t at = 1;

	if (!owner->count)
		return false;
	batch->uid = owner->items[0];
	while (at + 2 <= owner->count && owner->items[at + 1] <= owner->count - at - 2) {
		const uint32_t *words = owner->items + at;

		VEC_PUSH(batch->creds, cred_new(batch->uid, words[0], words + 2, words[1]));
		at += 2 + words[1];
	}
	return at == owner->count;
}

static bool valid_place(const struct batch *batch, uint32_t folder, uint32_t name)
{
	if (folder >= batch->nodes.count || !S_ISDIR(batch->nodes.items[folder].mode) || name >= batch->text.count)
		return false;
	return is_plain_name(batch_text(batch, name));
}

static bool valid_node(const struct batch *batch, uint32_t number)
{
	const struct node *node = &batch->nodes.items[number];

	/* A node follows its folder, so folders form no loop. */
	return (!(node->flags & NODE_TOP) || S_ISDIR(node->mode)) &&
	       (node->folder == NONE || (node->folder < number && valid_place(batch, node->folder, node->name))) &&
	       (uint64_t)node->first_extent + node->extent_count <= batch->extents.count &&
	       (uint64_t)node->first_xattr + node->xattr_count <= batch->xattrs.count;
}

static bool valid_step(const struct batch *batch, uint32_t number)
{
	const struct step *step = &batch->steps.items[number];
	bool gives = step->kind == STEP_PUT || step->kind == STEP_MOVE;
	bool takes = step->kind == STEP_MOVE || step->kind == STEP_REMOVE;

	return step->kind <= STEP_UPDATE && step->cred < batch->creds.count && step->node < batch->nodes.count &&
	       (step->node != ROOT_NODE || step->kind == STEP_UPDATE) && step->victim != ROOT_NODE &&
	       (step->victim == NONE || step->victim < batch->nodes.count) &&
	       (step->source == NONE || step->source < number) &&
	       (step->victim_source == NONE || step->victim_source < number) &&
	       (!(step->flags & STEP_INNER) || (number && step->kind == STEP_PUT)) &&
	       (!gives || valid_place(batch, step->folder, step->name)) &&
	       (!takes || valid_place(batch, step->from_folder, step->from_name));
}

static bool valid(const struct batch *batch)
{
	bool good = batch->nodes.count && batch->nodes.items[ROOT_NODE].folder == NONE &&
	            S_ISDIR(batch->nodes.items[ROOT_NODE].mode) &&
	            (!batch->text.count || !batch->text.items[batch->text.count - 1]);

	for (uint32_t i = 0; good && i < batch->nodes.count; i++)
		good = valid_node(batch, i);
	for (uint32_t i = 0; good && i < batch->steps.count; i++)
		good = valid_step(batch, i);
	VEC_FOREACH (xattr, batch->xattrs)
		good &= xattr->name < batch->text.count && (uint64_t)xattr->value + xattr->size <= batch->text.count;
	VEC_FOREACH (extent, batch->extents)
		good &= extent->size <= PIECE_MAX;
	return good;
}

int64_t batch_plan_size(const void *bytes)
{
	struct head head;

	memcpy(&head, bytes, sizeof(head));
	if (memcmp(head.label.magic, label.magic, sizeof(label.magic)) != 0)
		return -EBADMSG;
	if (head.label.version > label.version)
		return -EPROTONOSUPPORT;
	return head.size < sizeof(head) || head.size > LARGEST_PLAN ? -EBADMSG : (int64_t)head.size;
}

int batch_decode(const void *plan, size_t room, uint64_t id, struct batch **ret_batch)
{
	word_list owner = {0};
	int64_t size = room < BATCH_HEAD_SIZE ? -EBADMSG : batch_plan_size(plan);

	if (size < 0 || (size_t)size > room)
		return size < 0 ? size : -EBADMSG;
	struct cursor cursor = {.at = (const char *)plan + BATCH_HEAD_SIZE, .left = size - BATCH_HEAD_SIZE, .id = id};
	struct batch *batch = xcalloc(1, sizeof(*batch));

	batch->id = id;
	READ_VEC(&cursor, owner);
	READ_VEC(&cursor, batch->nodes);
	READ_VEC(&cursor, batch->steps);
	READ_VEC(&cursor, batch->extents);
	READ_VEC(&cursor, batch->xattrs);
	READ_VEC(&cursor, batch->text);
	READ_VEC(&cursor, batch->seqs);
	if (!cursor.error && !(decode_owner(batch, &owner) && valid(batch)))
		cursor.error = -EBADMSG;
	free(owner.items);
	if (cursor.error) {
		batch_free(batch);
		return cursor.error;
	}
	*ret_batch = batch;
	return 0;
}

int batch_load(int folder, uint64_t id, struct batch **ret_batch)
{
	auto_close int fd = disk_open(folder, id, &label);
	int64_t size = fd < 0 ? fd : disk_size(fd);

	if (size < 0)
		return size;
	auto_free char *plan = xrealloc(NULL, size);
	int r = disk_read(fd, plan, size, 0);

	return r < 0 ? r : batch_decode(plan, size, id, ret_batch);
}
