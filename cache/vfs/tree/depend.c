/* Finds the queued changes that a change of names starts from, and waits for those alone. */
#include "cache/inode/content.h"
#include "cache/vfs/tree/internal.h"

/* A folder that the share does not have yet, or has with other rights and another group for new files. */
#define UNSETTLED (INODE_UNPUBLISHED | INODE_NEW_RIGHTS)

static uint64_t if_unsettled(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && inode->flags & UNSETTLED ? ino : 0;
}

static uint64_t if_busy(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && inode->busy ? ino : 0;
}

static bool is_pending(struct cache *cache, uint64_t folder, const char *name)
{
	return name && name_get(cache, folder, name).pending;
}

static bool is_held(struct cache *cache, uint64_t ino)
{
	const struct inode *inode = inode_get(cache, ino);

	return inode && (inode->pending || inode->flags & INODE_UNPUBLISHED || queue_in_flight(cache, ino));
}

static bool has_queued_subject(struct cache *cache, const struct entry *entry)
{
	return if_unsettled(cache, entry->folder) || if_unsettled(cache, entry->from_folder) ||
	       is_held(cache, entry->ino) || is_held(cache, entry->victim) ||
	       is_pending(cache, entry->folder, entry->name) || is_pending(cache, entry->from_folder, entry->from_name);
}

bool depends_on_queue(struct cache *cache, const struct entry *entry)
{
	return has_queued_subject(cache, entry) || if_busy(cache, entry->ino) || if_busy(cache, entry->victim);
}

/* Trees and caches beneath a folder follow it when it moves, unless other rules govern them afterwards. */
int await_queues(struct op *op, const struct change *change, bool leaves_rules)
{
	struct cache *cache = op->cache;
	const struct entry *entry = &change->entry;
	bool takes_along = entry->kind == ENTRY_MOVE && !leaves_rules;
	int r = takes_along && if_busy(cache, entry->ino)
	                ? queue_settle_any(op, &(struct scope){.beneath = {entry->ino}, .only_back = true})
	                : 0;
	struct scope scope = {.inos = {entry->ino, entry->victim, if_unsettled(cache, entry->folder),
	                               if_unsettled(cache, entry->from_folder)},
	                      .beneath = {takes_along ? 0 : if_busy(cache, entry->ino), if_busy(cache, entry->victim)},
	                      .names = {{entry->name ? entry->folder : 0, entry->name},
	                                {entry->from_name ? entry->from_folder : 0, entry->from_name}}};

	if (r < 0 || !(scope.beneath[0] || scope.beneath[1] || has_queued_subject(cache, entry)))
		return r;
	return queue_settle(op, &scope);
}

int await_name(struct op *op, uint64_t folder, const char *text, const struct queue *other_than)
{
	struct name_row name = text ? name_get(op->cache, folder, text) : (struct name_row){0};

	if (!name.pending || queue_by_id(op->cache, name.pending_queue) == other_than)
		return 0;
	return queue_settle(op, &(struct scope){.names = {{folder, text}}});
}

int await_other_user(struct op *op, const struct inode *inode)
{
	if (!inode->pending || queue_is_of(queue_of(op->cache, inode), op->caller.cred->uid))
		return 0;
	return queue_settle_inode(op, inode->ino);
}

static int await_folder(struct op *op, uint64_t ino, const struct queue *queue)
{
	const struct inode *folder = inode_get(op->cache, if_unsettled(op->cache, ino));

	return folder && folder->pending && queue_of(op->cache, folder) != queue ? queue_settle_inode(op, ino) : 0;
}

/* One user's queues may each give a file names. A link needs its source only if there is no content here to copy. */
static int await_subject(struct op *op, uint64_t ino, const struct queue *queue, bool loses_name)
{
	struct cache *cache = op->cache;
	const struct inode *inode = inode_get(cache, ino);
	int r = inode ? await_other_user(op, inode) : 0;

	if (r < 0 || !inode)
		return r;
	bool is_elsewhere = inode->pending && (queue_of(cache, inode) != queue || inode->flags & INODE_SHARED);

	if (is_folder(inode) ? is_elsewhere || (inode->busy && queue_by_id(cache, inode->busy_queue) != queue)
	                     : is_elsewhere && loses_name && !has_content(inode))
		return queue_settle_any(
		        op, &(struct scope){.inos = {ino}, .beneath = {if_busy(cache, ino)}, .other_than = queue});
	return 0;
}

int await_other_queues(struct op *op, const struct change *change)
{
	const struct entry *entry = &change->entry;
	int r = await_name(op, entry->folder, entry->name, change->queue);

	if (r >= 0)
		r = await_name(op, entry->from_folder, entry->from_name, change->queue);
	if (r >= 0)
		r = await_folder(op, entry->folder, change->queue);
	if (r >= 0)
		r = await_folder(op, entry->from_folder, change->queue);
	if (r >= 0)
		r = await_subject(op, entry->ino, change->queue, entry->kind == ENTRY_DROP);
	return r < 0 ? r : await_subject(op, entry->victim, change->queue, true);
}
