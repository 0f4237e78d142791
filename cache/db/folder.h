/* The cache's own folder: private, on a local disk, and in use by one mount. */
#pragma once

/*
 * Makes the folder if need be, and returns a descriptor that holds it against other mounts. On failure
 * `*ret_message` says what to do, and the caller frees it.
 */
int cache_folder_claim(const char *path, const char *mount_path, char **ret_message);

/* The same without holding it. */
int cache_folder_make(const char *path, const char *mount_path, char **ret_message);
/* Moves the index and all content into another folder. */
int cache_folder_move_parts(const char *path, const char *to);
/* Deletes them. It gives up `lock`, the descriptor that holds the folder, before the slow part. */
int cache_folder_empty(const char *path, int lock);
