/* What the fuzzers share. Each is one file that defines libFuzzer's entry point. */
#pragma once

#include "cache/util/util.h"

#include <ftw.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
	const uint8_t *at;
	size_t left;
};

/* Past its end, an input gives zeros. */
static inline uint8_t take_byte(struct input *input)
{
	if (!input->left)
		return 0;
	input->left--;
	return *input->at++;
}

static inline void require(bool condition)
{
	if (!condition)
		abort();
}

/* Makes a folder in the working folder. The caller frees the path. */
static inline char *make_folder(void)
{
	char *path = xstrdup("scratch-XXXXXX");

	require(mkdtemp(path));
	return path;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
	return remove(path);
}

static inline void remove_folder(const char *path)
{
	require(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}
