/* Which source the program was built from. */
#pragma once

/* Short, and with "-dirty" after an edit. It is "unknown" outside a git checkout or an archive of one. */
extern const char soakfs_commit[];
