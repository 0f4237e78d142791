#include "tests/simshare/node.h"

#include <search.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/simshare/identity.h"
#include "tests/simshare/loop.h"

#define BUCKETS (1 << 18)

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct node *table[BUCKETS]; /* guarded by table_lock */
static struct node *root;
static int backing_fd = -1;
static dev_t backing_device;

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

int node_init_root(const char *backing)
{
	auto_close int probe = -1;
	struct stat st;
	int error;

	backing_fd = open(backing, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (backing_fd < 0 || fstat(backing_fd, &st) < 0)
		return -errno;
	backing_device = st.st_dev;
	error = node_get(backing_fd, &root, &st);
	if (error < 0)
		return error;
	probe = node_open(root, O_PATH, NULL);
	return MIN(probe, 0);
}

struct node *node_of(fuse_ino_t id)
{
	return id == FUSE_ROOT_ID ? root : (struct node *)(uintptr_t)id;
}

fuse_ino_t node_id(const struct node *node)
{
	return node == root ? FUSE_ROOT_ID : (uintptr_t)node;
}

int64_t node_timeout(const struct node *node)
{
	return node->is_folder ? FOLDER_TIMEOUT : FILE_TIMEOUT;
}

static size_t handle_size(const struct file_handle *handle)
{
	return sizeof(*handle) + handle->handle_bytes;
}

static struct node *find_or_add(const struct file_handle *handle, const struct stat *st)
{
	struct node **bucket = &table[st->st_ino % BUCKETS];
	struct node *node;

	for (node = *bucket; node; node = node->next)
		if (node->handle->handle_bytes == handle->handle_bytes &&
		    !memcmp(node->handle, handle, handle_size(handle)))
			return node;

	node = xcalloc(1, sizeof(*node));
	node->handle = memcpy(xcalloc(1, handle_size(handle)), handle, handle_size(handle));
	node->ino = st->st_ino;
	node->is_folder = S_ISDIR(st->st_mode);
	node->ctime = st->st_ctim;
	pthread_mutex_init(&node->lock, NULL);
	node->next = *bucket;
	*bucket = node;
	return node;
}

static void observe(struct node *node, const struct stat *st)
{
	pthread_mutex_lock(&node->lock);
	if (!node->dirty && (node->ctime.tv_sec != st->st_ctim.tv_sec || node->ctime.tv_nsec != st->st_ctim.tv_nsec)) {
		node->changed_elsewhere = true;
		node->written_here = false;
	}
	node->ctime = st->st_ctim;
	pthread_mutex_unlock(&node->lock);
}

int node_get(int fd, struct node **ret_node, struct stat *ret_stat)
{
	union {
		struct file_handle handle;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} buffer = {.handle.handle_bytes = MAX_HANDLE_SZ};
	struct node *node;
	int mount_id;

	if (fstat(fd, ret_stat) < 0 || name_to_handle_at(fd, "", &buffer.handle, &mount_id, AT_EMPTY_PATH) < 0)
		return -errno;
	/* A handle means nothing outside its own filesystem. */
	if (ret_stat->st_dev != backing_device)
		return -EXDEV;

	pthread_mutex_lock(&table_lock);
	node = find_or_add(&buffer.handle, ret_stat);
	node->references++;
	pthread_mutex_unlock(&table_lock);
	observe(node, ret_stat);
	*ret_node = node;
	return 0;
}

int node_get_at(int folder_fd, const char *name, struct node **ret_node, struct stat *ret_stat)
{
	auto_close int fd = checked(openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));

	return fd < 0 ? fd : node_get(fd, ret_node, ret_stat);
}

void node_hold(struct node *node)
{
	pthread_mutex_lock(&table_lock);
	node->references++;
	pthread_mutex_unlock(&table_lock);
}

