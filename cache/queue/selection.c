#include "cache/queue/internal.h"

/* Fewer entries are planned in a few milliseconds. */
#define LONG_QUEUE 2048
#define ROWS_AT_ONCE 256

void selection_begin(struct op *op, struct selection *selection)
{
	const struct queue *queue = selection->queue;

	selection->last_seq = queue->last_seq;
	selection->awaited_seq = awaited_seq(queue);
	selection->wanted_attempt = queue->wanted_attempt;
	selection->beat = queue->lease.mark.beat;
	if (queue->entries >= LONG_QUEUE && !queue->was_disturbed)
		read_set_begin(op, &selection->read_set, queue->uid, queue);
}

bool selection_is_stale(const struct selection *selection)
{
	const struct queue *queue = selection->queue;

	return selection->read_set.has_paused &&
	       (selection->read_set.is_stale || queue->doom || queue->is_discarding ||
	        queue->lease.state == LEASE_UNSURE || awaited_seq(queue) != selection->awaited_seq ||
	        queue->wanted_attempt != selection->wanted_attempt);
}

bool selection_go_on(struct op *op, struct selection *selection)
{
	if (++selection->rows % ROWS_AT_ONCE == 0 && op->read_set) {
		op_commit(op);
		bool was_tracking = read_set_pause(op);

		op_yield(op);
		if (was_tracking)
			read_set_track(op);
	} else if (selection->rows % ROWS_AT_ONCE == 0) {
		op_commit(op);
	}
	return !selection_is_stale(selection);
}

void selection_step_out(struct op *op)
{
	if (op->read_set && op->read_set->has_paused)
		op_step_out(op);
}

void selection_return(struct op *op)
{
	if (op->read_set && op->read_set->has_paused)
		op_return(op);
	read_set_track(op);
}

void selection_end(struct op *op, struct selection *selection)
{
	read_set_end(op);
	free(selection->seqs.items);
	selection->seqs = (number_list){0};
}
