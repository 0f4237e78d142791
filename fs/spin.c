#include "fs/spin.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#define LONGEST_SPIN (300 * MICROSECOND)
#define LOAD_LIFETIME (2 * MILLISECOND)
/* A caller that shares this thread's core makes no request while it polls. So after each poll in vain, more are
 * skipped. */
#define MOST_SKIPS 63

struct spin {
	unsigned cores;
	int load; /* /proc/loadavg */
	int64_t load_read;
	bool cores_are_busy;
	int64_t until; /* the end of the poll in progress, or 0 */
	bool has_slept;
	unsigned skips, backoff;
};

struct spin *spin_new(unsigned cores)
{
	struct spin *spin = xcalloc(1, sizeof(*spin));

	*spin = (struct spin){.cores = cores, .load = open("/proc/loadavg", O_RDONLY | O_CLOEXEC)};
	return spin;
}

void spin_free(struct spin *spin)
{
	closep(&spin->load);
	free(spin);
}

/* The fourth field counts the threads that are running or waiting for a core, as in "0.52 0.58 0.59 3/214 4021". */
static bool cores_are_busy(struct spin *spin, int64_t now)
{
	char text[128] = "";

	if (now - spin->load_read < LOAD_LIFETIME)
		return spin->cores_are_busy;
	char *slash = pread(spin->load, text, sizeof(text) - 1, 0) > 0 ? strchr(text, '/') : NULL;
	const char *space = slash ? memrchr(text, ' ', slash - text) : NULL;

	spin->load_read = now;
	spin->cores_are_busy = spin->cores < 2 || !space || strtoul(space, NULL, 10) > spin->cores;
	return spin->cores_are_busy;
}

bool spin_again(struct spin *spin)
{
	int64_t now = monotonic_now();

	if (!spin->until && !spin->has_slept && !spin->skips && !cores_are_busy(spin, now))
		spin->until = now + LONGEST_SPIN;
	if (now < spin->until) {
		sched_yield();
		return true;
	}
	if (spin->until)
		spin->skips = spin->backoff = MIN(2 * spin->backoff + 1, (unsigned)MOST_SKIPS);
	if (!spin->has_slept && spin->skips)
		spin->skips--;
	spin->until = 0;
	spin->has_slept = true;
	return false;
}

void spin_end(struct spin *spin)
{
	if (spin->until)
		spin->backoff = 0;
	spin->until = 0;
	spin->has_slept = false;
}
