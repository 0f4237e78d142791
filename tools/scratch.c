#include "tools/scratch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "cache/db/folder.h"

/* Neither $HOME, which is on the share, nor $TMPDIR, which a scheduler empties: a queue may be left here. */
static const char *const parents[] = {"/var/tmp", "/tmp"};

static bool make_private(const char *folder, const char *path)
{
	auto_free char *message = NULL;
	struct stat status;

	/* Anyone could have put a symlink there. */
	if (lstat(folder, &status) >= 0 && !S_ISDIR(status.st_mode))
		return false;
	if (mkdir(folder, 0700) < 0 && (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode)))
		return false;
	auto_close int fd = cache_folder_make(folder, path, &message);

	return fd >= 0;
}

static char *own_folder(const char *path)
{
	for (size_t i = 0; i < ARRAY_SIZE(parents); i++) {
		char *folder = xprintf("%s/soakfs-%u", parents[i], geteuid());

		if (make_private(folder, path))
			return folder;
		free(folder);
	}
	log_line("neither /var/tmp nor /tmp has room for a private soakfs-%u on local disk; give a folder with -o "
	         "dir=FOLDER",
	         geteuid());
	return NULL;
}

/* Tells paths apart, and shows which one is meant. */
static char *name_for(const char *path)
{
	return xprintf("%.64s-%016" PRIx64, strrchr(path, '/') + 1, (uint64_t)XXH3_64bits(path, strlen(path)));
}

char *scratch_claim_cache(const char *path, int *ret_lock)
{
	auto_free char *folder = own_folder(path);
	auto_free char *name = name_for(path);

	for (unsigned number = 1; folder; number++) {
		auto_free char *lock_file = xprintf("%s/%s.%u.lock", folder, name, number);
		auto_close int lock = checked(open(lock_file, O_RDWR | O_CREAT | O_CLOEXEC, 0600));
		int r = lock < 0 ? lock : checked(flock(lock, LOCK_EX | LOCK_NB));

		if (r >= 0) {
			*ret_lock = take_fd(&lock);
			return xprintf("%s/%s.%u", folder, name, number);
		}
		if (r != -EWOULDBLOCK) {
			log_line("cannot lock %s: %s; give a cache with -o dir=FOLDER", lock_file, strerror(-r));
			break;
		}
	}
	return NULL;
}

/* As uv finds it, so that every folder of a project gets the same environment, and no two projects do. */
static char *project_folder(void)
{
	char *here = getcwd(NULL, 0);
	auto_free char *folder = xstrdup(here ? here : "");

	for (; *folder == '/'; *strrchr(folder, '/') = '\0') {
		auto_free char *file = path_join(folder, "pyproject.toml");

		if (access(file, F_OK) == 0) {
			free(here);
			return xstrdup(folder);
		}
	}
	return here ? here : xstrdup("/");
}

static void redirect(const char *variable, const char *folder, const char *name)
{
	auto_free char *place = path_join(folder, name);

	setenv(variable, place, true);
	log_line("  %s=%s", variable, place);
}

int scratch_redirect_tools(const char *path, const char *named)
{
	auto_free char *message = NULL;
	auto_free char *folder = named ? xstrdup(named) : own_folder(path);
	auto_close int fd = named ? cache_folder_make(named, path, &message) : -1;

	if (message) {
		log_line("%s", message);
		return fd;
	}

	if (!folder)
		return -ENOENT;
	auto_free char *project = project_folder();
	auto_free char *project_name = name_for(project);
	auto_free char *venv = path_join("venvs", project_name);
	auto_free char *temporary = path_join(folder, "tmp");

	mkdir(temporary, 0700);
	log_line("running without soakfs. These are on local disk, so other nodes will not see them:");
	redirect("TMPDIR", folder, "tmp");
	redirect("PIP_CACHE_DIR", folder, "pip");
	redirect("UV_CACHE_DIR", folder, "uv");
	redirect("UV_PROJECT_ENVIRONMENT", folder, venv);
	return 0;
}
