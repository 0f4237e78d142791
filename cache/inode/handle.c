#include "cache/inode/handle.h"

#include "cache/inode/handle_table.h"

#include <sys/resource.h>
#include <unistd.h>

/* A handle's id is a serial number, its slot in the handle table, its credentials' id, then its access mode. */
#define ACCESS_BITS 2
#define CRED_BITS 22
#define FEW_HANDLES 16

struct handles {
	struct handle_table *table;
	struct map by_id;
	struct map by_user; /* uid + 1 to a count */
};

struct handles *handles_new(void)
{
	return xcalloc(1, sizeof(struct handles));
}

int handles_open_table(struct cache *cache, int fd)
{
	return handle_table_open(fd, &cache->handles->table);
}

bool handles_are_inherited(const struct cache *cache)
{
	return cache->handles->table && cache->handles->table->is_inherited;
}

uint64_t handles_next_serial(struct cache *cache)
{
	return ++cache->handles->table->memory->serial;
}

const struct map *handles_by_user(const struct cache *cache)
{
	return &cache->handles->by_user;
}

struct handle *handle_find(struct cache *cache, uint64_t id)
{
	return (struct handle *)map_get(&cache->handles->by_id, id);
}

static uint32_t slot_of(uint64_t id)
{
	return id >> (CRED_BITS + ACCESS_BITS) & ((1 << HANDLE_TABLE_BITS) - 1);
}

static void count_handle(struct cache *cache, const struct handle *handle, int change)
{
	uint64_t user = handle->cred ? (uint64_t)handle->cred->uid + 1 : 1;
	uint64_t count = map_get(&cache->handles->by_user, user) + change;

	if (count)
		map_set(&cache->handles->by_user, user, count);
	else
		map_remove(&cache->handles->by_user, user);
}

int handle_check_quota(struct op *op)
{
	uint64_t own = map_get(&op->cache->handles->by_user, (uint64_t)op->caller.cred->uid + 1);
	struct rlimit limit = {0};

	if (own < FEW_HANDLES)
		return 0;
	getrlimit(RLIMIT_NOFILE, &limit);
	/* A quarter is left for locks, anchors, the store and the publisher. */
	return own + op->cache->handles->by_id.count < limit.rlim_cur / 4 * 3 ? 0 : -ENFILE;
}

struct handle *handle_get(struct cache *cache, uint64_t ino, uint64_t id)
{
	struct handle *handle = handle_find(cache, id);
	if (handle)
		return handle;
	struct live *live = live_get(cache, ino);

	handle = xcalloc(1, sizeof(*handle));
	*handle = (struct handle){.id = id,
	                          .ino = ino,
	                          .cred = cred_by_id(cache, id >> ACCESS_BITS & ((1 << CRED_BITS) - 1)),
	                          .access = id & O_ACCMODE,
	                          .fd = -1};
	LIST_INSERT_HEAD(&live->handles, handle, link);
	live->writers += opens_to_write(handle->access);
	map_set(&cache->handles->by_id, id, (uintptr_t)handle);
	count_handle(cache, handle, 1);
	return handle;
}

struct handle *handle_add(struct op *op, uint64_t ino, int access)
{
	struct cache *cache = op->cache;
	const struct live *live = live_get(cache, ino);
	uint32_t slot = handle_table_take(cache->handles->table);
	struct handle_table_entry *entry = &cache->handles->table->memory->entries[slot];
	uint64_t serial = handles_next_serial(cache) << HANDLE_TABLE_BITS | slot;
	uint64_t id = (serial << CRED_BITS | op->caller.cred->id) << ACCESS_BITS | access;

	entry->ino = ino;
	entry->backing = live->backing;
	entry->backing_cred = live->backing ? live->backing_cred->id : 0;
	entry->id = id;
	return handle_get(cache, ino, id);
}

void handle_strike_off(struct cache *cache, uint64_t id)
{
	cache->handles->table->memory->entries[slot_of(id)].id = 0;
}

void handles_inherit(struct cache *cache)
{
	const struct handle_table_memory *memory = cache->handles->table->memory;

	for (const struct handle_table_entry *entry = memory->entries + 1; entry < memory->entries + memory->count;
	     entry++) {
		if (!entry->id)
			continue;
		handle_get(cache, entry->ino, entry->id)->unflushed = opens_to_write(entry->id & O_ACCMODE);
		live_get(cache, entry->ino)->backing = entry->backing;
		live_get(cache, entry->ino)->backing_cred = cred_by_id(cache, entry->backing_cred);
	}
}

uint64_t handle_key(const struct handle *handle)
{
	return (uint64_t)slot_of(handle->id) << 1 | 1;
}

bool handle_adopt(struct cache *cache, uint64_t key, int fd)
{
	uint64_t id = key >> 1 < cache->handles->table->memory->count
	                      ? cache->handles->table->memory->entries[key >> 1].id
	                      : 0;
	struct handle *handle = handle_find(cache, id);

	if (handle) {
		handle->fd = fd;
		handle->is_kept = true;
	}
	return handle;
}

void handle_free(struct cache *cache, struct handle *handle)
{
	struct live *live = live_find(cache, handle->ino);

	live->writers -= opens_to_write(handle->access);
	LIST_REMOVE(handle, link);
	map_remove(&cache->handles->by_id, handle->id);
	count_handle(cache, handle, -1);
	handle_table_give_back(cache->handles->table, slot_of(handle->id));
	free(handle);
	live->foreign_rights &= !LIST_EMPTY(&live->handles);
	live_check(cache, live);
}

void handles_free(struct cache *cache)
{
	MAP_FOREACH (slot, cache->handles->by_id) {
		closep(&((struct handle *)slot->value)->fd);
		free((void *)slot->value);
	}
	map_clear(&cache->handles->by_id);
	map_clear(&cache->handles->by_user);
	handle_table_close(cache->handles->table);
	free(cache->handles);
}

struct handle *any_handle(struct cache *cache, uint64_t ino)
{
	struct live *live = live_find(cache, ino);

	return live ? LIST_FIRST(&live->handles) : NULL;
}

struct handle *handle_on_share(struct cache *cache, uint64_t ino)
{
	struct handle *handle = any_handle(cache, ino);

	while (handle && handle->fd < 0)
		handle = LIST_NEXT(handle, link);
	return handle;
}

void handle_pin(struct op *op, const struct handle *handle)
{
	ilock_take_range(op, handle->ino, ILOCK_CALL, (struct ilock_range){handle->id, handle->id});
}

void handle_unpin(struct op *op, const struct handle *handle)
{
	ilock_release(op, handle->ino, ILOCK_CALL);
}

int handle_await_calls(struct op *op, const struct handle *handle)
{
	return ilock_await_range(op, handle->ino, ILOCK_CALL, (struct ilock_range){handle->id, handle->id});
}

int handle_begin_call(struct op *op, struct handle *handle)
{
	int fd = handle->fd;

	handle_pin(op, handle);
	op_go_to_share(op);
	return fd;
}

void handle_end_call(struct op *op, struct handle *handle)
{
	op_return(op);
	handle_unpin(op, handle);
}

int64_t handle_call(struct op *op, struct handle *handle, struct share_call *call)
{
	call->cred = handle->cred;
	call->fd = handle_begin_call(op, handle);
	share_run(call);
	handle_end_call(op, handle);
	return call->result;
}
