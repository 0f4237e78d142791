#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "tests/simshare/ops.h"
#include "tests/simshare/wire.h"

/* About what a 32 KiB READDIRPLUS reply holds. The size of FUSE's own pages depends on the kernel. */
#define ENTRIES_PER_PAGE 160

/* The kernel sends one request at a time for each of these. */
struct listing {
	DIR *stream;
	off_t position;
	struct dirent *held; /* read, but not yet sent */
	unsigned paid_for;   /* entries left in the last page charged */
};

static struct listing *listing_of(const struct fuse_file_info *info)
{
	return (struct listing *)(uintptr_t)info->fh;
}

static void close_listing(struct listing *listing)
{
	closedir(listing->stream);
	free(listing);
}

static void on_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	int error = wire_call(req, RPC_OPEN);
	auto_close int fd = error < 0 ? error : node_open(node_of(id), O_RDONLY | O_DIRECTORY, NULL);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	struct listing *listing;

	if (!stream) {
		fuse_reply_err(req, fd < 0 ? -fd : errno);
		return;
	}
	take_fd(&fd);
	listing = xcalloc(1, sizeof(*listing));
	listing->stream = stream;
	info->fh = (uintptr_t)listing;
	info->cache_readdir = true;
	info->keep_cache = node_revalidate(node_of(id));
	if (fuse_reply_open(req, info) < 0)
		close_listing(listing);
}

/* Returns the bytes used, or 0 if the held entry does not fit. */
static size_t add_held(fuse_req_t req, struct node *folder, struct listing *listing, char *buffer, size_t room)
{
	const struct dirent *held = listing->held;
	struct fuse_entry_param entry = {.attr = {.st_ino = held->d_ino, .st_mode = DTTOIF(held->d_type)}};
	bool is_dot = !strcmp(held->d_name, ".") || !strcmp(held->d_name, "..");
	struct node *node;
	struct stat st;

	if (fuse_add_direntry_plus(req, NULL, 0, held->d_name, NULL, 0) > room)
		return 0;
	if (!is_dot && node_get_at(dirfd(listing->stream), held->d_name, &node, &st) == 0)
		entry = node_entry(folder, held->d_name, node, &st);
	return fuse_add_direntry_plus(req, buffer, room, held->d_name, &entry, held->d_off);
}

static int pay_for_page(fuse_req_t req, struct listing *listing)
{
	int error = wire_call(req, RPC_READDIR);

	listing->paid_for = error < 0 ? 0 : ENTRIES_PER_PAGE;
	return error;
}

/* Returns the bytes used. An error is reported only by a call that has no entries to give. */
static int fill(fuse_req_t req, struct node *folder, struct listing *listing, char *buffer, size_t room)
{
	size_t used = 0;

	for (;;) {
		size_t added;
		int error;

		if (!listing->held) {
			errno = 0;
			listing->held = readdir(listing->stream);
		}
		if (!listing->held)
			return used ? (int)used : -errno;
		if (!listing->paid_for && used)
			return used;
		error = listing->paid_for ? 0 : pay_for_page(req, listing);
		if (error < 0)
			return error;

		added = add_held(req, folder, listing, buffer + used, room - used);
		if (!added)
			return used;
		used += added;
		listing->position = listing->held->d_off;
		listing->held = NULL;
		listing->paid_for--;
	}
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t id, size_t room, off_t offset, struct fuse_file_info *info)
{
	struct listing *listing = listing_of(info);
	auto_free char *buffer = xrealloc(NULL, room);
	int used = 0;

	if (offset != listing->position) {
		seekdir(listing->stream, offset);
		*listing = (struct listing){.stream = listing->stream, .position = offset};
	}
	/* A listing must not be older than the round trip that starts it. */
	if (offset == 0 && !listing->paid_for)
		used = pay_for_page(req, listing);
	if (used == 0)
		used = fill(req, node_of(id), listing, buffer, room);
	node_imply_attributes(node_of(id));
	if (used < 0)
		fuse_reply_err(req, -used);
	else
		fuse_reply_buf(req, buffer, used);
}

static void on_releasedir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	close_listing(listing_of(info));
	fuse_reply_err(req, 0);
}

void folders_add_handlers(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = on_opendir;
	ops->readdirplus = on_readdirplus;
	ops->releasedir = on_releasedir;
}
