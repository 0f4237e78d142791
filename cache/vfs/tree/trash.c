/* Turns the removal of a tree's top folder into a rename; see queue/trash.h. */
#include <inttypes.h>
#include <string.h>

#include "cache/share/state_dir.h"
#include "cache/vfs/tree/internal.h"

/* The state directory has just been opened, so a miss on the way there is out of date. */
static int find_state_dir(struct op *op, uint64_t *ret_ino)
{
	auto_free char *path = xprintf("%s/%" PRIu32, op->cache->config->state_dir, op->caller.cred->uid);
	uint64_t ino = ROOT_INO;

	for (char *rest = path, *text; (text = strsep(&rest, "/"));) {
		struct name_row name = name_get(op->cache, ino, text);

		if (!name.local_ino && name.checked < op->start && !(name.flags & NAME_DOUBT))
			name_doubt(op->cache, ino, text);
		int r = fetch_name(op, ino, text);

		ino = name_get(op->cache, ino, text).local_ino;
		if (r < 0 || !ino)
			return r < 0 ? r : -ENOENT;
	}
	*ret_ino = ino;
	return 0;
}

/* rmdir must fail if another node has just put something there, so the listing cannot be an earlier one. */
static int prepare(struct op *op, uint64_t top)
{
	struct cache *cache = op->cache;
	uid_t owner;

	inode_get(cache, top)->flags &= ~INODE_COMPLETE;
	op->has_readied_trash = true;
	op_go_to_share(op);
	auto_close int fd = state_dir_open(cache->share, cache->config->state_dir, op->caller.cred, true, &owner);

	op_return(op);
	return fd < 0 ? fd : -ERESTART;
}

int through_trash(struct op *op, struct change *change)
{
	struct entry *entry = &change->entry;
	uint64_t state_dir = 0;
	int r = op->has_readied_trash ? find_state_dir(op, &state_dir) : prepare(op, entry->ino);

	if (r >= 0)
		r = fetch_listing(op, entry->ino);
	if (r >= 0 && !folder_shows_nothing(op->cache, entry->ino))
		return -ENOTEMPTY;
	if (r >= 0) {
		entry->kind = ENTRY_MOVE;
		entry->folder = state_dir;
		entry->name = change->trash_name;
		r = through_rename(op, change, 0);
	}
	/* The usual way gives the right error, if there is one. */
	op->cannot_trash = r < 0 && r != -ERESTART;
	if (r < 0)
		return r == -EINTR ? r : -ERESTART;
	trash_note(op, entry->ino, entry->from_folder, entry->from_name);
	return 0;
}
