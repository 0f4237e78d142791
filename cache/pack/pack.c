#include "cache/pack/pack.h"

#include <stdatomic.h>
#include <string.h>

struct pack *pack_new(void)
{
	struct pack *pack = xcalloc(1, sizeof(*pack));

	pack->fd = -1;
	return pack;
}

void pack_free(struct pack *pack)
{
	if (!pack)
		return;
	closep(&pack->fd);
	free(pack->entries.items);
	free(pack->ranges.items);
	free(pack->text.items);
	free(pack->cred);
	free(pack->first_range);
	free(pack->next_range);
	map_clear(&pack->by_id);
	free(pack);
}

void pack_free_at_exit(struct pack **pack)
{
	pack_free(*pack);
}

char *pack_path(const struct pack *pack, uint32_t entry)
{
	char *path = xstrdup("");

	for (; entry; entry = pack->entries.items[entry].folder) {
		auto_free char *below = path;

		path = path_join(pack_name(pack, entry), below);
	}
	return path;
}

uint32_t pack_find(const struct pack *pack, uint64_t id)
{
	return pack && id ? (uint32_t)map_get(&pack->by_id, id) - 1 : NONE;
}

uint32_t pack_range_at(const struct pack *pack, uint32_t entry, uint64_t position)
{
	uint32_t at = entry == NONE ? NONE : pack->first_range[entry];

	while (at != NONE && position - pack->ranges.items[at].start >= pack->ranges.items[at].size)
		at = pack->next_range[at];
	return at;
}

bool pack_confirms(const struct pack_entry *entry, const struct version *found, uint32_t nlink)
{
	return found->id && entry->version.id == found->id && version_matches(&entry->version, found) &&
	       (same_time(entry->version.ctime, found->ctime) || entry->nlink != nlink);
}

void pack_index(struct pack *pack)
{
	pack->first_range = xrealloc(pack->first_range, pack->entries.count * sizeof(uint32_t));
	pack->next_range = xrealloc(pack->next_range, pack->ranges.count * sizeof(uint32_t));
	for (uint32_t i = pack->entries.count; i--;) {
		pack->first_range[i] = NONE;
		if (S_ISREG(pack->entries.items[i].mode) && pack->entries.items[i].version.id)
			map_set(&pack->by_id, pack->entries.items[i].version.id, i + 1);
	}
	for (uint32_t i = pack->ranges.count; i--;) {
		pack->next_range[i] = pack->first_range[pack->ranges.items[i].entry];
		pack->first_range[pack->ranges.items[i].entry] = i;
	}
}

uint32_t pack_text_add(byte_list *text, const char *name)
{
	size_t offset = text->count, size = strlen(name) + 1;

	VEC_RESERVE(*text, size);
	memcpy(text->items + offset, name, size);
	text->count += size;
	return offset;
}

void pack_set_tree(struct pack *pack, const char *path)
{
	pack->entries.items[0].name = pack_text_add(&pack->text, path);
}

int packing_blame(struct packing *packing, const struct pack *pack, uint32_t entry, int error)
{
	char *path = error < 0 ? pack_path(pack, entry) : NULL;

	if (!atomic_compare_exchange_strong(&packing->culprit, &(char *){NULL}, path))
		free(path);
	return error;
}

int packing_progress(struct packing *packing, uint64_t done, uint64_t total)
{
	return packing->progress ? packing->progress(packing->context, done, total) : 0;
}
