/* Times calls in a folder. Each trial ends at a count or a time, so that a slow share is not loaded for long. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/inode/process.h"
#include "tools/doctor/doctor.h"
#include "tools/progress.h"

#define SMALL_SIZE (6 * KIB)
#define MOST_FILES 200
#define TRIAL_TIME (SECOND / 2)
#define CHUNK (4 * MIB)
#define MOST_CHUNKS 64
#define BULK_NAME "bulk"
/* No share answers this soon, and no disk later. */
#define LOCAL_STAT (30 * MICROSECOND)
#define LOCAL_CREATE (2 * MILLISECOND)
/* Beyond this, the node's own processors may be the limit. */
#define HIGHEST_CAP 10000
#define ROUND_NAMES 10000000

volatile sig_atomic_t is_interrupted;

struct trial {
	int folder;
	unsigned files, folders; /* named by their numbers, the folders after a "d" */
	char *bytes;
	int64_t end;
	atomic_uint threads;
	atomic_ulong calls;
	_Atomic int64_t busy; /* the time that the threads have had or awaited a core */
	unsigned round;
};

static const char *name_of(unsigned number, char name[static 16])
{
	snprintf(name, 16, "%u", number);
	return name;
}

static const char *folder_name(unsigned number, char name[static 16])
{
	snprintf(name, 16, "d%u", number);
	return name;
}

static int write_all(int fd, const char *bytes, size_t size)
{
	for (int64_t written; size; bytes += written, size -= written)
		if ((written = checked(write(fd, bytes, size))) < 0)
			return written;
	return 0;
}

/* These return the time taken, or an error. */

static int64_t time_create(struct trial *trial, unsigned number)
{
	int64_t start = monotonic_now();
	char name[16];
	int fd = checked(openat(trial->folder, name_of(number, name), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));

	if (fd < 0)
		return fd;
	trial->files++;
	int r = write_all(fd, trial->bytes, SMALL_SIZE), closed = checked(close(fd));

	return r < 0 ? r : closed < 0 ? closed : monotonic_now() - start;
}

/* No client can answer for a name that it has never been asked about. */
static int64_t time_stat_in(const struct trial *trial, unsigned folder, unsigned number)
{
	int64_t start = monotonic_now();
	struct stat status;
	char path[32];

	snprintf(path, sizeof(path), "d%u/%u", folder, number);
	return fstatat(trial->folder, path, &status, 0) < 0 && errno != ENOENT ? -errno : monotonic_now() - start;
}

static int64_t time_stat(struct trial *trial, unsigned number)
{
	return time_stat_in(trial, 0, number);
}

