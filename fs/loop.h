/*
 * The threads that read and serve requests. A *server* serves what it reads, because most requests take less time than
 * waking another thread. There is one, and more for as long as requests are waiting. A server that is about to block
 * stops being one, and another takes its place if it was the last.
 */
#pragma once

#include "fs/server.h"
#include "fs/trace.h"

/* `ended` runs once, on one of the loop's threads, if the kernel closes the connection. */
struct loop *loop_new(struct fuse_session *session, struct trace *trace, void (*ended)(void *context), void *context);
/* Has these requests served first. Call it before loop_start(). */
void loop_replay(struct loop *loop, const void *requests, size_t size);
/* The request that this thread is serving, as the kernel sent it. */
const void *loop_request(size_t *ret_size);
int loop_start(struct loop *loop);
/* This thread is about to block, so it stops being a server. */
void loop_hand_on(struct loop *loop);
/* Whether this thread waits for a lock, and should let another such request have it. */
bool loop_turn_is_over(struct loop *loop);
/* After that, has the request served again later, and returns true. It must then get no answer. */
bool loop_put_back(struct loop *loop);
uint64_t loop_request_count(const struct loop *loop);
bool loop_is_stopping(struct loop *loop);
/* Whether a request has been in progress for so long that stopping now could keep everyone waiting. */
bool loop_has_slow_request(struct loop *loop);
/* Reads no more, and waits for the requests in progress. */
void loop_stop(struct loop *loop);
void loop_free(struct loop *loop);
