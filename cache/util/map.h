/* A hash map from non-zero 64-bit keys to non-zero 64-bit values. Zero-initialise it. */
#pragma once

#include "cache/util/util.h"

struct map_slot {
	uint64_t key, value;
};

struct map {
	struct map_slot *slots;
	size_t count, room;
};

/* Returns 0 for a key that is absent. */
uint64_t map_get(const struct map *map, uint64_t key);
void map_set(struct map *map, uint64_t key, uint64_t value);
void map_remove(struct map *map, uint64_t key);
void map_clear(struct map *map);
#define auto_map __attribute__((cleanup(map_clear)))

/* The map must not change meanwhile. */
#define MAP_FOREACH(slot, map)                                                                                         \
	for (struct map_slot * (slot) = (map).slots; (slot) && (slot) < (map).slots + (map).room; (slot)++)            \
		if ((slot)->key)
