/* Calls on the idle cache, by path. Each must succeed. */
#pragma once

#include "tests/unit/idle.h"

const struct caller *test_caller(void);
/* 0 if there is no such name. */
uint64_t ino_at(const char *path);
/*
 * Runs steps such as "mkdir d; touch d/f; ln d/f g; mv g h; rm h; rmdir d". A step that starts with "share:" makes its
 * folder or file on the share itself.
 */
void run_steps(const char *script);
