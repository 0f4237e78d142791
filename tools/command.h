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
	bool foreground, json, durable, watch, frozen, thaw;
	int64_t timeout, older_than;
	uint32_t uid; /* or ALL_USERS */
};

/* Finds the share that the path names and reads its settings, or says what is wrong. */
enum exit_code load_settings(const struct arguments *arguments, char **ret_path, struct config **ret_config);
/* Makes or opens an empty folder to write a tree into, or says what is wrong. */
int open_empty_folder(const char *path);

enum exit_code run_mount(const struct arguments *arguments);
enum exit_code run_unmount(const struct arguments *arguments);
enum exit_code run_flush(const struct arguments *arguments);
enum exit_code run_status(const struct arguments *arguments);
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
/* What `restart` turns the supervisor into. */
enum exit_code run_take_over(const struct arguments *arguments);
