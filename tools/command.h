/* What the subcommands share: their arguments, and their exit codes. */
#pragma once

#include "cache/util.h"

enum exit_code {
	EXIT_DONE,
	EXIT_FAILED,
	EXIT_MISUSED, /* a bad command line or config */
};

#define NO_TIMEOUT INT64_MAX

struct arguments {
	const char *path, *config_file;
	VEC(char *) options; /* KEY=VALUE */
	bool foreground, json;
	int64_t timeout;
	uint32_t uid; /* or ALL_USERS */
};

enum exit_code run_mount(const struct arguments *arguments);
enum exit_code run_unmount(const struct arguments *arguments);
enum exit_code run_flush(const struct arguments *arguments);
enum exit_code run_status(const struct arguments *arguments);
