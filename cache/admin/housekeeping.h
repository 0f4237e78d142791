/* The thread that syncs the journal each second (promise 11), takes checkpoints and gives space back. */
#pragma once

#include "cache/inode/state.h"

struct housekeeper {
	pthread_t thread;
	bool has_thread;
	bool is_unmounted;       /* see cache_note_unmounted() */
	int usage;               /* see root.h */
	int64_t next_disk_trial; /* 0 unless a failover has been noted */
	int64_t next_eviction;
};

int housekeeping_start(struct cache *cache);
/* The cache must be stopping. */
void housekeeping_stop(struct cache *cache);
