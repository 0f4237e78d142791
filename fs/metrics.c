/*
 * An HTTP library would bring a TLS stack into a root daemon, for one GET. This reads nothing but a request's first
 * line, and holds a fixed number of clients.
 */
#include "fs/metrics.h"

#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fs/text.h"

#define CLIENTS 16
#define REQUEST_ROOM 8192
#define PAUSE_AFTER_FAILURE (100 * MILLISECOND)

struct client {
	int fd;
	size_t size;
	char request[REQUEST_ROOM + 1];
};

struct metrics {
	struct cache *cache;
	const char *path;
	int listener, stop_event;
	pthread_t thread;
	struct client clients[CLIENTS];
	unsigned accepted;
};

static int listen_at(const struct addrinfo *address)
{
	auto_close int fd = checked(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return fd;
	/* The daemon before this one may have left connections in TIME_WAIT. */
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int));
	if (bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, CLIENTS) < 0)
		return -errno;
	return take_fd(&fd);
}

int metrics_listen(const char *address)
{
	struct addrinfo *parsed;
	int r = config_parse_address(address, &parsed);

	if (r >= 0) {
		r = listen_at(parsed);
		freeaddrinfo(parsed);
	}
	if (r < 0)
		log_line("cannot serve metrics at %s: %s. Set metrics.listen to an address of this node, with a port "
		         "for "
		         "each mount, and reload",
		         address, strerror(-r));
	return r;
}

/* The answer fits in the socket's buffer, so a client that does not read holds nothing up. */
static void send_answer(int fd, const char *policy, const char *body, bool with_body)
{
	auto_free char *answer = xprintf("HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
	                                 "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
	                                 policy, strlen(body), with_body ? body : "");

	setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){2 * strlen(answer)}, sizeof(int));
	send(fd, answer, strlen(answer), MSG_NOSIGNAL);
}

static void answer(const struct metrics *metrics, struct client *client)
{
	char *rest = client->request;
	const char *method = strsep(&rest, " "), *target = strsep(&rest, " ?\r\n");
	bool is_get = strcmp(method, "GET") == 0;
	struct status status;

	if (!target || !(is_get || strcmp(method, "HEAD") == 0)) {
		send_answer(client->fd, "400 Bad Request", "Ask with GET /metrics\n", true);
	} else if (strcmp(target, "/metrics") != 0) {
		send_answer(client->fd, "404 Not Found", "The metrics are at /metrics\n", is_get);
	} else {
		cache_status(metrics->cache, ALL_USERS, &status);
		auto_free char *body = metrics_of_status(&status, metrics->path);

		status_clear(&status);
		send_answer(client->fd, "200 OK", body, is_get);
	}
}

static void hang_up(struct client *client)
{
	closep(&client->fd);
	client->fd = -1;
	client->size = 0;
}

static void receive(const struct metrics *metrics, struct client *client)
{
	int64_t size = checked(read(client->fd, client->request + client->size, REQUEST_ROOM - client->size));

	if (size == -EAGAIN || size == -EINTR)
		return;
	client->size += MAX(size, 0);
	client->request[client->size] = '\0';
	bool is_whole = strstr(client->request, "\r\n\r\n") || strstr(client->request, "\n\n");

	if (is_whole)
		answer(metrics, client);
	if (is_whole || size <= 0 || client->size == REQUEST_ROOM)
		hang_up(client);
}

/* A new client takes the oldest one's place. So silent ones need no timer, and shut nobody out. */
static void admit(struct metrics *metrics)
{
	int fd = accept4(metrics->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		sleep_for(PAUSE_AFTER_FAILURE);
		return;
	}
	struct client *client = &metrics->clients[metrics->accepted++ % CLIENTS];

	hang_up(client);
	client->fd = fd;
}

static void *serve(void *argument)
{
	struct metrics *metrics = argument;

	for (;;) {
		struct pollfd sources[2 + CLIENTS] = {{metrics->stop_event, POLLIN, 0}, {metrics->listener, POLLIN, 0}};
		struct pollfd *clients = sources + 2;

		for (size_t i = 0; i < CLIENTS; i++)
			clients[i] = (struct pollfd){metrics->clients[i].fd, POLLIN, 0};
		poll(sources, ARRAY_SIZE(sources), -1);
		if (sources[0].revents)
			return NULL;
		for (size_t i = 0; i < CLIENTS; i++)
			if (clients[i].revents)
				receive(metrics, &metrics->clients[i]);
		if (sources[1].revents)
			admit(metrics);
	}
}

static void metrics_free(struct metrics *metrics)
{
	for (size_t i = 0; i < CLIENTS; i++)
		hang_up(&metrics->clients[i]);
	closep(&metrics->stop_event);
	close(metrics->listener);
	free(metrics);
}

struct metrics *metrics_start(const char *address, struct cache *cache, const char *path)
{
	int listener = metrics_listen(address);

	if (listener < 0)
		return NULL;
	struct metrics *metrics = xcalloc(1, sizeof(*metrics));

	metrics->cache = cache;
	metrics->path = path;
	metrics->listener = listener;
	for (size_t i = 0; i < CLIENTS; i++)
		metrics->clients[i].fd = -1;
	int r = metrics->stop_event = checked(eventfd(0, EFD_CLOEXEC));

	if (r >= 0)
		r = -pthread_create(&metrics->thread, NULL, serve, metrics);
	if (r >= 0)
		return metrics;
	log_line("cannot serve metrics: %s", strerror(-r));
	metrics_free(metrics);
	return NULL;
}

void metrics_stop(struct metrics *metrics)
{
	if (!metrics)
		return;
	eventfd_write(metrics->stop_event, 1);
	pthread_join(metrics->thread, NULL);
	metrics_free(metrics);
}
