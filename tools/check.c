#include "cache/inode/status.h"
#include "tools/command.h"

static enum exit_code check(const struct arguments *arguments, const char *path, const struct config *config)
{
	auto_free char *message = NULL;
	struct cache *cache;
	int r = cache_open_to_read(config, path, &cache, &message);

	if (message)
		say("%s", message);
	if (r < 0)
		return EXIT_FAILED;
	bool is_whole = cache_check(cache, stdout) >= 0 && !message;

	printf("the cache %s is %s\n", config->cache_dir, is_whole ? "whole" : "damaged");
	if (arguments->export) {
		auto_close int to = open_empty_folder(arguments->export);

		r = to < 0 ? to : cache_export(cache, to, stdout);
	}
	cache_close(cache);
	return is_whole && r >= 0 ? EXIT_DONE : EXIT_FAILED;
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
