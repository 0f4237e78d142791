/* Clears a folder on the share of what its remover could not see there, so that no such thing blocks a removal. */
#pragma once

#include "cache/share/share.h"

/*
 * Empties the folder `name` in `above` if it holds nothing but reserved names and, with `bytecode`, bytecode that has
 * arrived late. Returns whether it has done so.
 */
bool sweep_folder(int above, const struct cred *cred, const char *name, bool bytecode);

/* Removes the folder with all that it holds. */
int sweep_away(int above, const struct cred *cred, const char *name);
