// The bare socket's protocol: a request, the bytes of an upload, and then a reply or the bytes of a download.
#pragma once

#include <netdb.h>

#include "probe.h"

#define REQUEST_MAGIC 0x31626372  // "rcb1", whose digit is the protocol's version

enum { CALL, RESERVE, UPLOAD, DOWNLOAD };
enum { DONE = 0x656e6f64, NO_ROOM = 0x6c6c7566 };  // unlike anything that another kind of server would say

// Messages fill a cache line, so that the bytes of copies stay aligned in the kernel's buffers. Otherwise some
// processors copy them at half the speed, and the baseline would be too easy to beat.
struct request {
  uint32_t magic, operation;
  uint64_t size;
  char padding[48];
};

struct reply {
  uint32_t status;
  char padding[60];
};

// Takes HOST:PORT or [HOST]:PORT, and ends the program if that names nothing.
struct addrinfo* resolve(const char* address);

// Turns off Nagle's algorithm, and limits how long one send or receive may wait.
void prepareSocket(int fd, int seconds);

// These block, and return 0 if the connection failed or ended first.
int sendAll(int fd, const void* head, size_t headSize, const void* body, size_t bodySize);
int receiveAll(int fd, void* to, size_t size);
