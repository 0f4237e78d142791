/* The share as it will be once a queue's unfinished batches are published. An empty forecast is the share as it is. */
#pragma once

#include "cache/queue/internal.h"

struct queue;

struct future_link {
	uint64_t folder;
	const char *name;
	size_t earlier; /* of the same inode, counted from 1 */
};

struct forecast {
	struct cache *cache;
	const struct cred *cred; /* of the entry that is being planned */
	struct map names;        /* to an inode, or to none */
	struct map nodes;        /* inode to the node of the last batch that writes it */
	struct map last_link;
	VEC(struct future_link) share_links;
};

void forecast_add_runs(struct forecast *forecast, const struct queue *queue);
void forecast_clear(struct forecast *forecast);

uint64_t forecast_held(const struct forecast *forecast, uint64_t folder, const char *name);
/* Whether it is a file that has, or has had on the way, more than one name on the share. */
bool forecast_has_choice(const struct forecast *forecast, uint64_t ino);
/* As share_link_of(), but one that the user can reach comes first. */
bool forecast_link(const struct forecast *forecast, uint64_t ino, uint64_t *ret_folder, char *name);
/* Gives a copy of the inode, as its row will be. */
bool forecast_inode(const struct forecast *forecast, uint64_t ino, struct inode *ret_inode);
