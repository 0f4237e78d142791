/* What `pack`, `unpack` and `warm` share. */
#pragma once

#include "cache/pack/pack_dir.h"
#include "tools/command.h"

/* With a progress bar on a terminal. End it with packing_end(). */
struct packing packing_begin(const char *verb);
/* Says what has gone wrong, if anything has, with the tree at `path`. */
enum exit_code packing_end(struct packing *packing, const char *path, int result);

/* A folder on a share that soakfs does not cover here. */
struct site {
	struct config *config;
	struct cred *owner;
	struct pack_dir pack_dir;
	bool is_owner; /* or root, who acts as the owner */
	char *tree;    /* from the share's top */
};

/* The share's top is the nearest folder above that has a state folder, or else the mount point. */
enum exit_code site_find(const struct arguments *arguments, const char *path, struct site *ret_site);
void site_clear(struct site *site);
