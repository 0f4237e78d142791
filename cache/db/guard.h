/* LMDB trusts its pages. This turns the crash that a damaged page would cause into an error. */
#pragma once

#include <setjmp.h>

extern _Thread_local sigjmp_buf *volatile guard_exit;

void guard_install(void);
/* Leaves the guarded call, if this thread is in one. */
void guard_escape(void);

/* The int that `call` gives, or `failure` if it crashed. What it worked on must then never be used again. */
#define GUARDED(call, failure)                                                                                         \
	({                                                                                                             \
		sigjmp_buf exit_;                                                                                      \
		volatile int result_ = (failure);                                                                      \
		if (!sigsetjmp(exit_, 0)) {                                                                            \
			guard_exit = &exit_;                                                                           \
			result_ = (call);                                                                              \
		}                                                                                                      \
		guard_exit = NULL;                                                                                     \
		result_;                                                                                               \
	})
