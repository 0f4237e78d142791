/* Asks the kernel for what libfuse 3.14 cannot, by amending its reply to INIT. */
#pragma once

#include "fs/server.h"

/* Makes the session use `device`, which it then owns. */
int compat_attach(struct fuse_session *session, int device);
