/* The cache's own folder: private, on a local disk, and in use by one mount. */
#pragma once

/*
 * Makes the folder if need be, and returns a descriptor that holds it against other mounts. On failure
 * `*ret_message` says what to do, and the caller frees it.
 */
int cache_folder_claim(const char *path, const char *mount_path, char **ret_message);
