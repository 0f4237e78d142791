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

#include "fs/exposition.h"
#include "fs/siblings.h"

#define CLIENTS 16
#define OTHER_SOURCES 4
#define RETRY_INTERVAL (5 * SECOND)
#define REQUEST_ROOM 8192
#define PAUSE_AFTER_FAILURE (100 * MILLISECOND)

struct client {
	int fd;
	size_t size;
	char request[REQUEST_ROOM + 1];
};

struct metrics {
	const struct server *server;
	const char *address;
	int stop_event;
	int listener, sibling_listener; /* while this daemon has the port */
	sibling_list siblings;
	int holder; /* while another has */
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

static int listen_on(const char *address)
{
	struct addrinfo *parsed;
	int r = config_parse_address(address, &parsed);

	if (r >= 0) {
		r = listen_at(parsed);
		freeaddrinfo(parsed);
	}
	return r;
}

static void complain(const char *address, int error)
{
	log_line("cannot serve metrics at %s: %s. Set metrics.listen to a free port on an address of this node, and "
	         "reload",
	         address, strerror(-error));
}

int metrics_check(const char *address)
{
	auto_close int holder = siblings_connect(address);
	auto_close int listener = holder < 0 ? listen_on(address) : -1;

	if (holder >= 0 || listener >= 0)
		return 0;
	complain(address, listener);
	return listener;
}

/* Joins the daemon that has the port, or takes it. The abstract socket decides which of several gets to try. */
static int take_place(struct metrics *metrics)
{
	metrics->holder = siblings_connect(metrics->address);
	if (metrics->holder >= 0)
		return 0;
	auto_close int sibling_listener = siblings_listen(metrics->address);

	metrics->listener = sibling_listener < 0 ? sibling_listener : listen_on(metrics->address);
	if (metrics->listener < 0)
		return metrics->listener;
	metrics->sibling_listener = take_fd(&sibling_listener);
	return 0;
}

static char *gather(struct metrics *metrics)
{
	text_list texts = {0};

	VEC_PUSH(texts, exposition_of(metrics->server));
	siblings_ask(&metrics->siblings, &texts);
	char *merged = exposition_merge(texts.items, texts.count);

	VEC_FOREACH (text, texts)
		free(*text);
	free(texts.items);
	return merged;
}

/* The answer fits in the socket's buffer, so a client that does not read holds nothing up. */
static void send_answer(int fd, const char *status, const char *body, bool with_body)
{
	auto_free char *answer = xprintf("HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
	                                 "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
	                                 status, strlen(body), with_body ? body : "");

	setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){2 * strlen(answer)}, sizeof(int));
	send(fd, answer, strlen(answer), MSG_NOSIGNAL);
}

static void answer(struct metrics *metrics, struct client *client)
{
	char *rest = client->request;
	const char *method = strsep(&rest, " "), *target = strsep(&rest, " ?\r\n");
	bool is_get = strcmp(method, "GET") == 0;

	if (!target || !(is_get || strcmp(method, "HEAD") == 0)) {
		send_answer(client->fd, "400 Bad Request", "Ask with GET /metrics\n", true);
	} else if (strcmp(target, "/metrics") != 0) {
		send_answer(client->fd, "404 Not Found", "The metrics are at /metrics\n", is_get);
	} else {
		auto_free char *body = gather(metrics);

		send_answer(client->fd, "200 OK", body, is_get);
	}
}

static void hang_up(struct client *client)
{
	closep(&client->fd);
	client->fd = -1;
	client->size = 0;
}

static void receive(struct metrics *metrics, struct client *client)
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

/* Daemons come and go with the automounter, whether or not anyone scrapes. */
static void admit_sibling(struct metrics *metrics)
{
	int fd = siblings_accept(metrics->sibling_listener);

	for (size_t i = metrics->siblings.count; i--;) {
		if (poll(&(struct pollfd){metrics->siblings.items[i], 0, 0}, 1, 0) > 0) {
			close(metrics->siblings.items[i]);
			metrics->siblings.items[i] = metrics->siblings.items[--metrics->siblings.count];
		}
	}
	if (fd >= 0)
		VEC_PUSH(metrics->siblings, fd);
	else if (fd != -EPERM)
		sleep_for(PAUSE_AFTER_FAILURE);
}

static void answer_holder(struct metrics *metrics)
{
	auto_free char *text = recv(metrics->holder, &(char){0}, 1, 0) > 0 ? exposition_of(metrics->server) : NULL;

	if (text)
		siblings_answer(metrics->holder, text);
	else
		close(take_fd(&metrics->holder));
}

static void *serve(void *argument)
{
	struct metrics *metrics = argument;

	for (int failures = 0;;) {
		int r = metrics->listener < 0 && metrics->holder < 0 ? take_place(metrics) : 0;
		struct pollfd sources[OTHER_SOURCES + CLIENTS] = {{metrics->stop_event, POLLIN, 0},
		                                                  {metrics->listener, POLLIN, 0},
		                                                  {metrics->sibling_listener, POLLIN, 0},
		                                                  {metrics->holder, POLLIN, 0}};
		struct pollfd *clients = sources + OTHER_SOURCES;

		/* One failure may only mean that a sibling is starting or ending. */
		failures = r < 0 ? failures + 1 : 0;
		if (failures == 2)
			complain(metrics->address, r);
		for (size_t i = 0; i < CLIENTS; i++)
			clients[i] = (struct pollfd){metrics->clients[i].fd, POLLIN, 0};
		poll(sources, ARRAY_SIZE(sources),
		     !failures ? -1 : (failures < 2 ? PAUSE_AFTER_FAILURE : RETRY_INTERVAL) / MILLISECOND);
		if (sources[0].revents)
			return NULL;
		if (sources[2].revents)
			admit_sibling(metrics);
		if (sources[3].revents)
			answer_holder(metrics);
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
	closep(&metrics->listener);
	closep(&metrics->sibling_listener);
	closep(&metrics->holder);
	VEC_FOREACH (fd, metrics->siblings)
		close(*fd);
	free(metrics->siblings.items);
	free(metrics);
}

struct metrics *metrics_start(const char *address, const struct server *server)
{
	struct metrics *metrics = xcalloc(1, sizeof(*metrics));

	metrics->server = server;
	metrics->address = address;
	metrics->listener = metrics->sibling_listener = -1;
	for (size_t i = 0; i < CLIENTS; i++)
		metrics->clients[i].fd = -1;
	/* So that it can be scraped as soon as the mount serves. */
	take_place(metrics);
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
