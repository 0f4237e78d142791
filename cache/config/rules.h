/*
 * Which mode governs a path, and which tree or cache it is in. A match covers all that is beneath it, so a path's
 * policy follows from its parent's policy and its own last step. The config's rules are ranked, from `[path /]` on,
 * and the highest rank wins. Rules do not change once they are loaded, and any thread may read them.
 */
#pragma once

#include "cache/util/util.h"

enum mode {
	MODE_AUTO,
	MODE_BACK,
	MODE_PACKAGE,
	MODE_CACHE,
	MODE_THROUGH,
	MODE_LOCAL,
	MODE_BYPASS,
};

/* What the built-in rules take a path to be. That is the same on every node, whatever mode its config sets. */
enum zone {
	ZONE_NONE,
	ZONE_PREFIX_TOP,  /* the top folder of a venv or a conda prefix */
	ZONE_PREFIX,      /* one of its standard subfolders, such as bin */
	ZONE_PACKAGES,    /* site-packages and the like */
	ZONE_CACHE,       /* a tool's cache, whose entries are renamed into place */
	ZONE_CONDA_CACHE, /* one whose entries are unpacked in place */
};

struct policy {
	enum mode mode;
	bool cache_data;      /* a rule asks to keep content, whatever the mode */
	bool installers_only; /* other processes get `rule_mode` */
	bool is_top;          /* the subject is a tree's top folder */
	bool is_bytecode;
	enum zone zone;
	enum mode rule_mode; /* what the config alone says */
	uint32_t mode_rank, rule_rank, cache_data_rank;
	uint32_t package_top; /* the length of the path of the folder that is packed, or 0 */
	unsigned markers;
	/* These are folders, by the `id` of their subject, or 0. */
	uint64_t id;
	uint64_t tree;     /* the top of the tree that it is in */
	uint64_t packages; /* the site-packages that it is in */
	uint64_t cache;    /* the folder that holds the cache that it is in */
};

/* What a folder holds that shows who owns it. These are stored, and format 1 gave bits 1 and 2 a meaning. */
enum marker {
	MARKER_CONDA_META = 1 << 0,
	MARKER_PYVENV = 1 << 3,
	MARKER_LEASE = 1 << 4,
	MARKER_CACHEDIR_TAG = 1 << 5,
	MARKER_UV_SDISTS = 1 << 6,
	MARKER_CONDA_URLS = 1 << 7,
};

#define PREFIX_MARKERS (MARKER_CONDA_META | MARKER_PYVENV)
#define TREE_MARKERS (PREFIX_MARKERS | MARKER_LEASE)
/* These count only if they have the folder's owner. */
#define CACHE_MARKERS (MARKER_CACHEDIR_TAG | MARKER_UV_SDISTS | MARKER_CONDA_URLS)
#define ROOT_ID 1

struct subject {
	const char *path; /* relative to the mount, with no slash at either end */
	bool is_folder;
	uint64_t id;      /* any number that tells a folder from others; 0 if it does not exist yet */
	unsigned markers; /* enum marker, of the subject itself */
};

struct rules;

/* The policy for the mount's own folder. */
struct policy rules_root(const struct rules *rules);
/* The policy for `subject`, given that of its parent. */
struct policy rules_step(const struct rules *rules, struct policy parent, const struct subject *subject);
const char *mode_name(enum mode mode);

/* Loading. A rule is known by its rank, and sets nothing until it is told to. */

#define RANK_DEFAULT 0 /* `[path /]`, which always exists */
#define RANK_BUILT_IN 1

struct pattern;

struct rules *rules_new(void);
void rules_free(struct rules *rules);
/* Takes over `pattern` for a rule that outranks all others so far, and returns its rank. */
uint32_t rules_add(struct rules *rules, struct pattern *pattern);
void rules_set_mode(struct rules *rules, uint32_t rank, enum mode mode);
void rules_set_cache_data(struct rules *rules, uint32_t rank, bool cache_data);
/* Makes every mode but `local` and `bypass` come out as `through`. */
void rules_forbid_absorbing(struct rules *rules);

/* Indexed by enum mode, and ended by NULL. */
extern const char *const mode_names[];
