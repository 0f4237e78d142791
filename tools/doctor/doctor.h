/* What the parts of `doctor` share. They print their findings. */
#pragma once

#include <signal.h>

#include "tools/command.h"

/* measure.c */
#define PARALLEL_CALLS 32

struct costs {
	int64_t create, stat, read;   /* of one small file, at the median */
	double write_rate, read_rate; /* bytes a second */
	double call_rate;             /* stats a second, with PARALLEL_CALLS at once */
	bool is_capped;               /* the share has been shown to hold them to that */
	int lock_error;
};

/* Set by a signal: measuring stops, and clears up. */
extern volatile sig_atomic_t is_interrupted;

/* A new folder inside `parent`, whose path the caller frees. */
int make_trial_folder(const char *parent, char **ret_folder);
/* Works in such a folder, and removes it. */
int measure(const char *parent, struct costs *ret_costs);

bool is_local_speed(const struct costs *costs);

/* node.c */
struct cache_disk {
	char *folder;  /* on it or, failing that, on another local disk; one that this user can write to */
	char *advised; /* a better cache.dir, or NULL */
	char *problem; /* why the cache cannot be where the config says, or NULL */
	uint64_t free;
	bool is_memory;
};

struct cache_disk cache_disk_find(const char *path, const struct config *config);
void cache_disk_clear(struct cache_disk *disk);
/* Returns whether soakfs could be mounted. `costs` may be NULL, here and below. */
bool check_node(const char *path, const struct config *config, const struct cache_disk *disk,
                const struct costs *costs);

/* advice.c */
void advise(const char *path, const struct cache_disk *disk, const struct costs *costs);
