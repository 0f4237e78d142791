/*
 * A pack: a tree's names and versions, and ranges of its files' bytes, in one file that a few large reads fetch. The
 * plain files stay the truth. Nothing here needs a cache.
 */
#pragma once

#include "cache/batch/batch.h"
#include "cache/util/map.h"

/* A file up to this size is packed and fetched whole. */
#define SMALL_FILE (256 * KIB)

/* An entry follows its folder. The first is the tree's own, whose name is empty or the tree's path on the share. */
struct pack_entry {
	uint32_t folder, name;
	uint32_t mode, uid, gid, nlink;
	uint32_t first_link; /* the earlier entry that is the same file, or NONE */
	uint32_t unused;
	uint64_t device;
	struct version version;
};

/* `size` bytes of an entry, from `start`, are at `offset` in the pack. Ranges are in the pack's order. */
struct pack_range {
	uint32_t entry, size;
	uint64_t start, offset, checksum;
};

struct pack {
	bool is_archive; /* it has all of every file; what no range covers is zeros */
	VEC(struct pack_entry) entries;
	VEC(struct pack_range) ranges;
	byte_list text;

	/* Of one that has been read. */
	int fd;
	struct cred *cred;
	struct statx status;
	struct map by_id;                   /* to an entry, plus one */
	uint32_t *first_range, *next_range; /* for each entry, and for each range: of the same entry, or NONE */
};

struct pack *pack_new(void);
void pack_free(struct pack *pack);
void pack_free_at_exit(struct pack **pack);
#define auto_pack __attribute__((cleanup(pack_free_at_exit)))

static inline const char *pack_name(const struct pack *pack, uint32_t entry)
{
	return pack->text.items + pack->entries.items[entry].name;
}

/* From the tree's own folder. */
char *pack_path(const struct pack *pack, uint32_t entry);
/* The first entry of a file, or NONE. */
uint32_t pack_find(const struct pack *pack, uint64_t id);
/* The range that holds a byte of an entry, or NONE. */
uint32_t pack_range_at(const struct pack *pack, uint32_t entry, uint64_t position);
/* Whether the share's file is still the one that was packed. A changed link count excuses the ctime. */
bool pack_confirms(const struct pack_entry *entry, const struct version *found, uint32_t nlink);
void pack_index(struct pack *pack);
/* Appends a name to a pack's text, and returns where it starts. */
uint32_t pack_text_add(byte_list *text, const char *name);
/* Notes the tree's path on the share, as the last of the text. */
void pack_set_tree(struct pack *pack, const char *path);

/* format.c. -EBADMSG: it is damaged. -EPROTONOSUPPORT: its format is newer. */
#define PACK_HEAD_SIZE 64
/* Reads the index, and takes over `fd`. `cred` may be NULL. */
int pack_load(int fd, const struct cred *cred, struct pack **ret_pack);
/* What pack_set_tree() has noted, unchecked and without reading the index; or NULL. The caller frees it. */
char *pack_peek_tree(int fd, const struct cred *cred);
/* Reads neighbouring ranges at once. The caller frees the bytes, after a failure too. */
int pack_read(const struct pack *pack, uint32_t first, uint32_t end, char **ret_bytes);
bool pack_range_is_whole(const struct pack_range *range, const void *bytes);
/* Writes the index at `offset`, then the head. */
int pack_finish(const struct pack *pack, int fd, const struct cred *cred, uint64_t offset);

/* Work on one tree. The hooks may be NULL, and `cached` is called from several threads. */
struct packing {
	int root; /* the tree's folder */
	const struct cred *cred;
	unsigned threads;
	bool is_strict;              /* a file that cannot be read, or changes, is an error rather than left out */
	const struct pack *previous; /* what it confirms is copied from it */
	bool (*cached)(void *context, const struct pack_entry *entry, const struct pack_range *range, void *buffer);
	/* An error stops the work. `total` is 0 while names are being counted. */
	int (*progress)(void *context, uint64_t done, uint64_t total);
	void *context;
	char *_Atomic culprit; /* after a failure, its path in the tree; the caller frees it */
};

int packing_blame(struct packing *packing, const struct pack *pack, uint32_t entry, int error);
int packing_progress(struct packing *packing, uint64_t done, uint64_t total);

/* walk.c */
uint64_t path_key(const char *path);
/* Lists the tree into the pack's entries: all of it, or the folders whose path_key() is in `only`. */
int pack_walk(struct packing *packing, const struct map *only, struct pack *pack);

/* fill.c */
/* Plans ranges for a part of an entry, or for all files up to a size. `owner` -1 is anybody. */
void pack_plan(struct pack *pack, uint32_t entry, uint64_t start, uint64_t end);
void pack_plan_files(struct pack *pack, uint64_t largest, uid_t owner);
uint64_t pack_planned_size(const struct pack *pack);
/* Passes runs of the planned ranges, in order, with their bytes side by side. Those left out have the size 0. */
typedef int pack_sink(void *context, struct pack_range *ranges, size_t count, char *bytes);
int pack_fill(struct packing *packing, struct pack *pack, pack_sink *sink, void *context);
/* Writes the planned pack, durably. */
int pack_write(struct packing *packing, struct pack *pack, int fd);

/* restore.c: makes the tree in the empty folder `to`, from an archive's own bytes or else as pack_fill() finds them */
int pack_restore(struct packing *packing, struct pack *pack, int to);
