/* The program under its other names: mount.soakfs and umount.fuse.soakfs. Each returns the exit code. */
#pragma once

#include <stdbool.h>

int fstab_mount(int count, char **words);
/* For the type fuse with the source soakfs#, mount.fuse runs the program under its own name, with no command. */
bool is_from_mount_fuse(int count, char **words);
int fstab_unmount(int count, char **words);
