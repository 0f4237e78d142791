#include "cache/util/map.h"

static size_t first_place(const struct map *map, uint64_t key)
{
	return (key * 0x9e3779b97f4a7c15ULL >> 32) & (map->room - 1);
}

static struct map_slot *find(const struct map *map, uint64_t key)
{
	size_t at = first_place(map, key);

	while (map->slots[at].key && map->slots[at].key != key)
		at = (at + 1) & (map->room - 1);
	return &map->slots[at];
}

uint64_t map_get(const struct map *map, uint64_t key)
{
	return map->count ? find(map, key)->value : 0;
}

static void grow(struct map *map)
{
	struct map old = *map;

	map->room = MAX(old.room * 2, 32);
	map->slots = xcalloc(map->room, sizeof(*map->slots));
	MAP_FOREACH (slot, old)
		*find(map, slot->key) = *slot;
	free(old.slots);
}

void map_set(struct map *map, uint64_t key, uint64_t value)
{
	if (map->count * 2 >= map->room)
		grow(map);
	struct map_slot *slot = find(map, key);

	map->count += !slot->key;
	*slot = (struct map_slot){key, value};
}

void map_remove(struct map *map, uint64_t key)
{
	if (!map_get(map, key))
		return;
	size_t mask = map->room - 1;
	size_t hole = find(map, key) - map->slots;

	/* Later slots of the same run move up, so that no search stops at the hole. */
	for (size_t at = (hole + 1) & mask; map->slots[at].key; at = (at + 1) & mask) {
		if (((at - first_place(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
			map->slots[hole] = map->slots[at];
			hole = at;
		}
	}
	map->slots[hole] = (struct map_slot){0};
	map->count--;
}

void map_clear(struct map *map)
{
	free(map->slots);
	*map = (struct map){0};
}
