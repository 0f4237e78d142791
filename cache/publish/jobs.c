/* Keeps many jobs in flight. A folder takes one change of names at a time, so they are spread across folders. */
#include "cache/publish/internal.h"

#include <unistd.h>

/* One call holds the folder's lock on the share, and the next are there when it lets go. */
#define TURNS 3
/* Shipped files keep theirs while they are written. */
#define SHIPPING_TURNS 8
#define IDLE_PROBES 3

int64_t call_now(struct publisher *p, struct share_call *call)
{
	int r = p->hooks->go_on(p->context);

	return r < 0 ? r : share_run(call);
}

static uint32_t weight_at(const struct publisher *p, size_t at)
{
	return p->states[p->heap.items[at]].weight;
}

/* A call that waits for a folder's lock takes up the window, which pays only in a folder that will end last. */
static uint32_t turns_of(const struct publisher *p, const struct node_state *state)
{
	if (p->shipping)
		return SHIPPING_TURNS;
	bool ends_last = (uint64_t)state->unstarted * pace_depth(&p->pace) >= (uint64_t)TURNS * p->unstarted;

	return (ends_last ? TURNS : 1) * clients_in(p, state - p->states);
}

static bool is_ready(const struct publisher *p, const struct node_state *state)
{
	return state->first && state->naming < turns_of(p, state);
}

/* The heap holds the folders that can start a job, the one with most work beneath it first. */
static void offer(struct publisher *p, uint32_t folder)
{
	struct node_state *state = &p->states[folder];

	if (state->in_heap || !is_ready(p, state))
		return;
	state->in_heap = true;
	VEC_PUSH(p->heap, folder);
	size_t at = p->heap.count - 1;

	for (; at && weight_at(p, (at - 1) / 2) < state->weight; at = (at - 1) / 2)
		p->heap.items[at] = p->heap.items[(at - 1) / 2];
	p->heap.items[at] = folder;
}

static void withdraw_top(struct publisher *p)
{
	uint32_t last = p->heap.items[--p->heap.count];
	size_t at = 0;

	p->states[p->heap.items[0]].in_heap = false;
	for (size_t child; (child = at * 2 + 1) < p->heap.count; at = child) {
		child += child + 1 < p->heap.count && weight_at(p, child + 1) > weight_at(p, child);
		if (weight_at(p, child) <= p->states[last].weight)
			break;
		p->heap.items[at] = p->heap.items[child];
	}
	p->heap.items[at] = last;
}

static void make_ready(struct publisher *p, struct task *task)
{
	struct node_state *state = &p->states[task->folder];

	task->next = NULL;
	*(state->first ? &state->last->next : &state->first) = task;
	state->last = task;
	offer(p, task->folder);
}

void jobs_add(struct publisher *p, job_function *function, uint32_t folder, uint32_t subject, struct task **waiters)
{
	struct task *task = xcalloc(1, sizeof(*task));

	*task = (struct task){waiters ? *waiters : NULL, function, folder, subject};
	p->states[folder].unstarted++;
	p->unstarted++;
	if (waiters)
		*waiters = task;
	else
		make_ready(p, task);
}

void jobs_release(struct publisher *p, struct task **waiters)
{
	while (*waiters) {
		struct task *task = *waiters;

		*waiters = task->next;
		make_ready(p, task);
	}
}

static void free_tasks(struct task **list)
{
	while (*list) {
		struct task *task = *list;

		*list = task->next;
		free(task);
	}
}

void jobs_drop(struct publisher *p)
{
	for (size_t i = 0; i < p->batch->nodes.count; i++) {
		free_tasks(&p->states[i].first);
		free_tasks(&p->states[i].waiters);
		p->states[i].in_heap = false;
		p->states[i].unstarted = 0;
	}
	p->heap.count = p->unstarted = 0;
}

static struct job *job_new(job_function *function, uint32_t subject)
{
	struct job *job = xcalloc(1, sizeof(*job));

	job->function = function;
	job->subject = subject;
	job->folder = job->second_folder = job->naming = NONE;
	job->fd = job->source_fd = job->other_fd = -1;
	return job;
}

int job_open(struct publisher *p, struct job *job, uint32_t folder, bool create)
{
	int fd = folder_open(p, folder, job->cred, create);

	if (fd >= 0 && job->folder == NONE) {
		job->folder = folder;
		job->folder_fd = fd;
	} else if (fd >= 0) {
		job->second_folder = folder;
	}
	return fd;
}

void job_pass_turn(struct publisher *p, struct job *job)
{
	if (job->naming == NONE)
		return;
	p->states[job->naming].naming--;
	offer(p, job->naming);
	job->naming = NONE;
}

