/* Who has made a request. Requests carry no supplementary groups, so those are read from /proc and remembered. */
#pragma once

#include "fs/server.h"

struct callers *callers_new(void);
void callers_free(struct callers *callers);
/* On failure it has answered the request. */
bool caller_of(fuse_req_t req, struct caller *ret_caller);
