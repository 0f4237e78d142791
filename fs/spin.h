/*
 * Decides whether the thread that reads requests should poll before it sleeps. A busy caller's next request comes
 * sooner than a sleeping thread would wake for it, but polling must not take a core that somebody else could use.
 */
#pragma once

#include "cache/util/util.h"

/* One thread at a time may use it. */
struct spin;

struct spin *spin_new(unsigned cores);
void spin_free(struct spin *spin);
/* There is no request. Returns whether to look again at once, and otherwise the thread is to sleep. */
bool spin_again(struct spin *spin);
/* A request has come. */
void spin_end(struct spin *spin);