static int forget_pages(const struct trial *trial, const char *name)
{
	auto_close int fd = checked(openat(trial->folder, name, O_RDONLY | O_CLOEXEC));

	if (fd < 0 || fdatasync(fd) < 0)
		return fd < 0 ? fd : -errno;
	return -posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

static int64_t time_read(struct trial *trial, unsigned number)
{
	char name[16];
	int r = forget_pages(trial, name_of(number, name));
	int64_t start = monotonic_now();
	auto_close int fd = r < 0 ? r : checked(openat(trial->folder, name, O_RDONLY | O_CLOEXEC));

	r = fd < 0 ? fd : checked(read(fd, trial->bytes, SMALL_SIZE));
	return r < 0 ? r : monotonic_now() - start;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int time_median(struct trial *trial, int64_t (*time_one)(struct trial *, unsigned), unsigned most,
                       int64_t *ret_time)
{
	int64_t times[MOST_FILES], end = monotonic_now() + TRIAL_TIME;
	unsigned count = 0;

	do {
		times[count] = is_interrupted ? -EINTR : time_one(trial, count);
		if (times[count] < 0)
			return times[count];
	} while (++count < most && monotonic_now() < end);
	qsort(times, count, sizeof(*times), compare_times);
	*ret_time = MAX(times[count / 2], 1);
	return 0;
}

static int trial_create(struct trial *trial, struct costs *costs)
{
	return time_median(trial, time_create, MOST_FILES, &costs->create);
}

static int trial_stat(struct trial *trial, struct costs *costs)
{
	char name[16];

	/* One for each thread, since some clients make one call at a time in a folder. */
	for (; trial->folders < PARALLEL_CALLS && !is_interrupted; trial->folders++)
		if (mkdirat(trial->folder, folder_name(trial->folders, name), 0700) < 0)
			return -errno;
	return time_median(trial, time_stat, MOST_FILES, &costs->stat);
}

static int trial_read(struct trial *trial, struct costs *costs)
{
	return time_median(trial, time_read, trial->files, &costs->read);
}

static int64_t time_on_cores(void)
{
	char text[PROCESS_TEXT_ROOM], *rest;

	process_read(gettid(), "schedstat", text);
	int64_t running = strtoll(text, &rest, 10);

	return running + strtoll(rest, NULL, 10);
}

static void *stat_until_end(void *argument)
{
	struct trial *trial = argument;
	unsigned folder = trial->threads++, calls = 0;

	while (!is_interrupted && monotonic_now() < trial->end &&
	       time_stat_in(trial, folder, trial->round * ROUND_NAMES + calls) >= 0)
		calls++;
	trial->calls += calls;
	trial->busy += time_on_cores();
	return NULL;
}

/* Returns the calls a second, or an error. */
static double stat_in_parallel(struct trial *trial, size_t wanted, int64_t duration)
{
	pthread_t threads[PARALLEL_CALLS];
	int64_t start = monotonic_now();
	size_t count = 0;
	int r = 0;

	trial->threads = 0;
	trial->calls = 0;
	trial->busy = 0;
	trial->round++;
	trial->end = start + duration;
	while (count < wanted && (r = -pthread_create(&threads[count], NULL, stat_until_end, trial)) >= 0)
		count++;
	while (count)
		pthread_join(threads[--count], NULL);
	return r < 0 ? r : (double)MAX(trial->calls, 1) * SECOND / (monotonic_now() - start);
}

/*
 * Where latency is all there is, so many calls at once go that many times as fast; a quarter leaves room for noise. A
 * cap has been shown if half as many go just as fast, and they were not waiting for this node's own cores.
 */
static int trial_parallel(struct trial *trial, struct costs *costs)
{
	/* A cap may let a second's worth through at once, so the first rate does not count. */
	double rate = costs->call_rate =
	        stat_in_parallel(trial, PARALLEL_CALLS, is_local_speed(costs) ? TRIAL_TIME / 10 : 3 * TRIAL_TIME);

	if (rate < 0 || rate >= HIGHEST_CAP || rate >= (double)PARALLEL_CALLS / 4 * SECOND / costs->stat)
		return MIN(rate, 0);
	double of_half = stat_in_parallel(trial, PARALLEL_CALLS / 2, 2 * TRIAL_TIME);

	rate = costs->call_rate = stat_in_parallel(trial, PARALLEL_CALLS, 2 * TRIAL_TIME);
	costs->is_capped =
	        of_half > rate * 0.85 && of_half < rate * 1.15 && trial->busy < 2 * TRIAL_TIME * PARALLEL_CALLS / 10;
	return MIN(MIN(rate, of_half), 0);
}

static int trial_bulk_write(struct trial *trial, struct costs *costs)
{
	auto_close int fd = checked(openat(trial->folder, BULK_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	int64_t start = monotonic_now();
	unsigned chunks = 0;
	int r = fd;

	/* Without the syncs, all of it would go into memory at once, however slow the share. */
	while (r >= 0 && chunks < MOST_CHUNKS && (!chunks || monotonic_now() - start < TRIAL_TIME)) {
		r = is_interrupted ? -EINTR : write_all(fd, trial->bytes, CHUNK);
		chunks++;
		if (r >= 0 && (chunks & (chunks - 1)) == 0)
			r = checked(fdatasync(fd));
	}
	if (r >= 0)
		r = checked(fdatasync(fd));
	costs->write_rate = (double)chunks * CHUNK * SECOND / (monotonic_now() - start);
	if (r >= 0)
		costs->lock_error = checked(flock(fd, LOCK_EX | LOCK_NB));
	return r;
}

static int trial_bulk_read(struct trial *trial, struct costs *costs)
{
	int64_t r = forget_pages(trial, BULK_NAME), start = monotonic_now(), total = 0;
	auto_close int fd = r < 0 ? r : checked(openat(trial->folder, BULK_NAME, O_RDONLY | O_CLOEXEC));

	if (fd < 0)
		return fd;
	do {
		r = checked(read(fd, trial->bytes, CHUNK));
		total += MAX(r, 0);
	} while (r > 0 && monotonic_now() - start < TRIAL_TIME);
	costs->read_rate = (double)total * SECOND / (monotonic_now() - start);
	return MIN(r, 0);
}

static int run_trials(struct trial *trial, struct costs *costs, struct progress_bar *bar)
{
	static const struct {
		const char *name;
		int (*run)(struct trial *trial, struct costs *costs);
	} trials[] = {
	        {"creates", trial_create},          {"stats", trial_stat},
	        {"small reads", trial_read},        {"parallel calls", trial_parallel},
	        {"bulk writing", trial_bulk_write}, {"bulk reading", trial_bulk_read},
	};
	int r = 0;

	for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(trials); i++) {
		progress_clear(bar);
		progress_show(bar, i, ARRAY_SIZE(trials), "Timing %s", trials[i].name);
		r = is_interrupted ? -EINTR : trials[i].run(trial, costs);
	}
	return r;
}

/* A share that compresses would flatter anything else. */
static char *noise(size_t size)
{
	uint64_t *words = xrealloc(NULL, size), state = random_id();

	for (size_t i = 0; i < size / sizeof(*words); i++) {
		state ^= state << 13;
		state ^= state >> 7;
		words[i] = state ^= state << 17;
	}
	return (char *)words;
}

int make_trial_folder(const char *parent, char **ret_folder)
{
	auto_free char *folder = path_join(parent, ".soakfs-doctor-XXXXXX");

	if (!mkdtemp(folder))
		return -errno;
	*ret_folder = xstrdup(folder);
	return 0;
}

int measure(const char *parent, struct costs *ret_costs)
{
	auto_free char *folder = NULL;
	int r = make_trial_folder(parent, &folder);

	if (!folder)
		return r;
	auto_close int fd = checked(open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC));
	auto_free char *bytes = noise(CHUNK);
	struct trial trial = {.folder = fd, .bytes = bytes};
	struct progress_bar bar = {0};
	struct costs costs = {0};
	char name[16];

	r = fd < 0 ? fd : run_trials(&trial, &costs, &bar);
	progress_clear(&bar);
	unlinkat(fd, BULK_NAME, 0);
	while (trial.files)
		unlinkat(fd, name_of(--trial.files, name), 0);
	while (trial.folders)
		unlinkat(fd, folder_name(--trial.folders, name), AT_REMOVEDIR);
	if (rmdir(folder) < 0)
		log_line("cannot remove %s: %s; it holds only test files", folder, strerror(errno));
	if (r >= 0)
		*ret_costs = costs;
	return MIN(r, 0);
}

bool is_local_speed(const struct costs *costs)
{
	return costs->stat < LOCAL_STAT && costs->create < LOCAL_CREATE;
}
