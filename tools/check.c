/* A damaged index can crash whoever reads it, so each part runs in a child. */
#include <string.h>

#include "cache/inode/status.h"
#include "cache/util/child.h"
#include "tools/command.h"

/* Beside the command's own codes. */
#define EXIT_UNREADABLE 100

struct job {
	const char *path;
	const struct config *config;
	int export_folder;
};

static int verify(const void *context)
{
	const struct job *job = context;
	auto_free char *message = NULL;
	struct cache *cache;
	int r = cache_open_to_read(job->config, job->path, &cache, &message);

	if (message)
		log_line("%s", message);
	if (r < 0)
		return EXIT_UNREADABLE;
	r = cache_check(cache, stdout);
	cache_close(cache);
	return r >= 0 && !message ? EXIT_DONE : EXIT_FAILED;
}

static int export(const void *context)
{
	const struct job *job = context;
	auto_free char *message = NULL;
	struct cache *cache;
	int r = cache_open_to_read(job->config, job->path, &cache, &message);

	if (r < 0)
		return EXIT_FAILED;
	r = cache_export(cache, job->export_folder, stdout);
	cache_close(cache);
	return r < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int run_part(int (*part)(const void *context), const struct job *job)
{
	int r = run_in_child(part, job);

	if (r == -EFAULT)
		log_line("the index in %s is too damaged to be read to its end", job->config->cache_dir);
	else if (r < 0)
		log_line("cannot check %s: %s", job->config->cache_dir, strerror(-r));
	return r == -EFAULT ? EXIT_FAILED : r < 0 ? EXIT_UNREADABLE : r;
}

static enum exit_code check(const struct arguments *arguments, const char *path, const struct config *config)
{
	setlinebuf(stdout);
	int code = run_part(verify, &(struct job){path, config, -1});

	if (code == EXIT_UNREADABLE)
		return EXIT_FAILED;
	printf("the cache %s is %s\n", config->cache_dir, code == EXIT_DONE ? "whole" : "damaged");
	if (!arguments->export)
		return code;
	auto_close int to = open_empty_folder(arguments->export);

	return to >= 0 && run_part(export, &(struct job){path, config, to}) == EXIT_DONE ? code : EXIT_FAILED;
}

enum exit_code run_check(const struct arguments *arguments)
{
	auto_free char *path = NULL;
	struct config *config = NULL;
	enum exit_code code = load_settings(arguments, &path, &config);

	if (code == EXIT_DONE)
		code = check(arguments, path, config);
	config_free(config);
	return code;
}
