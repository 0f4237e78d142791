#include "cache/util/mounts.h"

#include <string.h>
#include <sys/sysmacros.h>

static char *unescape(const char *field)
{
	char *text = xstrdup(field ? field : ""), *end = text;

	for (const char *at = text; *at; end++) {
		bool is_code = at[0] == '\\' && strspn(at + 1, "01234567") >= 3;

		*end = is_code ? (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0')) : *at;
		at += is_code ? 4 : 1;
	}
	*end = '\0';
	return text;
}

mount_list mounts_read(void)
{
	return mounts_read_of("self");
}

mount_list mounts_read_of(const char *process)
{
	auto_free char *path = xprintf("/proc/%s/mountinfo", process);
	FILE *table = fopen(path, "re");
	auto_free char *line = NULL;
	mount_list mounts = {0};

	for (size_t room = 0; table && getline(&line, &room, table) > 0;) {
		struct mount_entry mount = {0};
		char *at, *tail = strstr(line, " - ");

		mount.id = strtoul(line, &at, 10);
		mount.parent = strtoul(at, &at, 10);
		unsigned major = strtoul(at, &at, 10);

		mount.device = makedev(major, strtoul(at + 1, &at, 10));
		if (!tail)
			continue;
		tail += strlen(" - ");
		at++;
		mount.root = unescape(strsep(&at, " "));
		mount.path = unescape(strsep(&at, " "));
		mount.type = unescape(strsep(&tail, " "));
		mount.source = unescape(strsep(&tail, " "));
		mount.options = unescape(strsep(&tail, "\n"));
		VEC_PUSH(mounts, mount);
	}
	if (table)
		fclose(table);
	return mounts;
}

void mounts_clear(mount_list *mounts)
{
	VEC_FOREACH (mount, *mounts) {
		free(mount->path);
		free(mount->type);
		free(mount->source);
		free(mount->root);
		free(mount->options);
	}
	free(mounts->items);
}

static bool is_listed(const mount_list *mounts, unsigned id)
{
	VEC_FOREACH (mount, *mounts)
		if (mount->id == id)
			return true;
	return false;
}

const struct mount_entry *mount_of(const mount_list *mounts, const char *path, bool beneath)
{
	const struct mount_entry *found = NULL;

	/* Down from the root. Of a mount's children on the way, the one nearest to its top hides the others. */
	for (;;) {
		const struct mount_entry *next = NULL;

		VEC_FOREACH (mount, *mounts) {
			if (!path_is_under(path, strcmp(mount->path, "/") ? mount->path : "") || mount == found)
				continue;
			bool is_child = found ? mount->parent == found->id
			                      : mount->parent == mount->id || !is_listed(mounts, mount->parent);

			if (is_child && !(beneath && strcmp(mount->type, FS_TYPE) == 0) &&
			    (!next || strlen(mount->path) <= strlen(next->path)))
				next = mount;
		}
		if (!next)
			return found;
		found = next;
	}
}

char *mount_source(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, true);

	return mount ? xstrdup(mount->source) : NULL;
}

bool is_on_soakfs(const char *path)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, path, false);

	return mount && strcmp(mount->type, FS_TYPE) == 0;
}

bool mount_uses_kerberos(const struct mount_entry *mount)
{
	return strstr(mount->options, "sec=krb5") || strstr(mount->options, "flavor=krb5");
}
