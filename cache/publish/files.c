/* The jobs that make one inode on the share: its name, content, xattrs and attributes. */
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "cache/publish/internal.h"
#include "cache/share/acl.h"

#define WRITE_SIZE MIB

/* A file needs no name once it is open. */
#define SUBJECT .fd = job->fd >= 0 ? job->fd : job->folder_fd, .name = job->fd >= 0 ? NULL : job->name

static void warn_once(struct publisher *p, const struct job *job, const char *what)
{
	if (!p->warned)
		log_line("the share does not accept the %s of %s, and perhaps of others; publishing without", what,
		         job->name);
	p->warned = true;
}

static bool wants_chown(const struct job *job)
{
	if (job->node->flags & NODE_CHOWN)
		return job->status.stx_uid != job->node->uid || job->status.stx_gid != job->node->gid;
	/* Where the share has mapped the user to another, its choice of group stands too. */
	return job->status.stx_uid == job->node->uid && job->status.stx_gid != job->node->gid;
}

/* A chmod would overrule an ACL that the share has handed on. It is needed only for bits that creating cannot set. */
bool wants_chmod(const struct node *node, const struct statx *status)
{
	mode_t ours = node->flags & NODE_INHERITS ? 07000 | (node->xattr_count ? S_IWUSR : 0) : 07777;

	return (status->stx_mode ^ node->mode) & ours;
}

static int note_made(struct publisher *p, const struct node *node)
{
	struct node_state *state = &p->states[node - p->batch->nodes.items];

	state->exists = true;
	jobs_release(p, &state->waiters);
	return 0;
}

int set_attributes(struct publisher *p, struct job *job)
{
	const struct node *node = job->node;

	JOB_BEGIN
	CALL(UTIMES, SUBJECT, .buffer = (void *)node->times);
	if (RESULT < 0 && RESULT != -EOPNOTSUPP)
		return RESULT;
	CALL(STAT, SUBJECT, .buffer = &job->status);
	if (RESULT < 0)
		return RESULT;
	*job->version = version_of(&job->status);
	job->version->ctime = (struct timespec){0};
	if (job->fd >= 0 && job->version == &p->states[node - p->batch->nodes.items].version)
		p->states[node - p->batch->nodes.items].fingerprint = share_fingerprint(job->fd, NULL);
	if (wants_chown(job)) {
		CALL(CHOWN, SUBJECT, .uid = node->flags & NODE_CHOWN ? node->uid : (uid_t)-1, .gid = node->gid);
		if (RESULT == -EPERM || RESULT == -EINVAL)
			warn_once(p, job, "owner");
		else if (RESULT < 0)
			return RESULT;
		job->status.stx_mode &= S_ISDIR(node->mode) ? ~0 : ~(S_ISUID | S_ISGID);
	}
	if (!S_ISLNK(node->mode) && wants_chmod(node, &job->status)) {
		CALL(CHMOD, SUBJECT, .mode = node->mode);
		if (RESULT < 0)
			return RESULT;
	}
	if (job->fd >= 0) {
		CALL(CLOSE, .fd = take_fd(&job->fd));
		if (RESULT < 0)
			return RESULT;
	}
	JOB_END
	return note_made(p, node);
}

/* Before Linux 6.2, an ACL with no entries still needs its header. */
static struct bytes value_of(const struct batch *batch, const struct xattr *xattr)
{
	static const char no_entries[] = {POSIX_ACL_XATTR_VERSION, 0, 0, 0};
	const char *name = batch_text(batch, xattr->name);

	if (!xattr->size && (strcmp(name, ACCESS_ACL) == 0 || strcmp(name, DEFAULT_ACL) == 0))
		return (struct bytes){no_entries, sizeof(no_entries)};
	return (struct bytes){batch_text(batch, xattr->value), xattr->size};
}

