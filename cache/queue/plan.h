/* What plan.c hands to arrange.c. */
#pragma once

#include "cache/queue/internal.h"

/* A step, in the order of the entries. Its `source` and `victim_source` are numbers of drafts. */
struct draft {
	struct step step;
	bool cancelled;
	bool early;         /* it may appear with its new folder, whatever came between */
	bool is_record;     /* see ENTRY_RECORD */
	bool first_in_slot; /* no earlier step concerns its name */
};

typedef VEC(struct draft) draft_list;

/* Fills in the batch's steps, with each new folder's content behind it, and marks the folders that are sealed. */
void arrange_steps(struct batch *batch, const draft_list *drafts);
