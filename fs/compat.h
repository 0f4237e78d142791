/*
 * The parts of the kernel's protocol that libfuse 3.14 has no calls for. They are spoken here, or added to libfuse's
 * replies on their way out, in the same way for every version of it.
 */
#pragma once

#include "fs/server.h"

/* Opens another descriptor of the same connection. */
int compat_clone(int device);
/* Makes the session use `device`, which it then owns. */
int compat_attach(struct fuse_session *session, int device);

/* This thread's next reply is to this INIT request. */
void compat_amend_init(const struct server *server, const void *request, size_t size);
/* This thread's next reply is to an open, which is to use passthrough. */
void compat_amend_open(int backing);
/* The errno of this thread's last reply, once. */
int compat_last_error(void);
int compat_open_backing(int device, int fd);
void compat_close_backing(int device, int id);

/* The attributes alone, which never waits. */
void compat_invalidate(int device, uint64_t ino);
void compat_invalidate_pages(int device, uint64_t ino);
/* Without `evict`, the kernel only asks again, which needs Linux 6.2. */
bool compat_can_expire(void);
void compat_invalidate_name(int device, uint64_t folder, const char *name, bool evict);
