/* The program under its other names: mount.soakfs and umount.fuse.soakfs. Each returns the exit code. */
#pragma once

int fstab_mount(int count, char **words);
int fstab_unmount(int count, char **words);
