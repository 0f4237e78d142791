/*
 * Fills large new folders through several clients of the share; see share/client.h. Those are mounted for one round of
 * preparing, in which no name is replaced, so nothing that they cache can go out of date.
 */
#include "cache/publish/internal.h"
#include "cache/share/client.h"

/* Fewer names are made in about the time that mounting takes. */
#define LARGE_FOLDER 512

struct client {
	int root;
	struct map folders; /* a node plus one, to a descriptor plus one, or to UINT64_MAX if it has none */
};

struct clients {
	VEC(struct client) all; /* the first stands for the publisher's own */
	struct map uses;        /* a folder plus one, to the number of names that are made in it or linked from it */
	unsigned next;
};

static uint64_t uses_of(const struct clients *clients, uint32_t folder)
{
	return map_get(&clients->uses, (uint64_t)folder + 1);
}

static uint64_t count_use(struct clients *clients, uint32_t folder)
{
	map_set(&clients->uses, (uint64_t)folder + 1, uses_of(clients, folder) + 1);
	return uses_of(clients, folder);
}

void clients_begin(struct publisher *p)
{
	struct clients *clients = p->clients = xcalloc(1, sizeof(*clients));
	bool is_worth_it = false;

	for (uint32_t i = p->publication->progress.done; i < p->batch->steps.count; i++) {
		const struct step *step = step_at(p, i);

		if (step->kind != STEP_PUT || !(step->flags & STEP_INNER) || S_ISDIR(node_at(p, step->node)->mode))
			continue;
		is_worth_it |= count_use(clients, step->folder) >= LARGE_FOLDER;
		if (p->states[step->node].exists)
			count_use(clients, p->states[step->node].folder);
	}
	VEC_PUSH(clients->all, (struct client){.root = -1});
	while (is_worth_it && clients->all.count < p->publication->clients && p->hooks->go_on(p->context) >= 0) {
		int root = share_client_open(p->publication->root, p->publication->path);

		if (root < 0)
			break;
		VEC_PUSH(clients->all, (struct client){.root = root});
	}
}

void clients_end(struct publisher *p)
{
	VEC_FOREACH (client, p->clients->all) {
		MAP_FOREACH (slot, client->folders)
			closep(&(int){slot->value == UINT64_MAX ? -1 : (int)slot->value - 1});
		map_clear(&client->folders);
		closep(&client->root);
	}
	map_clear(&p->clients->uses);
	free(p->clients->all.items);
	free(p->clients);
	p->clients = NULL;
}

unsigned clients_in(const struct publisher *p, uint32_t folder)
{
	return p->clients && p->states[folder].hidden && uses_of(p->clients, folder) >= LARGE_FOLDER
	               ? p->clients->all.count
	               : 1;
}

/* A folder that the publisher has open as `own`. The path from the top may lead elsewhere, if a tree has been moved. */
static int folder_on(struct publisher *p, struct client *client, uint32_t folder, int own, const struct cred *cred)
{
	uint64_t known = map_get(&client->folders, (uint64_t)folder + 1);

	if (!known) {
		auto_free char *path = node_state_full_path(p, folder);
		auto_close int fd = path ? share_open_folder(client->root, cred, path) : -ENOENT;

		known = fd >= 0 && share_same_handle(fd, own) ? (uint64_t)take_fd(&fd) + 1 : UINT64_MAX;
		map_set(&client->folders, (uint64_t)folder + 1, known);
	}
	return known == UINT64_MAX ? -1 : (int)known - 1;
}

bool clients_take(struct publisher *p, struct job *job, uint32_t source)
{
	const struct step *step = step_at(p, job->subject);
	unsigned count = step->flags & STEP_INNER ? clients_in(p, step->folder) : 1;
	unsigned which = count > 1 ? p->clients->next++ % count : 0;

	if (!which || (source != NONE && uses_of(p->clients, source) < LARGE_FOLDER))
		return false;
	struct client *client = &p->clients->all.items[which];
	int folder = folder_on(p, client, step->folder, job->folder_fd, job->cred);
	int from = source == NONE ? 0 : folder_on(p, client, source, job->source_folder, job->cred);

	if (folder < 0 || from < 0)
		return false;
	job->folder_fd = folder;
	job->source_folder = from;
	return true;
}
