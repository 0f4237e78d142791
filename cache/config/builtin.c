#include "cache/config/builtin.h"

#include <fnmatch.h>
#include <string.h>

#include "cache/util/util.h"

#define UV_MARKERS (MARKER_CACHEDIR_TAG | MARKER_UV_SDISTS)
#define MATCHES(name, ...) matches_any(name, (const char *const[]){__VA_ARGS__, NULL})

/* Every lookup comes by here, so the first letter is compared before the pattern is. */
static bool matches_any(const char *name, const char *const *patterns)
{
	for (; *patterns; patterns++)
		if ((**patterns == *name || **patterns == '*' || **patterns == '[') &&
		    fnmatch(*patterns, name, FNM_EXTMATCH) == 0)
			return true;
	return false;
}

static bool ends_with(const char *name, const char *end)
{
	return strlen(name) > strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

/* Whether the folders just above the path's last name are `folders`, such as ".cache/pip". */
static bool is_in(const struct split_path *path, const char *folders)
{
	size_t length = strlen(folders);

	if ((size_t)(path->name - path->start) <= length)
		return false;
	const char *start = path->name - 1 - length;

	return (start == path->start || start[-1] == '/') && memcmp(start, folders, length) == 0;
}

unsigned builtin_marker(const char *name, bool is_folder)
{
	if (is_folder)
		return MATCHES(name, "conda-meta")                                   ? MARKER_CONDA_META
		       : MATCHES(name, "sdists-v+([0-9])", "built-wheels-v+([0-9])") ? MARKER_UV_SDISTS
		                                                                     : 0;
	return MATCHES(name, "pyvenv.cfg")     ? MARKER_PYVENV
	       : MATCHES(name, "CACHEDIR.TAG") ? MARKER_CACHEDIR_TAG
	       : MATCHES(name, "urls.txt")     ? MARKER_CONDA_URLS
	                                       : 0;
}

bool builtin_is_prefix_part(const char *name)
{
	return MATCHES(name, "bin", "sbin", "lib", "lib64", "libexec", "include", "share", "etc", "man", "ssl",
	               "conda-meta", "condabin", "compiler_compat", "x86_64-conda*", "aarch64-conda*", "targets",
	               "nvvm", "mkspecs", "qml", "translations");
}

bool builtin_is_packages(const struct split_path *folder)
{
	return MATCHES(folder->name, "site-packages", "dist-packages", "node_modules") ||
	       (is_in(folder, "share/uv") && MATCHES(folder->name, "python"));
}

/* uv's environments and git checkouts are left out: programs run from the first, and lock in the second. */
static bool is_uv_part(const char *name)
{
	return MATCHES(name, ".tmp??????", "archive-v+([0-9])", "wheels-v+([0-9])", "sdists-v+([0-9])",
	               "built-wheels-v+([0-9])", "builds-v+([0-9])", "simple-v+([0-9])", "flat-index-v+([0-9])",
	               "interpreter-v+([0-9])");
}

enum zone builtin_cache_zone(const struct split_path *folder, unsigned markers)
{
	const char *name = folder->name;

	if (((markers & UV_MARKERS) == UV_MARKERS && is_uv_part(name)) ||
	    (is_in(folder, ".cache/pip") && MATCHES(name, "http", "http-v2", "wheels", "selfcheck")) ||
	    (is_in(folder, "_cacache") && MATCHES(name, "content-v+([0-9])", "index-v+([0-9])", "tmp")) ||
	    ((is_in(folder, ".mypy_cache") || is_in(folder, ".ruff_cache")) && MATCHES(name, "[0-9].+([0-9.])")))
		return ZONE_CACHE;
	/* A package's folder is NAME-VERSION-BUILD. */
	if (((markers & MARKER_CONDA_URLS && is_in(folder, "pkgs")) || is_in(folder, "rattler/cache/pkgs")) &&
	    MATCHES(name, "*-[0-9]*-*"))
		return ZONE_CONDA_CACHE;
	return ZONE_NONE;
}

bool builtin_is_bytecode(const char *folder, const char *name, bool is_folder)
{
	if (strcmp(is_folder ? name : folder, "__pycache__") != 0)
		return false;
	const char *suffix = strstr(name, ".pyc.");

	return is_folder || ends_with(name, ".pyc") || (suffix && MATCHES(suffix, ".pyc.+([0-9])"));
}

/* Container images, and Hugging Face's blobs, which are in a folder such as models--google--t5. */
bool builtin_is_bulk_data(const struct split_path *path, bool is_folder)
{
	if (!is_folder)
		return ends_with(path->name, ".sqsh") || ends_with(path->name, ".sif");
	if (strcmp(path->name, "blobs") != 0 || path->name == path->start)
		return false;
	const char *slash = memrchr(path->start, '/', path->name - 1 - path->start);

	return MATCHES(slash ? slash + 1 : path->start, "models--*", "datasets--*", "spaces--*");
}

bool builtin_is_staging(const char *name)
{
	return fnmatch(".tmp*", name, 0) == 0 || fnmatch("*.tmp", name, 0) == 0 || fnmatch("*.pyc.*", name, 0) == 0 ||
	       fnmatch("*-[0-9]*.data", name, 0) == 0;
}

bool builtin_is_record_folder(const char *name)
{
	return ends_with(name, ".dist-info");
}

bool builtin_is_record(const char *folder, const char *name)
{
	return builtin_is_record_folder(folder) || builtin_is_record_folder(name) || ends_with(name, ".egg-info") ||
	       strcmp(folder, "conda-meta") == 0 ||
	       MATCHES(name, ".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml");
}

bool builtin_completes_record(const char *name)
{
	return MATCHES(name, "INSTALLER*");
}

bool builtin_is_installer(const char *arguments, size_t size)
{
	const char *end = arguments + size, *program = arguments;

	/* Python runs the script or the module that follows its options. */
	if (MATCHES(basename(program), "python*", "pypy*")) {
		for (program += strlen(program) + 1; program < end && *program == '-'; program += strlen(program) + 1) {
			if (MATCHES(program, "-*([a-zA-Z])c"))
				return false;
			if (MATCHES(program, "-m?*")) {
				program += 2;
				break;
			}
			if (MATCHES(program, "-[WX]"))
				program += strlen(program) + 1;
		}
	}
	return program < end && MATCHES(basename(program), "uv", "uvx", "pip*([0-9.])", "__pip-runner__.py", "poetry",
	                                "pdm", "conda", "conda-env", "mamba", "micromamba", "pixi");
}
