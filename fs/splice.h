/* Answers a large read with the pages that the share's client has, through pipes that each thread keeps. */
#pragma once

#include "fs/server.h"

/* The end to write up to LARGEST_REQUEST bytes to, or -1. */
int splice_begin(void);
/* Answers the request that this thread is serving with the `size` bytes in the pipe. */
void splice_reply(fuse_req_t req, size_t size);
/* Closes this thread's pipes, with whatever is in them. */
void splice_close(void);
