/* The config that suits a share. Its rules are guesses from names near the top, since a walk could take hours. */
#include <dirent.h>
#include <fnmatch.h>
#include <string.h>

#include "cache/config/ini.h"
#include "tools/doctor/doctor.h"

#define DEEPEST 3
#define MOST_ENTRIES 500
#define FEWEST_SHARDS 4
#define SEARCH_TIME (3 * SECOND)

static const char *const dataset_names[] = {"dataset", "datasets", "*[-_]datasets", "corpora", NULL};
static const char *const shard_names[] = {"*.parquet", "*.arrow", "*.tfrecord*", "*.tar", "*.mds", "*.h5",
                                          "*.hdf5",    "*.rec",   "*.jsonl.*",   "*.npy", NULL};
static const char *const model_names[] = {"models", "weights", "pretrained", NULL};
/* A bypass would slow or break the tools that work in such a folder, or below it. */
static const char *const project_names[] = {".git",         ".venv",      "pyproject.toml", "setup.py",
                                            "package.json", "pyvenv.cfg", "conda-meta",     NULL};

struct folder {
	char *path; /* from the top, with a slash in front */
	unsigned depth;
};

typedef VEC(struct folder) folder_list;

static bool is_one_of(const char *name, const char *const *patterns)
{
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, name, FNM_CASEFOLD) == 0)
			return true;
	return false;
}

static void print_rule(const char *pattern, const char *setting)
{
	putchar('\n');
	config_write_header(pattern, stdout);
	printf("\n%s\n", setting);
}

static bool can_be_rule(const char *name)
{
	return *name != '.' && !strpbrk(name, "*?[]\\\"") && ini_can_hold(name);
}

/* Gives the folder a rule, or else adds its subfolders to the list. */
static void look_into(const char *top, struct folder folder, folder_list *folders)
{
	auto_free char *full = xprintf("%s%s", top, folder.path);
	size_t before = folders->count;
	unsigned entries = 0, shards = 0;
	bool is_project = false;
	DIR *listing = opendir(full);

	for (struct dirent *entry; listing && entries < MOST_ENTRIES && (entry = readdir(listing));) {
		bool may_be_folder = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;

		entries += *entry->d_name != '.';
		shards += is_one_of(entry->d_name, shard_names);
		is_project |= folder.depth && is_one_of(entry->d_name, project_names);
		if (may_be_folder && folder.depth < DEEPEST && can_be_rule(entry->d_name))
			VEC_PUSH(*folders,
			         (struct folder){xprintf("%s/%s", folder.path, entry->d_name), folder.depth + 1});
	}
	if (!listing)
		return;
	closedir(listing);
	if (!folder.depth)
		return;
	if (!is_project && is_one_of(basename(folder.path), dataset_names))
		print_rule(folder.path, "mode = bypass    # named like datasets");
	else if (!is_project && shards >= FEWEST_SHARDS && shards * 2 > entries)
		print_rule(folder.path, "mode = bypass    # holds the shards of a dataset");
	else if (!is_project && is_one_of(basename(folder.path), model_names))
		print_rule(folder.path, "cache_data = yes    # named like models, which are read again and again");
	else if (!is_project)
		return;
	while (folders->count > before)
		free(folders->items[--folders->count].path);
}

/* Breadth first, so that what time cuts off matters least. */
static void advise_rules(const char *path)
{
	int64_t end = monotonic_now() + SEARCH_TIME;
	folder_list folders = {0};
	size_t next = 0;

	VEC_PUSH(folders, (struct folder){xstrdup(""), 0});
	for (; next < folders.count && monotonic_now() < end; next++)
		look_into(path, folders.items[next], &folders);
	if (next < folders.count)
		printf("\n# There was no time to look for datasets in %zu more folders.\n", folders.count - next);
	VEC_FOREACH (folder, folders)
		free(folder->path);
	free(folders.items);
}

void advise(const char *path, const struct cache_disk *disk, const struct costs *costs)
{
	puts("\n# Advised for " CONFIG_DEFAULT_FILE ". For what is not here, the default suits.");
	if (disk->advised && ini_can_hold(disk->advised)) {
		fputs("\n[cache]\ndir = ", stdout);
		ini_write(stdout, disk->advised);
		puts("    # the local disk with the most room");
	}
	if (costs && costs->is_capped)
		printf("\n[flush]\niops = %.0f    # leaves a quarter of the cap to other work\n",
		       MAX(costs->call_rate * 3 / 4, 1));
	advise_rules(path);
}
