/* The input is a config file. If it loads, its rules judge the input again, as a path. */
#include "cache/config/config.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void judge(const struct rules *rules, char *path)
{
	struct policy policy = rules_root(rules);

	for (char *end = path; *end && *end != '/';) {
		end = strchrnul(end, '/');
		char next = *end;

		*end = '\0';
		policy = rules_step(rules, policy, &(struct subject){.path = path, .is_folder = next});
		require(policy.mode <= MODE_BYPASS);
		if (next)
			*end++ = next;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_close int fd = memfd_create("config", 0);
	auto_free char *file = xprintf("/proc/self/fd/%d", fd);
	auto_free char *path = strndup((const char *)data, size);
	auto_free char *message = NULL;
	struct config *config = NULL;

	require(write(fd, data, size) == (ssize_t)size);
	if (config_load("/share", file, NULL, &config, &message) < 0)
		require(message && *message);
	else
		judge(config->rules, path);
	config_free(config);
	return 0;
}
