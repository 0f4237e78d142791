#include "cache/traits.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "cache/acl.h"
#include "cache/fetch/fetch.h"
#include "cache/mounts.h"

#define PROBE_MODE 0751
#define PROBE_OWNER 1
#define PROBE_TIME 1000000000

static bool is_among(const char *type, const char *const *types)
{
	while (*types && strcmp(*types, type) != 0)
		types++;
	return *types;
}

static bool has_option(const struct mount_entry *mount, const char *lead)
{
	const char *found = strstr(mount->options, lead);

	return found && (found == mount->options || found[-1] == ',');
}

static void read_mount(struct cache *cache, const struct mount_entry *mount)
{
	static const char *const tested[] = {"nfs", "nfs4", "ext4", "tmpfs", NULL};
	static const char *const striped[] = {"lustre", "gpfs", "ceph", "fuse.ceph", "beegfs", "wekafs", "panfs", NULL};
	struct traits *traits = &cache->traits;
	bool is_nfs = strncmp(mount->type, "nfs", strlen("nfs")) == 0;
	bool is_moosefs = strncmp(mount->source, "mfs#", strlen("mfs#")) == 0 || strcmp(mount->type, "fuse.mfs") == 0;

	traits->is_nfs4 = is_nfs && has_option(mount, "vers=4");
	traits->sends_umask = traits->is_nfs4 && has_option(mount, "vers=4.2");
	traits->keeps_attributes = is_moosefs;
	traits->places_by_folder = is_moosefs || is_among(mount->type, striped);
	if (mount_uses_kerberos(mount)) {
		say("%s needs each user's Kerberos ticket, which may be gone when a change is published. Changes go "
		    "through unless a path rule says otherwise",
		    cache->path);
		traits->trust = TRUST_REFUSED;
	} else if (is_moosefs || is_among(mount->type, tested)) {
		traits->trust = TRUST_GIVEN;
	}
}

static bool has_xattr_kind(const struct cache *cache, const char *name)
{
	return SHARE(GETXATTR, NULL, .fd = cache->share, .name = ".", .name2 = name) != -EOPNOTSUPP;
}

void traits_save(struct cache *cache)
{
	index_put(cache->index, KEY(META, .name = "traits"), &cache->traits, sizeof(cache->traits));
}

void traits_learn(struct cache *cache, bool asks)
{
	auto_mounts mount_list mounts = mounts_read();
	const struct mount_entry *mount = mount_of(&mounts, cache->path, true);
	struct traits *traits = &cache->traits;
	struct statx status;

	if (asks) {
		traits->user_xattrs = has_xattr_kind(cache, XATTR_USER_PREFIX "soakfs");
		traits->acls = has_xattr_kind(cache, ACCESS_ACL);
		traits->nfs4_acls = !traits->acls && has_xattr_kind(cache, NFS4_ACL);
		traits->xattrs = traits->user_xattrs || traits->acls || traits->nfs4_acls;
	} else {
		index_get(cache->index, KEY(META, .name = "traits"), traits, sizeof(*traits));
	}
	if (mount)
		read_mount(cache, mount);
	traits->nfs4_acls |= traits->is_nfs4 && traits->xattrs;
	if (statx(cache->share, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) >= 0)
		traits->device = makedev(status.stx_dev_major, status.stx_dev_minor);
	traits_save(cache);
}

