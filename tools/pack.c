#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/pack/grow.h"
#include "cache/util/mounts.h"
#include "fs/cover.h"
#include "tools/client.h"
#include "tools/progress.h"
#include "tools/trees.h"

#define ONLY_OWNER "only its owner or root can pack %s, and not the top of a share; `--to FILE` takes any tree"

static int write_archive(struct packing *packing, struct pack *pack, const char *file)
{
	auto_free char *draft = xprintf("%s.%016llx.part", file, (unsigned long long)random_id());
	int fd = checked(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	int r = fd < 0 ? fd : pack_write(packing, pack, fd);

	if (fd >= 0 && close(fd) < 0 && r >= 0)
		r = -errno;
	if (r >= 0)
		r = checked(rename(draft, file));
	if (r < 0 && fd >= 0)
		unlink(draft);
	return r;
}

static enum exit_code pack_to_file(const char *path, const char *file)
{
	struct packing packing = packing_begin("packing");
	auto_close int root = packing.root = checked(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	auto_pack struct pack *pack = pack_new();

	packing.is_strict = pack->is_archive = true;
	int r = root < 0 ? root : pack_walk(&packing, NULL, pack);

	if (r < 0)
		return packing_end(&packing, path, r);
	pack_plan_files(pack, UINT64_MAX, -1);
	r = write_archive(&packing, pack, file);
	return packing_end(&packing, packing.culprit ? path : file, r);
}

/* A pack speaks of the share's own file ids, which only the daemon sees. */
static enum exit_code ask_daemon(const struct arguments *arguments)
{
	struct control control = {.command = CONTROL_PACK, .uid = ALL_USERS};
	struct packing packing = packing_begin("packing");
	auto_close int folder = client_open(arguments->path);
	auto_free char *text = NULL;
	struct progress_bar bar = {0};
	pid_t daemon;

	if (folder < 0 || client_flush(folder, arguments, &daemon) < 0)
		return EXIT_FAILED;
	progress_show(&bar, 0, 0, "The daemon is packing it");
	int r = client_ask(folder, arguments->path, &control, &text);

	progress_clear(&bar);
	if (r < 0)
		return EXIT_FAILED;
	if (control.result != -EACCES && control.result != -EINVAL)
		return packing_end(&packing, arguments->path, control.result);
	log_line(ONLY_OWNER, arguments->path);
	return EXIT_FAILED;
}

static enum exit_code pack_in_place(const struct arguments *arguments, const char *path)
{
	struct packing packing = packing_begin("packing");
	struct site site;
	enum exit_code code = site_find(arguments, path, &site);

	if (code == EXIT_DONE && (!site.is_owner || !*site.tree)) {
		log_line(ONLY_OWNER, path);
		code = EXIT_FAILED;
	}
	if (code == EXIT_DONE) {
		int r = pack_all(&site.pack_dir, site.tree, &packing);

		code = packing_end(&packing, path, r);
		if ((r == -EACCES || r == -EPERM) && !packing.culprit)
			log_line("packs go in the state folder. As a user who may, run: mkdir -m 1777 %.*s%s",
			         (int)(strlen(path) - strlen(site.tree)), path, site.config->state_dir);
	}
	site_clear(&site);
	return code;
}

enum exit_code run_pack(const struct arguments *arguments)
{
	umask(0);
	auto_free char *path = NULL;
	int r = cover_resolve(arguments->path, &path);

	if (r < 0) {
		log_line("cannot pack %s: %s; give a folder", arguments->path, strerror(-r));
		return EXIT_FAILED;
	}
	if (arguments->to)
		return pack_to_file(path, arguments->to);
	return is_on_soakfs(path) ? ask_daemon(arguments) : pack_in_place(arguments, path);
}
