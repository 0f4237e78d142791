/* Who has made a request. Requests carry no supplementary groups, so those are read from /proc and remembered. */
#pragma once

#include "fs/server.h"

struct callers *callers_new(void);
void callers_free(struct callers *callers);
/* On failure it has answered the request. */
bool caller_of(fuse_req_t req, struct caller *ret_caller);

/* For a call on an open file, which has its opener's credentials. */
struct caller caller_without_cred(fuse_req_t req);

/*
 * Gives the caller's descendants of the same uid `back` in place of `auto` beneath a folder, until callers_end_run()
 * with the folder's `handle`.
 */
void callers_begin_run(struct callers *callers, const struct caller *caller, uint64_t folder, uint64_t handle);
void callers_end_run(struct callers *callers, uint64_t handle);
