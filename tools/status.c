#include "fs/cover.h"
#include "tools/automount.h"
#include "tools/client.h"
#include "tools/watch.h"

#include <stdio.h>

static enum exit_code show_one(const struct arguments *arguments, const char *path, const char *lead)
{
	struct control control = {.command = arguments->json ? CONTROL_STATUS_JSON : CONTROL_STATUS,
	                          .uid = arguments->uid};
	auto_free char *text = NULL;

	if (client_run(path, &control, &text) < 0)
		return EXIT_FAILED;
	printf("%s%s", lead, text);
	return EXIT_DONE;
}

/* In JSON, as a list. */
static enum exit_code show_all(const struct arguments *arguments, const char *folder)
{
	auto_mounts mount_list covers = covers_list(folder);
	size_t shown = 0;

	fputs(arguments->json ? "[\n" : covers.count ? "" : "soakfs covers nothing here.\n", stdout);
	VEC_FOREACH (cover, covers) {
		if (!arguments->json) {
			fputs(cover == covers.items ? "" : "\n", stdout);
			write_printable(stdout, cover->path);
			putchar('\n');
		}
		shown += show_one(arguments, cover->path, arguments->json && shown ? ",\n" : "") == EXIT_DONE;
	}
	fputs(arguments->json ? "]\n" : "", stdout);
	return shown == covers.count ? EXIT_DONE : EXIT_FAILED;
}

enum exit_code run_status(const struct arguments *arguments)
{
	auto_free char *root = arguments->path ? automount_root(arguments->path) : xstrdup("");

	if (arguments->watch && root) {
		log_line("--watch needs the PATH of one mount");
		return EXIT_MISUSED;
	}
	return root               ? show_all(arguments, root)
	       : arguments->watch ? watch_status(arguments)
	                          : show_one(arguments, arguments->path, "");
}
