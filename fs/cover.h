/* Putting a mount over the share's path, and taking it away. None of these asks the daemon. */
#pragma once

#include "cache/config/config.h"
#include "cache/util/mounts.h"
#include "cache/util/util.h"

#include <sys/types.h>

/* Returns the canonical path of a folder, which may be a dead mount. The caller frees it. */
int cover_resolve(const char *path, char **ret_path);
/* Whether the topmost mount at exactly this canonical path is soakfs. */
bool is_covered(const char *path);
/* Whether that is the one that cover_mount() has made. */
bool cover_is_there(const char *path, dev_t id);
/* Whether this cover's filesystem is mounted at another path too. */
bool cover_has_twin(const char *path);
/* The covers that can be reached at or beneath a folder, each once however often it is bound, in order of path. */
mount_list covers_list(const char *folder);
/* Whether a daemon answers at a cover, even if its share does not. */
bool cover_is_alive(const char *path);
/* Removes what a killed daemon has left. Returns -EBUSY if a live one serves the path. */
int cover_clear_dead(const char *path);
/* Opens the folder as the root of a private mount, from which no path leads back into the cover. */
int cover_open_share(const char *path);
int cover_mount(const char *path, int device, dev_t *ret_id);
/* A private copy of that mount, which keeps its daemon serving but does not make it busy. */
int cover_copy(const char *path, dev_t id);
/* Detaches the mount that cover_mount() made, if it is still there. Open files keep it alive. */
void cover_detach(const char *path, dev_t id);
/* Fails with -EBUSY while it is in use. What was mounted beneath it before it was covered does not count. */
int cover_unmount(const char *path);

/* A mount that is to be seen inside the cover: one that was beneath the share, or a bypassed folder of the share. */
struct graft {
	char *path;
	int fd;
};

typedef VEC(struct graft) graft_list;

/* These warn of what fails. Gather before the share is covered, and attach once the cover serves. */
graft_list grafts_gather(const char *path, int share, const struct config *config);
void grafts_attach(const graft_list *grafts);
void grafts_clear(graft_list *grafts);
