/* The settings of one mount: defaults, then the config file, then -o options, all through one table of keys. */
#pragma once

#include "cache/config/rules.h"
#include "cache/util/util.h"

#define CONFIG_DEFAULT_FILE "/etc/soakfs.conf"
/* As a mount path that no rule starts with, so that each reads as relative to the mount. */
#define NO_MOUNT "/\n"

enum engine_kind {
	ENGINE_AUTO,
	ENGINE_IO_URING,
	ENGINE_THREADS,
};

/* A [path] section, as the file has it. */
struct path_section {
	char *pattern; /* relative to the mount */
	uint32_t rank; /* of its rule */
	enum mode mode;
	bool cache_data;
	bool sets_mode, sets_cache_data;
};

/* A [share PATH] section. Those that are about the mount have been applied. */
struct share_section {
	char *path;
	char *settings; /* as lines of a file */
};

struct config {
	char *cache_root; /* caches in one root share `cache_size` */
	char *cache_dir;  /* this mount's; see admin/root.h */
	char *cache_name; /* of that, unless it is the root itself */
	char *failover_dir;
	bool has_default_dir;
	uint64_t cache_size; /* 0: half of the free space */
	uint64_t min_free;   /* 0: a part of the disk */
	uint64_t memory;
	int64_t ttl, package_ttl;
	int64_t delay, max_delay;
	uint64_t large_file;
	uint64_t iops; /* 0: no cap */
	uint64_t clients;
	enum engine_kind engine;
	bool absorb;     /* `rules` has taken this in */
	char *state_dir; /* relative to the mount */
	int64_t lease_timeout;
	uint64_t pack_size;
	bool passthrough;
	char *listen; /* ADDRESS:PORT, or NULL */
	struct rules *rules;
	VEC(struct path_section) sections; /* `[path /]` first */
	VEC(struct share_section) shares;
	VEC(char *) bypassed; /* folders, relative to the mount */
};

/*
 * Reads the settings for a mount at the absolute path `mount_path`. A NULL `file` means CONFIG_DEFAULT_FILE,
 * which need not exist. `options` is a NULL-terminated list of KEY=VALUE, or NULL. On failure `*ret_message`
 * names the file, the line, the cause and the fix, and the caller frees it.
 */
int config_load(const char *mount_path, const char *file, char *const *options, struct config **ret_config,
                char **ret_message);
void config_free(struct config *config);

/* Writes every setting, as a file that loads to the same config. */
void config_write(const struct config *config, FILE *out);
/* Writes the header of a [path] section, with no line end. */
void config_write_header(const char *pattern, FILE *out);
/* The section that made the rule of this rank, or NULL for a built-in one. */
const struct path_section *config_section(const struct config *config, uint32_t rank);

/* Whether a path, relative to the mount, is in a bypassed folder. */
bool config_bypasses(const struct config *config, const char *relative);

struct addrinfo;
/* Reads the value of `listen`. The result is for freeaddrinfo(). */
int config_parse_address(const char *text, struct addrinfo **ret_address);
