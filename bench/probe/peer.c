// The far end of the bare socket. Each connection has a thread, and a buffer that stands for device memory.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "socket.h"

enum { MAX_CONNECTIONS = 300, GREETING_SECONDS = 30, IDLE_SECONDS = 600 };
#define MAX_HELD_BYTES ((size_t)2 << 30)  // by all connections together

static atomic_int connections;
static atomic_size_t held;

struct buffer {
  char* bytes;
  size_t size;
};

static void release(struct buffer* buffer) {
  if (buffer->bytes) munmap(buffer->bytes, buffer->size);
  held -= buffer->size;
  *buffer = (struct buffer){0};
}

// The bytes start as zeros, so that no client sees another's.
static uint32_t grow(struct buffer* buffer, size_t size) {
  if (size <= buffer->size) return DONE;
  if (size > MAX_HELD_BYTES) return NO_ROOM;
  release(buffer);
  if ((held += buffer->size = size) <= MAX_HELD_BYTES && (buffer->bytes = mapPages(size))) return DONE;
  release(buffer);
  return NO_ROOM;
}

static int answer(int fd, struct buffer* buffer) {
  struct request request;
  struct reply reply = {.status = DONE};
  if (!receiveAll(fd, &request, sizeof request) || request.magic != REQUEST_MAGIC || request.operation > DOWNLOAD) return 0;
  if (request.operation == RESERVE) reply.status = grow(buffer, request.size);
  else if (request.size > buffer->size) return 0;
  if (request.operation == DOWNLOAD) return sendAll(fd, buffer->bytes, request.size, NULL, 0);
  if (request.operation == UPLOAD && !receiveAll(fd, buffer->bytes, request.size)) return 0;
  return sendAll(fd, &reply, sizeof reply, NULL, 0);
}

static void* converse(void* argument) {
  const int fd = (int)(intptr_t)argument;
  struct buffer buffer = {0};
  prepareSocket(fd, GREETING_SECONDS);
  if (answer(fd, &buffer))
    for (prepareSocket(fd, IDLE_SECONDS); answer(fd, &buffer);) continue;
  release(&buffer);
  close(fd);
  connections--;
  return NULL;
}

static _Noreturn void serve(int listener) {
  for (;;) {
    pthread_t thread;
    const int fd = accept(listener, NULL, NULL);
    if (fd < 0) {
      usleep(10000);  // out of descriptors, most likely
    } else if (++connections <= MAX_CONNECTIONS && !pthread_create(&thread, NULL, converse, (void*)(intptr_t)fd)) {
      pthread_detach(thread);
    } else {
      close(fd);
      connections--;
    }
  }
}

static char bound[NI_MAXHOST + NI_MAXSERV + 3];

static int listenOn(const char* address) {
  struct addrinfo* at = resolve(address);
  char host[NI_MAXHOST], port[NI_MAXSERV];
  const int fd = socket(at->ai_family, SOCK_STREAM, 0);
  if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) || bind(fd, at->ai_addr, at->ai_addrlen) ||
      listen(fd, MAX_CONNECTIONS) || getsockname(fd, at->ai_addr, &at->ai_addrlen) ||
      getnameinfo(at->ai_addr, at->ai_addrlen, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV))
    fail("listening on %.80s: %s", address, strerror(errno));
  snprintf(bound, sizeof bound, at->ai_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
  freeaddrinfo(at);
  return fd;
}

void runPeer(const char* address) {
  const int listener = listenOn(address);
  printf("listening on %s\n", bound);
  fflush(stdout);
  serve(listener);
}

const char* forkPeer(void) {
  const int listener = listenOn("127.0.0.1:0");
  const pid_t parent = getpid(), child = fork();
  if (child < 0) fail("starting a peer: %s", strerror(errno));
  if (child == 0) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent) _exit(EXIT_FAILURE);
    serve(listener);
  }
  close(listener);
  return bound;
}
