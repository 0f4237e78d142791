/*
 * Runs independent share calls and hands back their results; it sequences nothing. io_uring takes the calls
 * that it has an operation for, and a pool of threads takes the rest, or all. One thread owns an engine.
 */
#pragma once

#include "cache/config/config.h"
#include "cache/share/share.h"

#define ENGINE_MAX_DEPTH 128

struct engine;

/* Settles ENGINE_AUTO. Fails if `wanted` is io_uring and this node refuses it. */
int engine_choose(enum engine_kind wanted, const char *share, enum engine_kind *ret_kind);
const char *engine_name(enum engine_kind kind);

int engine_new(enum engine_kind kind, struct engine **ret_engine);
/* No call may be in flight. */
void engine_free(struct engine *engine);
/* At most ENGINE_MAX_DEPTH calls may be in flight. `call` and its cred must live until it is returned. */
void engine_submit(struct engine *engine, struct share_call *call);
/* Waits for any call in flight, and returns it with its result set. */
struct share_call *engine_wait(struct engine *engine);
