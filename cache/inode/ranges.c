#include "cache/inode/ranges.h"

static bool overlaps(const struct lock *a, const struct lock *b)
{
	return a->is_flock == b->is_flock && a->start <= b->last && b->start <= a->last;
}

void locks_copy(const lock_table *table, lock_table *ret_copy)
{
	*ret_copy = (lock_table){0};
	VEC_FOREACH (held, *table)
		VEC_PUSH(*ret_copy, *held);
}

const struct held_lock *locks_conflict(const lock_table *table, const struct lock *lock)
{
	VEC_FOREACH (held, *table)
		if (held->handle && held->lock.owner != lock->owner && overlaps(&held->lock, lock) &&
		    (held->lock.type == F_WRLCK || lock->type == F_WRLCK))
			return held;
	return NULL;
}

static struct held_lock part(struct held_lock held, uint64_t start, uint64_t last)
{
	held.lock.start = MAX(held.lock.start, start);
	held.lock.last = MIN(held.lock.last, last);
	return held;
}

void locks_cut(lock_table *table, const struct lock *lock, lock_table *taken)
{
	lock_table left = {0};

	VEC_FOREACH (held, *table) {
		if (!held->handle || held->lock.owner != lock->owner || !overlaps(&held->lock, lock)) {
			VEC_PUSH(left, *held);
			continue;
		}
		if (held->lock.start < lock->start)
			VEC_PUSH(left, part(*held, 0, lock->start - 1));
		if (held->lock.last > lock->last)
			VEC_PUSH(left, part(*held, lock->last + 1, UINT64_MAX));
		VEC_PUSH(*taken, part(*held, lock->start, lock->last));
	}
	free(table->items);
	*table = left;
}

short locks_type_at(const lock_table *table, bool is_flock, uint64_t start, uint64_t *last)
{
	short type = F_UNLCK;

	VEC_FOREACH (held, *table) {
		if (held->lock.is_flock != is_flock || held->lock.last < start)
			continue;
		if (held->lock.start > start) {
			*last = MIN(*last, held->lock.start - 1);
			continue;
		}
		*last = MIN(*last, held->lock.last);
		if (type != F_WRLCK)
			type = held->lock.type;
	}
	return type;
}

void locks_difference(const lock_table *from, const lock_table *to, lock_table *ret_changes)
{
	*ret_changes = (lock_table){0};
	for (int is_flock = 0; is_flock <= 1; is_flock++) {
		struct lock *open = NULL; /* the last change, while `to` has had its type ever since */

		for (uint64_t start = 0, last = 0; last < END_OF_FILE; start = last + 1) {
			last = END_OF_FILE;
			short old = locks_type_at(from, is_flock, start, &last);
			short type = locks_type_at(to, is_flock, start, &last);

			open = open && open->type == type ? open : NULL;
			if (type != old && !open) {
				VEC_PUSH(*ret_changes,
				         (struct held_lock){
				                 .lock = {.start = start, .type = type, .is_flock = is_flock}});
				open = &ret_changes->items[ret_changes->count - 1].lock;
			}
			if (type != old)
				open->last = last;
		}
	}
}
