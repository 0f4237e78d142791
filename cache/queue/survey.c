/* What the state folder holds of other nodes, and whether it can be used. A thread of its own looks, on demand. */
#include <string.h>
#include <unistd.h>

#include "cache/publish/recover.h"
#include "cache/queue/internal.h"
#include "cache/remote/remote.h"
#include "cache/share/state_dir.h"

#define LIFETIME (2 * SECOND)
#define PATIENCE SECOND

struct sighting {
	uint32_t uid;
	bool is_abandoned;
};

struct findings {
	const struct cache *cache;
	VEC(struct sighting) shipped_batches;
	bool cannot_be_made;
};

struct survey {
	int64_t started;
	bool is_running;
	struct findings findings;
};

static int visit(void *context, int folder, const struct cred *owner, uint32_t uid)
{
	struct findings *findings = context;
	struct state_dir state_dir = {folder, owner};
	shipped_batch_list shipped_batches;
	uint64_t origin = 0;
	bool is_abandoned = false;

	shipped_batches_list(state_dir, &shipped_batches);
	VEC_FOREACH (shipped, shipped_batches) {
		if (shipped->kind != SHIPPED_WHOLE || is_origin_of(shipped->origin, findings->cache->id))
			continue;
		if (shipped->origin != origin)
			is_abandoned = !shipped->holder || shipped_batch_silence(state_dir, shipped) >= USUAL_SILENCE;
		origin = shipped->origin;
		VEC_PUSH(findings->shipped_batches, (struct sighting){uid, is_abandoned});
	}
	free(shipped_batches.items);
	return 0;
}

static void *run_survey(void *argument)
{
	struct cache *cache = argument;
	struct findings findings = {.cache = cache};

	findings.cannot_be_made = !state_dir_can_exist(cache->share, cache->config->state_dir);
	state_dir_visit(cache->share, cache->config->state_dir, ALL_USERS, visit, &findings);
	cache_lock(cache);
	free(cache->queues->survey->findings.shipped_batches.items);
	cache->queues->survey->findings = findings;
	cache->queues->survey->is_running = false;
	cache_thread_ends(cache);
	cache_unlock(cache);
	return NULL;
}

void cache_survey(struct cache *cache)
{
	struct op op;

	op_begin(&op, cache, NULL);
	if (!cache->queues->survey)
		cache->queues->survey = xcalloc(1, sizeof(*cache->queues->survey));
	struct survey *survey = cache->queues->survey;

	if (!survey->is_running && (!survey->started || op.start - survey->started > LIFETIME) &&
	    cache_start_thread(cache, run_survey, cache) >= 0) {
		survey->is_running = true;
		survey->started = op.start;
	}
	while (survey->is_running && !share_hangs(cache) && cache_now(cache) < survey->started + PATIENCE)
		op_wait(&op, MAX(survey->started + PATIENCE - cache_now(cache), 0));
	op_end(&op, 0);
}

static void warn(struct cache *cache, uint32_t uid, int error, bool cannot_be_made, struct status *status)
{
	auto_free char *folder = path_join(cache->path, cache->config->state_dir);
	auto_free char *cause = NULL;

	if (cannot_be_made)
		cause = xprintf("it cannot be made, so queued work is safe only on this node until it is published. As "
		                "a user who may, run: mkdir -m 1777 %s",
		                folder);
	else if (error == -EPERM)
		cause = xprintf("this user's folder there is not their own and private. Run: rm -r %s/%u", folder, uid);
	else if (error == -EACCES)
		cause = xprintf("this user cannot write there. As a user who may, run: install -d -m 1777 %s", folder);
	else
		cause = xprintf("the last batch could not be shipped: %s", strerror(-error));
	problem_add(cache, &status->warnings, uid, cache->config->state_dir, cause);
}

void survey_describe(struct cache *cache, uint32_t uid, struct status *status)
{
	const struct findings *findings =
	        cache->queues->survey ? &cache->queues->survey->findings : &(struct findings){0};

	VEC_FOREACH (shipped, findings->shipped_batches) {
		status->foreign_batches += uid == ALL_USERS || uid == shipped->uid;
		status->abandoned_batches += (uid == ALL_USERS || uid == shipped->uid) && shipped->is_abandoned;
	}
	if (findings->cannot_be_made) {
		warn(cache, 0, 0, true, status);
		return;
	}
	MAP_FOREACH (slot, cache->queues->shipping_errors)
		if (uid == ALL_USERS || uid == slot->key - 1)
			warn(cache, slot->key - 1, -(int)slot->value, false, status);
}

void survey_free(struct survey *survey)
{
	if (survey)
		free(survey->findings.shipped_batches.items);
	free(survey);
}

void cache_prepare_recovery(const struct cache *cache, struct recovery *recovery)
{
	recovery->root = cache->share;
	recovery->path = cache->path;
	recovery->state_dir = cache->config->state_dir;
	recovery->engine = cache->engine;
	recovery->origin = cache->id;
}
