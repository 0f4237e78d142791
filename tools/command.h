/* What the subcommands share: their arguments, and their exit codes. */
#pragma once

#include "cache/config/config.h"
#include "cache/inode/status.h"
#include "cache/util/util.h"

enum exit_code {
	EXIT_DONE,
	EXIT_FAILED,
	EXIT_MISUSED, /* a bad command line or config */
};

#define NO_TIMEOUT INT64_MAX

struct arguments {
	const char *path, *second, *config_file, *export, *to, *explain;
	char **command;      /* what follows `--` */
	VEC(char *) options; /* KEY=VALUE */
	bool all, foreground, json, durable, watch, frozen, thaw, turns_on;
	int64_t timeout, older_than, slower_than;
	uint32_t uid; /* or ALL_USERS */
};

/* Finds the share that the path names and reads its settings, or says what is wrong. */
enum exit_code load_settings(const struct arguments *arguments, char **ret_path, struct config **ret_config);
/* Runs a command on each mount at or beneath a folder, deepest first. Returns the highest exit code. */
enum exit_code for_each_mount(const struct arguments *arguments, const char *folder,
                              enum exit_code (*run)(const struct arguments *arguments));
/* The same for all mounts if there is no path, for those of an automounter's root, or else for the path itself. */
enum exit_code for_mounts_at(const struct arguments *arguments,
                             enum exit_code (*run)(const struct arguments *arguments));
/* Makes or opens an empty folder to write a tree into, or says what is wrong. */
int open_empty_folder(const char *path);

enum exit_code run_mount(const struct arguments *arguments);
enum exit_code run_unmount(const struct arguments *arguments);
/* Leaves an automounted share to be covered again when it comes back. */
enum exit_code unmount_one(const struct arguments *arguments);
enum exit_code run_flush(const struct arguments *arguments);
enum exit_code run_status(const struct arguments *arguments);
enum exit_code run_trace(const struct arguments *arguments);
enum exit_code run_absorb(const struct arguments *arguments);
enum exit_code run_discard(const struct arguments *arguments);
enum exit_code run_recover(const struct arguments *arguments);
enum exit_code run_restart(const struct arguments *arguments);
enum exit_code run_check(const struct arguments *arguments);
enum exit_code run_warm(const struct arguments *arguments);
enum exit_code run_pack(const struct arguments *arguments);
enum exit_code run_unpack(const struct arguments *arguments);
enum exit_code run_reload(const struct arguments *arguments);
enum exit_code run_config(const struct arguments *arguments);
enum exit_code run_doctor(const struct arguments *arguments);
/* Returns the command's own exit status, which may be any. */
enum exit_code run_run(const struct arguments *arguments);
/* For the systemd unit: clears a dead mount away, and fails if there is a live one. */
enum exit_code run_vacate(const struct arguments *arguments);
/* The supervisor of an automounted share. The second operand is "syslog" or "stderr", for what it says at first. */
enum exit_code run_cover(const struct arguments *arguments);
/* What `restart` turns the supervisor into. */
enum exit_code run_take_over(const struct arguments *arguments);
