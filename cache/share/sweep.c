#include "cache/share/sweep.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "cache/config/builtin.h"

/* Any user can make a name of the reserved form, so what is beneath one is not followed without end. */
#define DEEPEST 64

struct sweep {
	const struct cred *cred;
	const char *folder; /* NULL within a reserved name, where all goes */
	bool bytecode;
	VEC(char *) names;
};

static int collect(void *context, const struct dirent64 *entry)
{
	struct sweep *sweep = context;
	const char *name = entry->d_name;

	if (sweep->folder && !is_reserved_name(name) &&
	    !(sweep->bytecode && builtin_is_bytecode(sweep->folder, name, entry->d_type == DT_DIR)))
		return -ENOTEMPTY;
	VEC_PUSH(sweep->names, xstrdup(name));
	return 0;
}

static int empty(int above, const char *name, struct sweep sweep, unsigned depth)
{
	auto_close int fd =
	        depth > DEEPEST ? -ELOOP
	                        : SHARE(OPEN, sweep.cred, .fd = above, .name = name, .flags = O_RDONLY | O_DIRECTORY);
	struct sweep inner = {.cred = sweep.cred, .bytecode = sweep.bytecode};

	if (fd < 0)
		return fd;
	share_forget_listing(fd, sweep.cred);
	int r = share_list(fd, sweep.cred, collect, &sweep);

	VEC_FOREACH (entry, sweep.names) {
		inner.folder = sweep.folder && !is_reserved_name(*entry) ? *entry : NULL;
		if (r >= 0 && SHARE(UNLINK, sweep.cred, .fd = fd, .name = *entry) < 0) {
			r = empty(fd, *entry, inner, depth + 1);
			r = r < 0 ? r : SHARE(UNLINK, sweep.cred, .fd = fd, .name = *entry, .flags = AT_REMOVEDIR);
			r = r == -ENOENT ? 0 : r;
		}
		free(*entry);
	}
	free(sweep.names.items);
	return r;
}

bool sweep_folder(int above, const struct cred *cred, const char *name, bool bytecode)
{
	return empty(above, name, (struct sweep){.cred = cred, .folder = name, .bytecode = bytecode}, 0) >= 0;
}

int sweep_away(int above, const struct cred *cred, const char *name)
{
	int r = empty(above, name, (struct sweep){.cred = cred}, 0);

	return r < 0 ? r : SHARE(UNLINK, cred, .fd = above, .name = name, .flags = AT_REMOVEDIR);
}
