#include "fs/siblings.h"

#include <poll.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 1024
#define PATIENCE SECOND

static int open_socket(const char *address, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "soakfs-metrics/%u/%s", geteuid(), address);
	return checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int siblings_listen(const char *address)
{
	struct sockaddr_un name;
	auto_close int fd = open_socket(address, &name);

	if (fd >= 0 && (bind(fd, (struct sockaddr *)&name, sizeof(name)) < 0 || listen(fd, BACKLOG) < 0))
		return -errno;
	return take_fd(&fd);
}

static bool is_own_user(int fd)
{
	struct ucred peer;

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) >= 0 && peer.uid == geteuid();
}

int siblings_accept(int listener)
{
	auto_close int fd = checked(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	return fd < 0 || is_own_user(fd) ? take_fd(&fd) : -EPERM;
}

int siblings_connect(const char *address)
{
	struct sockaddr_un name;
	auto_close int fd = open_socket(address, &name);

	if (fd >= 0 && connect(fd, (struct sockaddr *)&name, sizeof(name)) < 0)
		return -errno;
	return fd < 0 || is_own_user(fd) ? take_fd(&fd) : -EPERM;
}

void siblings_ask(sibling_list *siblings, text_list *answers)
{
	auto_free char *buffer = xrealloc(NULL, SIBLING_ANSWER_ROOM);
	int64_t end = monotonic_now() + PATIENCE;

	VEC_FOREACH (fd, *siblings) {
		/* An answer that came too late for the last scrape. */
		while (recv(*fd, buffer, 1, 0) > 0)
			continue;
		send(*fd, "", 1, MSG_NOSIGNAL);
	}
	for (size_t i = siblings->count; i--;) {
		poll(&(struct pollfd){siblings->items[i], POLLIN, 0}, 1, MAX(end - monotonic_now(), 0) / MILLISECOND);
		int64_t size = checked(recv(siblings->items[i], buffer, SIBLING_ANSWER_ROOM, 0));

		if (size > 0) {
			VEC_PUSH(*answers, xprintf("%.*s", (int)size, buffer));
		} else if (size != -EAGAIN) {
			close(siblings->items[i]);
			siblings->items[i] = siblings->items[--siblings->count];
		}
	}
}

void siblings_answer(int fd, const char *text)
{
	send(fd, text, strlen(text), MSG_NOSIGNAL);
}
