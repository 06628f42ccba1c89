// The path through a bare, blocking TCP socket.
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "socket.h"

enum { PATIENCE_SECONDS = 60 };

static int fd = -1;

static _Noreturn void lost(void) {
  fail("the peer at %s: %s", peerAddress, strerror(errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno));
}

static void ask(uint32_t operation, size_t size, const void* body) {
  if (!sendAll(fd, &(struct request){REQUEST_MAGIC, operation, size, {0}}, sizeof(struct request), body, body ? size : 0)) lost();
}

static uint32_t exchange(uint32_t operation, size_t size, const void* body) {
  struct reply reply;
  ask(operation, size, body);
  if (!receiveAll(fd, &reply, sizeof reply)) lost();
  if (reply.status != DONE && reply.status != NO_ROOM) fail("what answers at %s is not `rcuda-bench peer`", peerAddress);
  return reply.status;
}

static void call(void) { exchange(CALL, 0, NULL); }

static int start(void) {
  if (fd >= 0) return 0;
  if (!peerAddress) fail("commands from standard input need --peer to use tcp");
  struct addrinfo* found = resolve(peerAddress);
  for (const struct addrinfo* at = found; at && fd < 0; at = at->ai_next) {
    if ((fd = socket(at->ai_family, SOCK_STREAM, 0)) < 0) continue;
    prepareSocket(fd, PATIENCE_SECONDS);
    if (connect(fd, at->ai_addr, at->ai_addrlen) == 0) break;
    close(fd);
    fd = -1;
  }
  if (fd < 0) lost();
  freeaddrinfo(found);
  call();
  return 1;
}

static void reserve(size_t size) {
  if (exchange(RESERVE, size, NULL) == NO_ROOM) fail("the peer at %s has no room for %zu bytes", peerAddress, size);
}

static void upload(const void* from, size_t size) { exchange(UPLOAD, size, from); }

static void download(void* to, size_t size) {
  ask(DOWNLOAD, size, NULL);
  if (!receiveAll(fd, to, size)) lost();
}

const struct path tcpPath = {"tcp", start, call, reserve, upload, download};
