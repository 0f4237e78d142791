/* What /proc says of the processes that call. */
#pragma once

#include <sys/types.h>

#include "cache/util/util.h"

#define PROCESS_TEXT_ROOM 4096

struct process {
	pid_t pid; /* 0: not known */
	bool is_installer;
	bool is_beneath; /* it works on the share itself, since it was there before the cover */
};

struct op;

/* What has been read lately. The caller frees it. */
struct processes *processes_new(void);
/* Sets `op->process`. It returns -ERESTART if it had to let the lock go. */
int process_describe(struct op *op);
/* These give 0 for a thread that is gone. */
pid_t process_of(pid_t thread);
pid_t process_parent(pid_t thread);
/* In bytes, without mapped files. */
uint64_t process_own_memory(void);
bool process_has_ended(pid_t pid);
/* Whether a fatal signal has come for it. */
bool process_is_dying(pid_t thread);
/* Reads a file of the thread's in /proc. Returns the size of the text, which is followed by two NULs. */
size_t process_read(pid_t thread, const char *entry, char text[static PROCESS_TEXT_ROOM]);
