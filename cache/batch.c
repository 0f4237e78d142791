#include "cache/batch.h"

#include <limits.h>
#include <string.h>
#include <xxhash.h>

static const struct label label = {"soakfs batch", 1};

/* After the label, a file is a run of sections, each this header and then its bytes. */
struct section {
	uint64_t size, checksum;
};

struct cursor {
	int fd, error;
	uint64_t offset, end, id;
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

uint32_t batch_group_end(const struct batch *batch, uint32_t step)
{
	do
		step++;
	while (step < batch->steps.count && batch->steps.items[step].flags & STEP_INNER);
	return step;
}

static void write_section(struct cursor *cursor, const void *bytes, size_t size)
{
	struct section section = {size, XXH3_64bits_withSeed(bytes, size, cursor->id)};

	if (!cursor->error)
		cursor->error = disk_write(cursor->fd, &section, sizeof(section), cursor->offset);
	if (!cursor->error)
		cursor->error = disk_write(cursor->fd, bytes, size, cursor->offset + sizeof(section));
	cursor->offset += sizeof(section) + size;
}

#define WRITE_VEC(cursor, vec) write_section(cursor, (vec).items, (vec).count * sizeof(*(vec).items))

int batch_save(const struct batch *batch, int folder)
{
	word_list owner = {0};
	auto_close int fd = disk_create(folder, batch->id, &label);
	if (fd < 0)
		return fd;
	struct cursor cursor = {.fd = fd, .offset = sizeof(label), .id = batch->id};

	/* The uid stands once, so that no step can act as anyone but the batch's owner. */
	VEC_PUSH(owner, batch->uid);
	VEC_FOREACH (cred, batch->creds) {
		VEC_PUSH(owner, (*cred)->gid);
		VEC_PUSH(owner, (*cred)->group_count);
		for (uint32_t i = 0; i < (*cred)->group_count; i++)
			VEC_PUSH(owner, (*cred)->groups[i]);
	}
	WRITE_VEC(&cursor, owner);
	WRITE_VEC(&cursor, batch->nodes);
	WRITE_VEC(&cursor, batch->steps);
	WRITE_VEC(&cursor, batch->extents);
	WRITE_VEC(&cursor, batch->xattrs);
	WRITE_VEC(&cursor, batch->text);
	WRITE_VEC(&cursor, batch->seqs);
	free(owner.items);
	int r = cursor.error ? cursor.error : disk_sync(fd);

	return r < 0 ? r : disk_sync(folder);
}

static void *read_section(struct cursor *cursor, size_t item_size, size_t *ret_count)
{
	struct section section = {0};

	if (!cursor->error)
		cursor->error = disk_read(cursor->fd, &section, sizeof(section), cursor->offset);
	cursor->offset += sizeof(section);
	if (!cursor->error && (section.size > cursor->end - cursor->offset || section.size % item_size))
		cursor->error = -EBADMSG;
	if (cursor->error)
		return NULL;
	void *bytes = xrealloc(NULL, section.size);

	cursor->error = disk_read(cursor->fd, bytes, section.size, cursor->offset);
	if (!cursor->error && XXH3_64bits_withSeed(bytes, section.size, cursor->id) != section.checksum)
		cursor->error = -EBADMSG;
	cursor->offset += section.size;
	*ret_count = section.size / item_size;
	return bytes;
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
	const char *text = batch_text(batch, name);

	return *text && strlen(text) <= NAME_MAX && !strchr(text, '/') && strcmp(text, ".") != 0 &&
	       strcmp(text, "..") != 0;
}

static bool valid_node(const struct batch *batch, uint32_t number)
{
	const struct node *node = &batch->nodes.items[number];

	/* A node follows its folder, so folders form no loop. */
	return (node->folder == NONE || (node->folder < number && valid_place(batch, node->folder, node->name))) &&
	       (uint64_t)node->first_extent + node->extent_count <= batch->extents.count &&
	       (uint64_t)node->first_xattr + node->xattr_count <= batch->xattrs.count;
}

static bool valid_step(const struct batch *batch, uint32_t number)
{
	const struct step *step = &batch->steps.items[number];
	bool gives = step->kind == STEP_PUT || step->kind == STEP_MOVE;
	bool takes = step->kind == STEP_MOVE || step->kind == STEP_REMOVE;

	return step->kind <= STEP_UPDATE && step->cred < batch->creds.count && step->node < batch->nodes.count &&
	       (step->victim == NONE || step->victim < batch->nodes.count) &&
	       (step->source == NONE || step->source < number) &&
	       (step->victim_source == NONE || step->victim_source < number) &&
	       (!(step->flags & STEP_INNER) || (number && step->kind == STEP_PUT)) &&
	       (!gives || valid_place(batch, step->folder, step->name)) &&
	       (!takes || valid_place(batch, step->from_folder, step->from_name));
}

static bool valid(const struct batch *batch)
{
	bool good = batch->nodes.count && (!batch->text.count || !batch->text.items[batch->text.count - 1]);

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

int batch_load(int folder, uint64_t id, struct batch **ret_batch)
{
	word_list owner = {0};
	auto_close int fd = disk_open(folder, id, &label);
	int64_t size = fd < 0 ? fd : disk_size(fd);
	if (size < 0)
		return size;
	struct cursor cursor = {.fd = fd, .offset = sizeof(label), .end = size, .id = id};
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
