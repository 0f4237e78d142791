/*
 * Lets a node's daemons share one metrics port. The one that has the port also has an abstract socket named after it.
 * The others stay connected to that, answer each byte with their metrics, and try for the port when it closes.
 */
#pragma once

#include "cache/util/util.h"

#define SIBLING_ANSWER_ROOM (256 * KIB)

int siblings_listen(const char *address);
/* These two refuse another user's process. */
int siblings_accept(int listener);
int siblings_connect(const char *address);

typedef VEC(int) sibling_list;
typedef VEC(char *) text_list;
/* Adds the answers that come within a second, and drops the siblings that have gone. */
void siblings_ask(sibling_list *siblings, text_list *answers);
void siblings_answer(int fd, const char *text);
