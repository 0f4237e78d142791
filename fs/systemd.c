/* The protocol is one datagram, and stable. With libsystemd, the program would not start where that is missing. */
#include "fs/systemd.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cache/util/util.h"

void systemd_notify(const char *state)
{
	const char *path = getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	if (!path || (*path != '/' && *path != '@') || strlen(path) >= sizeof(address.sun_path))
		return;
	auto_close int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	memcpy(address.sun_path, path, strlen(path));
	if (*path == '@')
		address.sun_path[0] = '\0';
	if (sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
	           offsetof(struct sockaddr_un, sun_path) + strlen(path)) < 0)
		log_line("cannot tell systemd %s: %s", state, strerror(errno));
}
