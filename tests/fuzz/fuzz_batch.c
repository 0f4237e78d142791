/*
 * The input gives the fields of a small batch, then bytes to overwrite in its encoding, which keeps true checksums.
 * Any user can put a batch where root will recover it, so one that decodes is published too, as nobody.
 */
#include "cache/publish/publish.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define NOBODY 65534
#define MOST 8

static const char text[] = "a\0b\0c\0user.x";

static uint32_t take_below(struct input *input, uint32_t count)
{
	return take_byte(input) % count;
}

static uint32_t take_or_none(struct input *input, uint32_t count)
{
	return take_below(input, count + 1) - 1;
}

static uint32_t take_name(struct input *input)
{
	return 2 * take_below(input, 3);
}

static void add_node(struct batch *batch, struct input *input)
{
	static const uint32_t modes[] = {S_IFDIR | 0755, S_IFREG | 0644, S_IFLNK | 0777, S_IFIFO, S_IFDIR};
	struct node node = {.ino = batch->nodes.count + 1, .first_extent = batch->extents.count};

	node.flags = take_byte(input);
	node.folder = take_or_none(input, batch->nodes.count);
	node.name = take_name(input);
	node.mode = modes[take_below(input, ARRAY_SIZE(modes))];
	node.size = take_byte(input);
	node.xattr_count = take_below(input, 2);
	node.extent_count = node.size > 0;
	if (node.size)
		VEC_PUSH(batch->extents, (struct extent){.size = node.size});
	VEC_PUSH(batch->nodes, node);
}

static void add_step(struct batch *batch, struct input *input)
{
	struct step step = {.kind = take_below(input, STEP_UPDATE + 1), .mode = 0700};

	step.flags = take_below(input, 4);
	step.node = take_below(input, batch->nodes.count);
	step.victim = take_or_none(input, batch->nodes.count);
	step.folder = take_below(input, batch->nodes.count);
	step.name = take_name(input);
	step.from_folder = take_below(input, batch->nodes.count);
	step.from_name = take_name(input);
	step.source = take_or_none(input, batch->steps.count);
	step.victim_source = take_or_none(input, batch->steps.count);
	step.set = take_byte(input);
	VEC_PUSH(batch->steps, step);
}

static byte_list take_plan(struct input *input)
{
	struct batch *batch = xcalloc(1, sizeof(*batch));
	byte_list plan;

	VEC_PUSH(batch->creds, cred_new(NOBODY, NOBODY, NULL, 0));
	VEC_PUSH(batch->xattrs, (struct xattr){.name = 6, .size = 1});
	batch_add_text(batch, text, sizeof(text));
	for (uint32_t count = 1 + take_below(input, MOST); count; count--)
		add_node(batch, input);
	for (uint32_t count = take_below(input, MOST); count; count--)
		add_step(batch, input);
	batch_encode(batch, &plan);
	batch_free(batch);
	while (input->left) {
		size_t at = take_byte(input);

		at = (at << 8 | take_byte(input)) % plan.count;
		plan.items[at] = take_byte(input);
	}
	return plan;
}

static void mend_checksums(byte_list *plan)
{
	uint64_t header[2]; /* a section's size and checksum */

	for (size_t at = BATCH_HEAD_SIZE; at + sizeof(header) <= plan->count; at += sizeof(header) + header[0]) {
		memcpy(header, plan->items + at, sizeof(header));
		if (header[0] > plan->count - at - sizeof(header))
			return;
		header[1] = XXH3_64bits_withSeed(plan->items + at + sizeof(header), header[0], 0);
		memcpy(plan->items + at, header, sizeof(header));
	}
}

static int on_read(void *context, const struct extent *extent, void *buffer)
{
	memset(buffer, 'a', extent->size);
	return 0;
}

static int on_report(void *context, const struct progress *progress, uint32_t first, const struct outcome *outcomes,
                     bool durably)
{
	return 0;
}

static int on_go_on(void *context)
{
	return 0;
}

static void publish_twice(struct batch *batch, struct progress resumed)
{
	static const struct publish_hooks hooks = {.read = on_read, .report = on_report, .go_on = on_go_on};
	auto_free char *path = make_folder();
	auto_close int root = open(path, O_PATH | O_DIRECTORY);

	require(chown(path, NOBODY, NOBODY) >= 0);
	VEC_FOREACH (cred, batch->creds) {
		free(*cred);
		*cred = cred_new(NOBODY, NOBODY, NULL, 0);
	}
	for (int is_resumed = 0; is_resumed <= 1; is_resumed++) {
		struct publication publication = {.batch = batch,
		                                  .root = root,
		                                  .top = root,
		                                  .state_dir = -1,
		                                  .engine = ENGINE_THREADS,
		                                  .remakes = true,
		                                  .hooks = &hooks,
		                                  .progress = is_resumed ? resumed : (struct progress){0},
		                                  .attempted = true};

		publish(&publication);
		free(publication.culprit);
	}
	remove_folder(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = {data, size};
	uint8_t progress = take_byte(&input);
	byte_list plan = take_plan(&input);
	struct batch *batch = NULL;

	mend_checksums(&plan);
	if (batch_decode(plan.items, plan.count, 0, &batch) >= 0 && batch->creds.count)
		publish_twice(batch, (struct progress){progress & 1, progress / 2 % (batch->steps.count + 1), 0});
	batch_free(batch);
	free(plan.items);
	return 0;
}