/* Returns JOB_WAITS, or frees the job and returns its result. */
static int advance(struct publisher *p, struct job *job)
{
	int r;

	do
		r = job->function(p, job);
	while (r == JOB_AGAIN);
	if (r == JOB_WAITS)
		return r;
	if (r < 0)
		set_error_path(p, job->folder != NONE ? job->folder : job->naming, job->name, r);
	job_pass_turn(p, job);
	closep(&job->fd);
	closep(&job->source_fd);
	closep(&job->other_fd);
	free(job->other_path);
	folder_close(p, job->folder);
	folder_close(p, job->second_folder);
	free(job->buffer);
	free(job);
	return r;
}

static struct job *start_next(struct publisher *p)
{
	struct node_state *state = &p->states[p->heap.items[0]];
	auto_free struct task *task = state->first;
	bool is_closed = !is_base(p, task->folder) && state->fd < 0 && !p->doubts;
	struct job *job = job_new(is_closed ? find_folder : task->function, task->subject);

	job->after_finding = task->function;
	state->first = task->next;
	state->unstarted--;
	p->unstarted--;
	state->naming++;
	job->naming = task->folder;
	if (!is_ready(p, state))
		withdraw_top(p);
	return job;
}

/* No client has a name cached that nobody has ever had. */
static struct share_call probe_call(const struct publisher *p, char name[static HIDDEN_NAME_SIZE], struct statx *status)
{
	hidden_name(random_id(), 0, name);
	return (struct share_call){.op = SHARE_STAT,
	                           .cred = p->batch->creds.items[0],
	                           .fd = p->publication->root,
	                           .name = name,
	                           .buffer = status};
}

static void time_idle(struct publisher *p)
{
	int64_t shortest = INT64_MAX;
	char name[HIDDEN_NAME_SIZE];
	struct statx status;

	for (unsigned i = 0; i < IDLE_PROBES; i++) {
		struct share_call call = probe_call(p, name, &status);
		int64_t start = monotonic_now();

		share_run(&call);
		int64_t latency = monotonic_now() - start;

		shortest = MIN(shortest, latency);
		/* A share that rations its calls needs a rest to show its own speed. */
		if (i + 1 < IDLE_PROBES)
			sleep_for(MIN(latency, 10 * MILLISECOND));
	}
	pace_take_idle(&p->pace, monotonic_now(), shortest);
}

static int probe(struct publisher *p, struct job *job)
{
	if (!job->submitted) {
		job->call = probe_call(p, job->hidden, &job->status);
		return JOB_WAITS;
	}
	pace_take_probe(&p->pace, monotonic_now(), monotonic_now() - job->submitted);
	p->is_probing = false;
	return 0;
}

/* The job to start now, if any. */
static struct job *choose(struct publisher *p, unsigned in_flight)
{
	int64_t now = monotonic_now();

	if (!p->heap.count || in_flight >= pace_depth(&p->pace) || (in_flight && pace_wants_idle(&p->pace, now)))
		return NULL;
	if (pace_wants_idle(&p->pace, now))
		time_idle(p);
	return start_next(p);
}

static struct job *choose_probe(struct publisher *p, unsigned in_flight)
{
	if (p->is_probing || in_flight >= pace_depth(&p->pace) || !pace_wants_probe(&p->pace, monotonic_now()))
		return NULL;
	p->is_probing = true;
	return job_new(probe, 0);
}

static struct job *await_job(struct publisher *p)
{
	struct job *job = (struct job *)engine_wait(p->engine);
	int64_t latency = monotonic_now() - job->submitted;

	job->pause = pace_count(&p->pace, latency);
	return job;
}

int jobs_run(struct publisher *p)
{
	unsigned in_flight = 0;
	int error = 0;

	while (in_flight || (p->heap.count && !error)) {
		struct job *job = error ? NULL : choose_probe(p, in_flight);

		if (!job && !error)
			job = choose(p, in_flight);
		if (!job) {
			job = await_job(p);
			in_flight--;
		}
		int64_t pause = in_flight ? 0 : job->pause;
		int r = advance(p, job);

		if (pause)
			sleep_for(pause);
		if (r == JOB_WAITS) {
			r = p->hooks->go_on(p->context);
			job->submitted = monotonic_now();
			engine_submit(p->engine, &job->call);
			in_flight++;
		}
		if (r < 0 && !error)
			error = r;
	}
	if (error)
		jobs_drop(p);
	return error;
}

int job_run_alone(struct publisher *p, job_function *function, uint32_t subject)
{
	struct job *job = job_new(function, subject);
	int r;

	while ((r = advance(p, job)) == JOB_WAITS) {
		p->hooks->go_on(p->context);
		share_run(&job->call);
	}
	return r;
}
