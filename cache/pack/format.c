/* A pack's file: a head, the ranges' bytes, then an index of entries, ranges and text. */
#include <limits.h>
#include <string.h>
#include <xxhash.h>

#include "cache/pack/pack.h"

#define LARGEST_INDEX GIB
#define HEAD_ARCHIVE 1

static const struct label label = {"soakfs pack", 1};

struct head {
	struct label label;
	uint32_t flags, entries, ranges, text;
	uint64_t index, unused[2];
	uint64_t checksum; /* of the rest of the head, and of the index */
};

_Static_assert(sizeof(struct head) == PACK_HEAD_SIZE, "the head is part of the format");

static size_t index_size_of(const struct head *head)
{
	return head->entries * sizeof(struct pack_entry) + head->ranges * sizeof(struct pack_range) + head->text;
}

static uint64_t checksum_of(const struct head *head, const void *index)
{
	return XXH3_64bits_withSeed(index, index_size_of(head), XXH3_64bits(head, offsetof(struct head, checksum)));
}

int pack_finish(const struct pack *pack, int fd, const struct cred *cred, uint64_t offset)
{
	struct head head = {.label = label,
	                    .flags = pack->is_archive ? HEAD_ARCHIVE : 0,
	                    .entries = pack->entries.count,
	                    .ranges = pack->ranges.count,
	                    .text = pack->text.count,
	                    .index = offset};
	auto_free char *index = xrealloc(NULL, index_size_of(&head));
	char *end = mempcpy(index, pack->entries.items, head.entries * sizeof(struct pack_entry));

	if (index_size_of(&head) > LARGEST_INDEX)
		return -EFBIG;
	if (head.ranges)
		end = mempcpy(end, pack->ranges.items, head.ranges * sizeof(struct pack_range));
	memcpy(end, pack->text.items, head.text);
	head.checksum = checksum_of(&head, index);
	int r = share_write(fd, cred, index, index_size_of(&head), offset);

	return r < 0 ? r : share_write(fd, cred, &head, sizeof(head), 0);
}

static bool valid_entry(const struct pack *pack, uint32_t number)
{
	const struct pack_entry *entry = &pack->entries.items[number];

	if (entry->name >= pack->text.count || entry->version.size > INT64_MAX)
		return false;
	if (!number)
		return S_ISDIR(entry->mode) && entry->first_link == NONE;
	return entry->folder < number && S_ISDIR(pack->entries.items[entry->folder].mode) &&
	       is_plain_name(pack_name(pack, number)) &&
	       (entry->first_link == NONE || (entry->first_link < number && !S_ISDIR(entry->mode) &&
	                                      !S_ISDIR(pack->entries.items[entry->first_link].mode)));
}

static bool valid(const struct pack *pack, uint64_t content_end)
{
	bool good = pack->entries.count && pack->text.count && !pack->text.items[pack->text.count - 1];
	uint64_t offset = PACK_HEAD_SIZE;

	for (uint32_t i = 0; good && i < pack->entries.count; i++)
		good = valid_entry(pack, i);
	VEC_FOREACH (range, pack->ranges) {
		const struct pack_entry *entry =
		        good && range->entry < pack->entries.count ? &pack->entries.items[range->entry] : NULL;

		good = entry &&
		       (S_ISREG(entry->mode) || (S_ISLNK(entry->mode) && range->size == entry->version.size)) &&
		       range->offset == offset && range->size && range->size <= PIECE_MAX &&
		       range->start < entry->version.size && range->size <= entry->version.size - range->start;
		offset += range->size;
	}
	return good && offset == content_end;
}

#define TAKE(vec, at, how_many) ((vec).count = (how_many), (vec).items = take(at, (vec).count * sizeof(*(vec).items)))

static void *take(const char **at, size_t size)
{
	*at += size;
	return memcpy(xrealloc(NULL, size), *at - size, size);
}

static int read_index(struct pack *pack)
{
	struct head head;
	int r = SHARE(STAT, pack->cred, .fd = pack->fd, .buffer = &pack->status);

	if (r >= 0)
		r = S_ISREG(pack->status.stx_mode) ? share_read(pack->fd, pack->cred, &head, sizeof(head), 0)
		                                   : -EBADMSG;
	if (r < 0 || memcmp(head.label.magic, label.magic, sizeof(label.magic)) != 0)
		return r < 0 ? r : -EBADMSG;
	if (head.label.version > label.version)
		return -EPROTONOSUPPORT;
	size_t size = index_size_of(&head);

	if (size > LARGEST_INDEX || head.index > pack->status.stx_size || size != pack->status.stx_size - head.index)
		return -EBADMSG;
	auto_free char *index = xrealloc(NULL, size);
	const char *at = index;

	r = share_read(pack->fd, pack->cred, index, size, head.index);
	if (r < 0 || checksum_of(&head, index) != head.checksum)
		return r < 0 ? r : -EBADMSG;
	pack->is_archive = head.flags & HEAD_ARCHIVE;
	TAKE(pack->entries, &at, head.entries);
	TAKE(pack->ranges, &at, head.ranges);
	TAKE(pack->text, &at, head.text);
	return valid(pack, head.index) ? 0 : -EBADMSG;
}

int pack_load(int fd, const struct cred *cred, struct pack **ret_pack)
{
	struct pack *pack = pack_new();

	pack->fd = fd;
	pack->cred = cred ? cred_new(cred->uid, cred->gid, cred->groups, cred->group_count) : NULL;
	int r = read_index(pack);

	if (r < 0) {
		pack_free(pack);
		return r;
	}
	pack_index(pack);
	*ret_pack = pack;
	return 0;
}

char *pack_peek_tree(int fd, const struct cred *cred)
{
	char tail[PATH_MAX];
	struct statx status;

	if (SHARE(STAT, cred, .fd = fd, .buffer = &status) < 0 || status.stx_size < PACK_HEAD_SIZE)
		return NULL;
	size_t size = MIN(status.stx_size, sizeof(tail));

	if (share_read(fd, cred, tail, size, status.stx_size - size) < 0 || tail[size - 1])
		return NULL;
	const char *before = memrchr(tail, '\0', size - 1);

	return before ? xstrdup(before + 1) : NULL;
}

int pack_read(const struct pack *pack, uint32_t first, uint32_t end, char **ret_bytes)
{
	const struct pack_range *from = &pack->ranges.items[first], *last = &pack->ranges.items[end - 1];
	size_t size = last->offset + last->size - from->offset;

	*ret_bytes = xrealloc(NULL, size);
	return share_read(pack->fd, pack->cred, *ret_bytes, size, from->offset);
}

bool pack_range_is_whole(const struct pack_range *range, const void *bytes)
{
	return XXH3_64bits(bytes, range->size) == range->checksum;
}
