#include "fs/handover.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

int handover_map(int fd, struct handover **ret_handover)
{
	uint32_t version = 0;

	if (pread(fd, &version, sizeof(version), 0) > 0 && version > HANDOVER_VERSION)
		return -EPROTONOSUPPORT;
	struct handover *handover = ftruncate(fd, sizeof(*handover)) < 0
	                                    ? MAP_FAILED
	                                    : mmap(NULL, sizeof(*handover), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (handover == MAP_FAILED)
		return -errno;
	handover->version = version ? version : HANDOVER_VERSION;
	*ret_handover = handover;
	return 0;
}

int channel_ask(int channel, struct message message, int fd)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	union rights rights = {
	        .header = {.cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
	struct msghdr header = {.msg_iov = &(struct iovec){&message, sizeof(message)},
	                        .msg_iovlen = 1,
	                        .msg_control = &rights,
	                        .msg_controllen = fd < 0 ? 0 : sizeof(rights)};
	int32_t result = -EPIPE;

	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	pthread_mutex_lock(&lock);
	if (TEMP_FAILURE_RETRY(sendmsg(channel, &header, MSG_NOSIGNAL)) > 0)
		TEMP_FAILURE_RETRY(recv(channel, &result, sizeof(result), 0));
	pthread_mutex_unlock(&lock);
	return result;
}

int channel_receive(int channel, struct message *ret_message, int *ret_fd)
{
	union rights rights = {0};
	struct msghdr header = {.msg_iov = &(struct iovec){ret_message, sizeof(*ret_message)},
	                        .msg_iovlen = 1,
	                        .msg_control = &rights,
	                        .msg_controllen = sizeof(rights)};

	*ret_fd = -1;
	if (TEMP_FAILURE_RETRY(recvmsg(channel, &header, 0)) != sizeof(*ret_message))
		return -EPIPE;
	if (CMSG_FIRSTHDR(&header))
		memcpy(ret_fd, CMSG_DATA(&rights.header), sizeof(*ret_fd));
	return 0;
}

void channel_answer(int channel, int32_t result)
{
	send(channel, &result, sizeof(result), MSG_NOSIGNAL);
}