int write_xattrs(struct publisher *p, struct job *job)
{
	const struct node *node = job->node;
	const struct xattr *xattr;

	JOB_BEGIN
	for (job->index = 0; job->index < node->xattr_count; job->index++) {
		xattr = &p->batch->xattrs.items[node->first_xattr + job->index];
		CALL(SETXATTR, SUBJECT, .name2 = batch_text(p->batch, xattr->name),
		     .buffer = (void *)value_of(p->batch, xattr).data, .size = value_of(p->batch, xattr).size);
		if (RESULT == -EOPNOTSUPP || RESULT == -EPERM)
			warn_once(p, job, "extended attributes");
		else if (RESULT < 0)
			return RESULT;
	}
	JOB_END
	/* A folder's attributes wait until its entries are made. */
	return S_ISDIR(node->mode) ? note_made(p, node) : THEN(set_attributes);
}

/* Gathers the next run of adjacent extents. `size` is 0 at the end. */
static int fill_buffer(struct publisher *p, struct job *job)
{
	const struct node *node = job->node;
	size_t room = MIN(node->size, WRITE_SIZE);

	if (!job->buffer)
		job->buffer = xcalloc(1, room + 1);
	for (job->size = 0; job->index < node->extent_count; job->index++) {
		const struct extent *extent = &p->batch->extents.items[node->first_extent + job->index];

		if (!job->size)
			job->offset = extent->start;
		if (extent->start != job->offset + job->size || job->size + extent->size > room)
			return job->size ? 0 : -EBADMSG;
		int r = p->hooks->read(p->context, extent, job->buffer + job->size);
		if (r < 0)
			return r;
		job->size += extent->size;
	}
	return 0;
}

static bool ends_in_hole(const struct publisher *p, const struct node *node)
{
	if (!node->extent_count)
		return node->size;
	const struct extent *last = &p->batch->extents.items[node->first_extent + node->extent_count - 1];

	return last->start + last->size < node->size;
}

/* The bytes come from `source_fd` if that is open, and otherwise from the batch. */
int write_content(struct publisher *p, struct job *job)
{
	int r;

	JOB_BEGIN
	for (job->index = job->offset = 0;; job->offset += job->size) {
		if (job->source_fd >= 0) {
			job->buffer = xrealloc(job->buffer, WRITE_SIZE);
			CALL(READ, .fd = job->source_fd, .buffer = job->buffer, .size = WRITE_SIZE,
			     .offset = job->offset);
			r = MIN(RESULT, 0);
			job->size = RESULT;
		} else {
			r = fill_buffer(p, job);
		}
		if (r < 0)
			return r;
		if (!job->size)
			break;
		for (job->written = 0; job->written < job->size; job->written += RESULT) {
			CALL(WRITE, .fd = job->fd, .buffer = job->buffer + job->written,
			     .size = job->size - job->written, .offset = job->offset + job->written);
			if (RESULT <= 0)
				return RESULT ? RESULT : -EIO;
		}
	}
	if (job->source_fd < 0 && ends_in_hole(p, job->node)) {
		CALL(TRUNCATE, .fd = job->fd, .offset = job->node->size);
		if (RESULT < 0)
			return RESULT;
	}
	/* Before the times are set, since a late write-back would move them. Quota errors surface here. */
	if (job->node->size) {
		CALL(SYNC, .fd = job->fd);
		if (RESULT < 0)
			return RESULT;
	}
	JOB_END
	return THEN(job->after_content ? job->after_content : write_xattrs);
}

int create_node(struct publisher *p, struct job *job)
{
	const struct node *node = job->node;
	mode_t mode = (node->mode & 0777) | (node->xattr_count ? 0200 : 0);
	int r;

	JOB_BEGIN
	if (S_ISREG(node->mode)) {
		CALL(OPEN, .fd = job->folder_fd, .name = job->name, .flags = O_WRONLY | O_CREAT | O_EXCL, .mode = mode);
		job->fd = RESULT;
	} else if (S_ISLNK(node->mode)) {
		r = job->buffer ? 0 : fill_buffer(p, job);
		if (r < 0)
			return r;
		CALL(SYMLINK, .fd = job->folder_fd, .name = job->name, .name2 = job->buffer);
	} else {
		CALL(MKNOD, .fd = job->folder_fd, .name = job->name, .mode = (node->mode & S_IFMT) | mode,
		     .offset = node->device);
	}
	JOB_END
	job_pass_turn(p, job);
	return RESULT < 0 ? RESULT : THEN(S_ISREG(node->mode) ? write_content : write_xattrs);
}
