// What both ends of the bare socket use.
#include "socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

struct addrinfo* resolve(const char* address) {
  const char* colon = strrchr(address, ':');
  if (!colon || colon == address) fail("want HOST:PORT, not \"%.80s\"", address);
  number(colon + 1, 0, 65535);
  const size_t bracket = address[0] == '[' && colon[-1] == ']';
  char* host = strndup(address + bracket, (size_t)(colon - address) - 2 * bracket);
  struct addrinfo* found;
  const int status = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, &found);
  if (status) fail("%.80s: %s", address, gai_strerror(status));
  free(host);
  return found;
}

void prepareSocket(int fd, int seconds) {
  const struct timeval limit = {.tv_sec = seconds};
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

int sendAll(int fd, const void* head, size_t headSize, const void* body, size_t bodySize) {
  struct iovec parts[2] = {{(void*)head, headSize}, {(void*)body, bodySize}};
  while (parts[0].iov_len + parts[1].iov_len > 0) {
    ssize_t sent = sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return 0;
    for (struct iovec* part = parts; sent > 0; part++) {
      const size_t taken = (size_t)sent < part->iov_len ? (size_t)sent : part->iov_len;
      *part = (struct iovec){(char*)part->iov_base + taken, part->iov_len - taken};
      sent -= (ssize_t)taken;
    }
  }
  return 1;
}

int receiveAll(int fd, void* to, size_t size) {
  for (size_t have = 0; have < size;) {
    const ssize_t got = recv(fd, (char*)to + have, size - have, MSG_WAITALL);
    if (got == 0) errno = ECONNRESET;
    if (got > 0) have += (size_t)got;
    else if (errno != EINTR) return 0;
  }
  return 1;
}
