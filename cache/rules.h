/*
 * Which mode governs a path. Rules are ranked: `[path /]`, the built-in rules, then the config's own. A match
 * covers all that is beneath it and the highest rank wins, so a path's verdict follows from its parent's
 * verdict and its own last step. Rules do not change once they are loaded, and any thread may read them.
 */
#pragma once

#include "cache/util.h"

enum mode {
	MODE_AUTO,
	MODE_BACK,
	MODE_PACKAGE,
	MODE_CACHE,
	MODE_THROUGH,
	MODE_LOCAL,
	MODE_BYPASS,
};

struct verdict {
	enum mode mode;
	bool cache_data; /* a rule asks to keep content, whatever the mode */
	uint32_t mode_rank, cache_data_rank;
	uint32_t package_top; /* the length of the path at which the package tree that it is in begins, or 0 */
};

/* What a folder holds that shows who owns it. */
enum marker {
	MARKER_CONDA_ENV = 1 << 0,   /* conda-meta */
	MARKER_UV_CACHE = 1 << 1,    /* archive-v* */
	MARKER_CONDA_CACHE = 1 << 2, /* urls.txt, in a folder named pkgs */
};

struct subject {
	const char *path; /* relative to the mount, with no slash at either end */
	bool is_folder;
	bool below_burst; /* below a folder that the caller's burst made */
	unsigned markers; /* enum marker, of the subject itself */
};

struct rules;

/* The verdict for the mount's own folder. */
struct verdict rules_root(const struct rules *rules);
/* The verdict for `subject`, given that of its parent. */
struct verdict rules_step(const struct rules *rules, struct verdict parent, const struct subject *subject);
/* The marker that an entry of this name gives to the folder that holds it, or 0. */
unsigned rules_marker(const char *name, bool is_folder);
const char *mode_name(enum mode mode);

/* Loading. A rule is known by its rank, and sets nothing until it is told to. */

#define RANK_DEFAULT 0 /* `[path /]`, which always exists */

struct pattern;

struct rules *rules_new(void);
void rules_free(struct rules *rules);
/* Takes over `pattern` for a rule that outranks all others so far, and returns its rank. */
uint32_t rules_add(struct rules *rules, struct pattern *pattern);
void rules_set_mode(struct rules *rules, uint32_t rank, enum mode mode);
void rules_set_cache_data(struct rules *rules, uint32_t rank, bool cache_data);
/* Indexed by enum mode, and ended by NULL. */
extern const char *const mode_names[];
