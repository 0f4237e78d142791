/* What soakfs knows of how installers and other tools lay out their files. It goes by names and markers alone. */
#pragma once

#include "cache/config/pattern.h"
#include "cache/config/rules.h"

/* The marker that an entry of this name gives to the folder that holds it, or 0. */
unsigned builtin_marker(const char *name, bool is_folder);
/* Whether a venv or a conda prefix would have a subfolder of this name from its installer. */
bool builtin_is_prefix_part(const char *name);
bool builtin_is_packages(const struct split_path *folder);
/* The kind of cache that this subfolder is a part of, or ZONE_NONE. `markers` are those of the folder above. */
enum zone builtin_cache_zone(const struct split_path *folder, unsigned markers);
/* `__pycache__`, and in it a .pyc file or its temporary name. */
bool builtin_is_bytecode(const char *folder, const char *name, bool is_folder);
bool builtin_is_bulk_data(const struct split_path *path, bool is_folder);

/* Whether installers use this name only on a file's way into place, so that nothing is ever run by it or from beneath
 * it. */
bool builtin_is_staging(const char *name);
/* A record is what tells an installer that a package is there. */
bool builtin_is_record_folder(const char *name);
bool builtin_is_record(const char *folder, const char *name);
/* Whether installers give this name in a record's folder only once the package's files are there. */
bool builtin_completes_record(const char *name);

/* `arguments` is a command line as /proc has it, with one more NUL at its end. */
bool builtin_is_installer(const char *arguments, size_t size);
