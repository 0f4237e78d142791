/* The files of an index, which are the tables and the journals, as a whole in one folder. */
#pragma once

#include "cache/db/journal.h"

#define INDEX_NAME "index"

bool index_files_exist(const char *folder);
/* Opens the folder of the journals, and makes it if need be. */
int index_files_journals(const char *folder);
int index_files_sync(const char *folder);
/* These make the folder if need be. The tables get their name last, so a copy is whole or does not count. */
int index_files_copy(int tables, const struct journal *journal, const char *folder);
int index_files_clone(const char *from, const char *folder);
void index_files_remove(const char *folder);
