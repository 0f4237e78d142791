#include "cache/remote/traits.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "cache/remote/fetch.h"
#include "cache/remote/internal.h"
#include "cache/share/acl.h"
#include "cache/util/mounts.h"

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
	struct traits_row *traits = &cache->traits;
	bool is_nfs = strncmp(mount->type, "nfs", strlen("nfs")) == 0;
	bool is_moosefs = strncmp(mount->source, "mfs#", strlen("mfs#")) == 0 || strcmp(mount->type, "fuse.mfs") == 0;

	traits->is_nfs4 = is_nfs && has_option(mount, "vers=4");
	traits->is_fuse = mount_is_fuse(mount);
	traits->sends_umask = traits->is_nfs4 && has_option(mount, "vers=4.2");
	traits->keeps_attributes = is_moosefs;
	traits->places_by_folder = is_moosefs || is_among(mount->type, striped);
	if (mount_uses_kerberos(mount)) {
		log_line("%s needs each user's Kerberos ticket, which may be gone when a change is published. Changes "
		         "go "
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
	struct traits_row *traits = &cache->traits;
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

/* A trial on a hidden folder of the caller's own. */
struct probe {
	int (*run)(struct probe *probe);
	const struct cred *cred;
	int above;
	char name[HIDDEN_NAME_SIZE];
	const char *lack; /* what the share does not do, or NULL */
};

static int64_t probe_action(struct op *op, const struct inode *folder, struct share_path *where, void *context)
{
	auto_close int fd = share_open_folder(where->fd, op->caller.cred, where->name);
	struct probe *probe = context;

	probe->cred = op->caller.cred;
	probe->above = fd;
	hidden_name(random_id(), 0, probe->name);
	int r = fd < 0 ? fd : SHARE(MKDIR, probe->cred, .fd = fd, .name = probe->name, .mode = 0700);

	if (r < 0)
		return r;
	r = probe->run(probe);
	SHARE(UNLINK, probe->cred, .fd = fd, .name = probe->name, .flags = AT_REMOVEDIR);
	return r;
}

/* Any other failure is of the moment, and says nothing of the share. */
static int lacks(struct probe *probe, const char *what, int r)
{
	probe->lack = what;
	return r == -EPERM || r == -EOPNOTSUPP || r == -ENOSYS || r == -EXDEV || r == -EINVAL ? 0 : r;
}

/* Tries all that publishing counts on. */
static int try_publishing(struct probe *p)
{
	struct timespec times[2] = {{PROBE_TIME, 0}, {PROBE_TIME, 0}};
	char moved[HIDDEN_NAME_SIZE];
	struct statx before, after;
	int r;

	hidden_name(random_id(), 0, moved);
	if ((r = SHARE(CHMOD, p->cred, .fd = p->above, .name = p->name, .mode = PROBE_MODE)) < 0)
		return lacks(p, "set modes", r);
	if ((r = SHARE(UTIMES, p->cred, .fd = p->above, .name = p->name, .buffer = times)) < 0)
		return lacks(p, "set times", r);
	if ((r = SHARE(STAT, p->cred, .fd = p->above, .name = p->name, .buffer = &before)) < 0 ||
	    (r = SHARE(RENAME, p->cred, .fd = p->above, .name = p->name, .fd2 = p->above, .name2 = moved)) < 0)
		return lacks(p, "rename folders", r);
	memcpy(p->name, moved, sizeof(moved));
	r = SHARE(STAT, p->cred, .fd = p->above, .name = p->name, .flags = AT_STATX_FORCE_SYNC, .buffer = &after);
	if (r < 0 || !after.stx_ino || after.stx_ino != before.stx_ino)
		return lacks(p, "keep inode numbers", r);
	if ((after.stx_mode & 0777) != PROBE_MODE)
		return lacks(p, "keep modes", 0);
	return before.stx_mtime.tv_sec == PROBE_TIME ? 0 : lacks(p, "keep times", 0);
}

static int try_chown(struct probe *p)
{
	return SHARE(CHOWN, p->cred, .fd = p->above, .name = p->name, .uid = PROBE_OWNER, .gid = PROBE_OWNER);
}

int traits_allow_absorbing(struct op *op, uint64_t folder)
{
	struct cache *cache = op->cache;
	struct probe probe = {.run = try_publishing};

	if (cache->traits.trust != TRUST_UNKNOWN || op->has_probed)
		return cache->traits.trust == TRUST_GIVEN;
	int r = on_share(op, folder, op->caller.cred, probe_action, &probe);

	op->has_probed = r != -ERESTART;
	if (r < 0 || cache->traits.trust != TRUST_UNKNOWN)
		return r == -EINTR ? r : -ERESTART;
	if (probe.lack)
		log_line("%s does not %s. Changes go through unless a path rule says otherwise", cache->path,
		         probe.lack);
	cache->traits.trust = probe.lack ? TRUST_REFUSED : TRUST_GIVEN;
	traits_save(cache);
	return -ERESTART;
}

int traits_allow_chown(struct op *op, uint64_t ino)
{
	struct cache *cache = op->cache;
	const struct inode *folder = inode_get(cache, ino);

	if (cache->remote->chown_tried &&
	    op->start - cache->remote->chown_tried <= MAX(cache->config->package_ttl, SECOND))
		return cache->remote->may_chown;
	while (folder && folder->flags & INODE_UNPUBLISHED)
		folder = inode_get(cache, folder->parent);
	int r = folder ? on_share(op, folder->ino, op->caller.cred, probe_action, &(struct probe){.run = try_chown})
	               : -ESTALE;

	if (r == -ERESTART || r == -EINTR)
		return r;
	cache->remote->may_chown = r >= 0;
	cache->remote->chown_tried = cache_now(cache);
	return -ERESTART;
}