/* Returns what the share lacks of all that publishing counts on, or NULL. */
static const char *try_folder(const struct cred *cred, int above, char name[static HIDDEN_NAME_SIZE], int *ret_error)
{
	struct timespec times[2] = {{PROBE_TIME, 0}, {PROBE_TIME, 0}};
	char moved[HIDDEN_NAME_SIZE];
	struct statx before, after;

	hidden_name(random_id(), 0, moved);
	if ((*ret_error = SHARE(CHMOD, cred, .fd = above, .name = name, .mode = PROBE_MODE)) < 0)
		return "set modes";
	if ((*ret_error = SHARE(UTIMES, cred, .fd = above, .name = name, .buffer = times)) < 0)
		return "set times";
	if ((*ret_error = SHARE(STAT, cred, .fd = above, .name = name, .buffer = &before)) < 0 ||
	    (*ret_error = SHARE(RENAME, cred, .fd = above, .name = name, .fd2 = above, .name2 = moved)) < 0)
		return "rename folders";
	memcpy(name, moved, sizeof(moved));
	*ret_error = SHARE(STAT, cred, .fd = above, .name = name, .flags = AT_STATX_FORCE_SYNC, .buffer = &after);
	if (*ret_error < 0 || !after.stx_ino || after.stx_ino != before.stx_ino)
		return "keep inode numbers";
	if ((after.stx_mode & 0777) != PROBE_MODE)
		return "keep modes";
	return before.stx_mtime.tv_sec == PROBE_TIME ? NULL : "keep times";
}

static int64_t probe_action(struct op *op, const struct inode *folder, struct place *place, void *ret_lack)
{
	const struct cred *cred = op->caller.cred;
	auto_close int fd = share_open_folder(place->fd, cred, place->name);
	char name[HIDDEN_NAME_SIZE];

	hidden_name(random_id(), 0, name);
	int r = fd < 0 ? fd : SHARE(MKDIR, cred, .fd = fd, .name = name, .mode = 0700);

	if (r < 0)
		return r;
	*(const char **)ret_lack = try_folder(cred, fd, name, &r);
	SHARE(UNLINK, cred, .fd = fd, .name = name, .flags = AT_REMOVEDIR);
	/* Any other failure is of the moment, and says nothing of the share. */
	return r == -EPERM || r == -EOPNOTSUPP || r == -ENOSYS || r == -EXDEV || r == -EINVAL ? 0 : r;
}

int traits_allow_absorbing(struct op *op, uint64_t folder)
{
	struct cache *cache = op->cache;
	const char *lack = NULL;

	if (cache->traits.trust != TRUST_UNKNOWN || op->has_probed)
		return cache->traits.trust == TRUST_GIVEN;
	int r = on_share(op, folder, op->caller.cred, probe_action, (void *)&lack);

	op->has_probed = r != -ERESTART;
	if (r < 0 || cache->traits.trust != TRUST_UNKNOWN)
		return r == -EINTR ? r : -ERESTART;
	if (lack)
		say("%s does not %s. Changes go through unless a path rule says otherwise", cache->path, lack);
	cache->traits.trust = lack ? TRUST_REFUSED : TRUST_GIVEN;
	traits_save(cache);
	return -ERESTART;
}

static int64_t chown_action(struct op *op, const struct inode *folder, struct place *place, void *unused)
{
	const struct cred *cred = op->caller.cred;
	auto_close int fd = share_open_folder(place->fd, cred, place->name);
	char name[HIDDEN_NAME_SIZE];

	hidden_name(random_id(), 0, name);
	int r = fd < 0 ? fd : SHARE(MKDIR, cred, .fd = fd, .name = name, .mode = 0700);

	if (r < 0)
		return r;
	r = SHARE(CHOWN, cred, .fd = fd, .name = name, .uid = PROBE_OWNER, .gid = PROBE_OWNER);
	SHARE(UNLINK, cred, .fd = fd, .name = name, .flags = AT_REMOVEDIR);
	return r;
}

int traits_allow_chown(struct op *op, uint64_t ino)
{
	struct cache *cache = op->cache;
	const struct inode *folder = inode_get(cache, ino);

	if (cache->chown_tried && op->start - cache->chown_tried <= MAX(cache->config->package_ttl, SECOND))
		return cache->may_chown;
	while (folder && folder->flags & INODE_NEW)
		folder = inode_get(cache, folder->parent);
	int r = folder ? on_share(op, folder->ino, op->caller.cred, chown_action, NULL) : -ESTALE;

	if (r == -ERESTART || r == -EINTR)
		return r;
	cache->may_chown = r >= 0;
	cache->chown_tried = cache_now(cache);
	return -ERESTART;
}
