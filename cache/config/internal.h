/* What keys.c, which reads and writes each key's value, shares with config.c, which goes through a file. */
#pragma once

#include "cache/config/config.h"
#include "cache/config/ini.h"

#define DEFAULT_ROOT "/var/lib/soakfs"
#define SHARE_SECTION "share"
#define PATH_SECTION "path"
/* Quotes what the user typed, cut short so that a huge line cannot push the advice out of a message. */
#define TYPED "\"%.200s\""

struct setting {
	const struct config_key *key;
	const char *value;
};

struct loader {
	struct config *config;
	char *mount_path;
	/* Where the text at hand came from: an option if that is set, or else the line that `ini` read last. */
	const char *file, *option;
	struct ini *ini;
	const char *section;
	size_t rule;             /* the [path] section at hand, in the config's list */
	bool in_share;           /* the section at hand is the last of the config's `shares` */
	VEC(struct setting) own; /* from those that are about this mount */
	void *seen;              /* a search tree of struct sighting */
	char *message;
};

struct config_key {
	const char *section, *name;
	int (*set)(struct loader *loader, const struct config_key *key, const char *value);
	void (*write)(FILE *out, const void *field); /* NULL for the keys of [path] */
	size_t offset;
	const char *initial;
	uint64_t minimum;
};

#define KEY_COUNT 21
extern const struct config_key config_keys[KEY_COUNT];

int loader_refuse(struct loader *loader, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Ignores letter case, and takes "max-delay" and "max delay" for "max_delay". */
bool is_word(const char *typed, const char *word);
int loader_refuse_word(struct loader *loader, const char *what, const char *typed, const char *const *words);
/* Drops trailing and repeated slashes and "." steps. A path that starts with "." comes to start with a slash. */
char *tidy_path(const char *path);
/* Takes the mount's own path off the front of an absolute pattern. */
char *relative_pattern(const char *mount_path, const char *typed);
struct path_section *loader_rule(const struct loader *loader);
bool has_dots(const char *path);
