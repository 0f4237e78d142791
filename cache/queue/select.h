/* What select.c and closure.c share. */
#pragma once

#include "cache/queue/internal.h"

/* The part of an entry that dependencies follow. */
struct outline {
	uint64_t seq, ino, victim, folder, from_folder, name, from_name;
	uint32_t kind;
	bool restricts;
};

size_t batch_limit(const struct cache *cache);
struct outline outline_of(const struct entry *entry);
void subject_add(struct map *set, uint64_t key);
void subjects_add(struct map *set, const struct outline *outline);
bool shares_subject(const struct map *set, const struct outline *outline);
bool is_being_written(struct cache *cache, const struct inode *inode);
bool changes_rights(struct cache *cache, const struct entry *entry);
void selection_add(struct op *op, struct selection *selection, const struct entry *entry);
