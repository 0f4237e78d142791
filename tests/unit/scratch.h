/* A folder of its own for each test, and a fault at a chosen call. */
#pragma once

#include "cache/share/share.h"

extern char *scratch_path;
extern int scratch;

void scratch_setup(void);
void scratch_teardown(void);
/* Changes one bit of a file below the scratch folder. */
void flip_bit(const char *path, uint64_t offset);

/* The `number`th call from now on through either seam fails with EIO. 0 disarms it. */
void fault_arm(unsigned number);
bool fault_has_fired(void);
int fault_on_disk(void);
int fault_on_share(const struct share_call *call);