void node_put(struct node *node, uint64_t references)
{
	bool unused;

	if (!node || node == root)
		return;
	pthread_mutex_lock(&table_lock);
	node->references -= references;
	unused = node->references == 0;
	if (unused) {
		struct node **link = &table[node->ino % BUCKETS];

		while (*link != node)
			link = &(*link)->next;
		*link = node->next;
	}
	pthread_mutex_unlock(&table_lock);
	if (!unused)
		return;

	tdestroy(node->cached_names, free);
	pthread_mutex_destroy(&node->lock);
	free(node->silly_names.items);
	free(node->handle);
	free(node);
}

int node_stat(struct node *node, int fd, struct stat *ret_stat)
{
	if (fstat(fd, ret_stat) < 0)
		return -errno;
	if (ret_stat->st_nlink == 0)
		return -ESTALE;
	observe(node, ret_stat);
	return 0;
}

/* Opening by handle takes a capability that also skips permission checks, so a squashed root opens twice. */
static int open_handle(struct node *node, int flags)
{
	bool capable = identity_set_capable(true);
	auto_close int fd = checked(open_by_handle_at(backing_fd, node->handle, capable ? flags : O_PATH | O_CLOEXEC));

	identity_set_capable(capable);
	/* ext4 says this of an inode number that is being used again at that moment. */
	if (fd == -ENOMEM)
		return -ESTALE;
	if (fd < 0 || capable || (flags & O_PATH))
		return take_fd(&fd);
	return checked(open(fd_path(fd).text, flags));
}

int node_open(struct node *node, int flags, struct stat *ret_stat)
{
	auto_close int fd = open_handle(node, flags | O_CLOEXEC);
	struct stat unwanted;
	int error;

	if (fd < 0)
		return fd;
	error = node_stat(node, fd, ret_stat ? ret_stat : &unwanted);
	return error < 0 ? error : take_fd(&fd);
}

void node_imply_attributes(struct node *node)
{
	pthread_mutex_lock(&node->lock);
	node->implied_until = monotonic_now() + node_timeout(node);
	pthread_mutex_unlock(&node->lock);
}

void node_changed_here(struct node *node, int fd)
{
	struct stat st;

	pthread_mutex_lock(&node->lock);
	if (fstat(fd, &st) == 0)
		node->ctime = st.st_ctim;
	pthread_mutex_unlock(&node->lock);
	node_imply_attributes(node);
}

static void expire_name(const void *item, VISIT visit, void *folder)
{
	const char *name = *(const char *const *)item;

	if (visit != postorder && visit != leaf)
		return;
/* Kernels before 6.2 refuse this, and there the names last until their timeout. */
#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 15)
	fuse_lowlevel_notify_expire_entry(loop_session(), node_id(folder), name, strlen(name), FUSE_LL_EXPIRE_ONLY);
#else
	fuse_lowlevel_notify_expire_entry(loop_session(), node_id(folder), name, strlen(name));
#endif
}

bool node_revalidate(struct node *node)
{
	void *names = NULL;
	bool changed;

	node_imply_attributes(node);
	pthread_mutex_lock(&node->lock);
	changed = node->changed_elsewhere;
	node->changed_elsewhere = false;
	if (changed) {
		names = node->cached_names;
		node->cached_names = NULL;
	}
	pthread_mutex_unlock(&node->lock);

	if (changed)
		fuse_lowlevel_notify_inval_inode(loop_session(), node_id(node), -1, 0);
	if (names) {
		/* Expiring takes the folder's lock in the kernel, whose holder may be waiting for a reply. */
		loop_step_aside();
		twalk_r(names, expire_name, node);
		tdestroy(names, free);
	}
	return !changed;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(left, right);
}

struct fuse_entry_param node_entry(struct node *folder, const char *name, struct node *node, const struct stat *st)
{
	struct fuse_entry_param entry = {.entry_timeout = (double)(node ? node_timeout(node) : FILE_TIMEOUT) / SECOND};

	pthread_mutex_lock(&folder->lock);
	if (!tfind(name, &folder->cached_names, compare_names))
		tsearch(xstrdup(name), &folder->cached_names, compare_names);
	pthread_mutex_unlock(&folder->lock);

	if (node) {
		entry.ino = node_id(node);
		entry.attr = *st;
		entry.attr_timeout = entry.entry_timeout;
	}
	return entry;
}
