#include "tools/trees.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "cache/util/mounts.h"
#include "cache/util/units.h"
#include "tools/progress.h"

#define THREADS 16

/* A command works on one tree, from many threads. */
static pthread_mutex_t bar_lock = PTHREAD_MUTEX_INITIALIZER;
static struct progress_bar bar;

static int on_progress(void *verb, uint64_t done, uint64_t total)
{
	char size[32], whole[32];

	pthread_mutex_lock(&bar_lock);
	if (total)
		progress_show(&bar, done, total, "%s: %s of %s", (char *)verb, format_size(done, size),
		              format_size(total, whole));
	else
		progress_show(&bar, 0, 0, "%s: %llu names", (char *)verb, (unsigned long long)done);
	pthread_mutex_unlock(&bar_lock);
	return 0;
}

struct packing packing_begin(const char *verb)
{
	return (struct packing){.root = -1,
	                        .threads = THREADS,
	                        .progress = progress_is_shown() ? on_progress : NULL,
	                        .context = (void *)verb};
}

static const char *cause_of(int error)
{
	switch (error) {
	case -EBADMSG:
		return "the pack is damaged, or is no pack; make it again with `soakfs pack`";
	case -EPROTONOSUPPORT:
		return "the pack is in a newer format; use a newer soakfs";
	case -EAGAIN:
		return "it changed while it was being read; try again when nothing writes to it";
	case -EFBIG:
		return "it is larger than share.pack_size or the filesystem allows";
	default:
		return strerror(-error);
	}
}

enum exit_code packing_end(struct packing *packing, const char *path, int result)
{
	auto_free char *culprit = packing->culprit;
	auto_free char *full = path_join(path, culprit ? culprit : "");

	progress_clear(&bar);
	if (result < 0)
		log_line("%s failed at %s: %s", (char *)packing->context, full, cause_of(result));
	return result < 0 ? EXIT_FAILED : EXIT_DONE;
}

static size_t top_of(const char *path, const char *state_dir)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, false);
	size_t lowest = mount && strcmp(mount->path, "/") != 0 ? strlen(mount->path) : 0;

	for (size_t length = strlen(path); length-- > lowest;) {
		auto_free char *state = path[length] == '/' ? xprintf("%.*s/%s", (int)length, path, state_dir) : NULL;

		if (state && access(state, F_OK) == 0)
			return length;
	}
	return lowest;
}

enum exit_code site_find(const struct arguments *arguments, const char *path, struct site *ret_site)
{
	auto_free char *message = NULL;
	struct stat status;

	*ret_site = (struct site){.pack_dir = {.root = -1}};
	if (config_load("/", arguments->config_file, arguments->options.items, &ret_site->config, &message) < 0) {
		log_line("%s", message);
		return EXIT_MISUSED;
	}
	size_t length = top_of(path, ret_site->config->state_dir);
	auto_free char *top = xprintf("%.*s/", (int)length, path);
	int root = stat(path, &status) < 0 ? -errno : checked(open(top, O_PATH | O_DIRECTORY | O_CLOEXEC));

	if (root < 0) {
		log_line("cannot use %s: %s", path, strerror(-root));
		return EXIT_FAILED;
	}
	ret_site->owner = cred_confirm(&(struct cred){.uid = status.st_uid, .gid = status.st_gid});
	ret_site->pack_dir =
	        (struct pack_dir){root, ret_site->config->state_dir, ret_site->owner, ret_site->config->pack_size};
	ret_site->tree = xstrdup(path + length + !!path[length]);
	ret_site->is_owner = ret_site->owner->uid == status.st_uid;
	return EXIT_DONE;
}

void site_clear(struct site *site)
{
	closep(&site->pack_dir.root);
	config_free(site->config);
	free(site->owner);
	free(site->tree);
}
