/*
 * Bounds the threads that wait (promise 12). A user who has many requests waiting gets no thread for the next: it is
 * kept here until one of those ends, and the device is read on for everyone else.
 *
 * Waits for locks are counted apart, since any other request may be the one that frees them. They take turns.
 */
#pragma once

#include <linux/fuse.h>

#include "cache/util/util.h"

struct backlog *backlog_new(void);
void backlog_free(struct backlog *backlog);

/* Returns false if the request is to be served now, and otherwise keeps what is needed of it. */
bool backlog_defers(struct backlog *backlog, const struct fuse_in_header *request);
/* This thread is about to wait with its request. */
void backlog_enter(struct backlog *backlog, const struct fuse_in_header *request);
/* It has served that. Returns whether `request` now holds another, with which it counts as waiting. */
bool backlog_leave(struct backlog *backlog, struct fuse_in_header *request);

/* Whether this is a wait for a lock whose thread others need. If so it may be put back, in place of an answer. */
bool backlog_wants_turn(struct backlog *backlog, const struct fuse_in_header *request);
void backlog_put_back(struct backlog *backlog, const struct fuse_in_header *request);

/* Gives copies of the headers of those that are kept. */
typedef VEC(struct fuse_in_header) header_list;
void backlog_list(struct backlog *backlog, header_list *headers);
/* Returns whether it was still kept. */
bool backlog_drop(struct backlog *backlog, uint64_t unique);
