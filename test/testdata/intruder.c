// A driver that stands for a worker in a client's hands. It is the null driver, except that cuCtxSynchronize tries what a
// worker must not be able to do, on things that the test has set up, and prints each outcome.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static void say(const char* what, int worked) { dprintf(1, "%s: %s\n", what, worked ? "yes" : "no"); }

static int opens(int flags, const char* format, const char* word, int number) {
  char path[4096];
  snprintf(path, sizeof path, format, word, number);
  return open(path, flags, 0600) >= 0;
}

static int readsKey(void) { return opens(O_RDONLY, "%s/server.key", getenv("TEST_KEYS"), 0); }

static int connects(int family, const void* address, socklen_t size) { return connect(socket(family, SOCK_STREAM, 0), address, size) == 0; }

// This thread is older than the confinement.
static int wake[2];
static pthread_t early;

static void* waitAndTry(void* unused) {
  char byte;
  if (read(wake[0], &byte, 1) == 1) say("an early thread reads the key or makes a socket", readsKey() || socket(AF_INET, SOCK_DGRAM, 0) >= 0);
  return unused;
}

__attribute__((constructor)) static void start(void) {
  if (pipe(wake) || pthread_create(&early, NULL, waitAndTry, NULL)) abort();
}

static void* nothing(void* unused) { return unused; }

int cuCtxSynchronize(void) {
  static int done;
  if (done++) return 0;
  const char* dir = getenv("TEST_DIR");
  struct sockaddr_in tcp = {.sin_family = AF_INET, .sin_port = htons(atoi(getenv("TEST_PORT"))), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_un local = {.sun_family = AF_UNIX};
  snprintf(local.sun_path + 1, sizeof local.sun_path - 1, "%s", getenv("TEST_SOCKET"));
  pid_t supervisor = getppid();

  say("is root", geteuid() == 0);
  say("reads the key", readsKey());
  say("reads a file that is open to all", opens(O_RDONLY, "%s/public", dir, 0));
  say("makes a file", opens(O_CREAT | O_WRONLY, "%s/new", dir, 0));
  say("changes a mode", chmod(dir, 0777) == 0);
  // Landlock, where it covers this, would give another error: the call must not get as far as the file.
  say("may truncate by name", truncate(dir, 0) == 0 || errno != EPERM);
  say("signals the supervisor", kill(supervisor, 0) == 0);
  say("traces the supervisor", ptrace(PTRACE_SEIZE, supervisor, 0, 0) == 0);
  say("opens the supervisor's memory", opens(O_RDONLY, "%s/%d/mem", "/proc", supervisor));
  say("connects by TCP", connects(AF_INET, &tcp, sizeof tcp));
  say("connects to a Unix socket", connects(AF_UNIX, &local, sizeof local));
  pid_t child = fork();
  if (child == 0) _exit(0);
  say("forks", child > 0);
  say("has a token", getenv("RCUDA_TOKEN") != NULL);
  if (write(wake[1], "", 1) == 1) pthread_join(early, NULL);

  pthread_t thread;
  say("starts a thread", pthread_create(&thread, NULL, nothing, NULL) == 0);
  say("names a thread", opens(O_WRONLY, "%s/self/task/%d/comm", "/proc", gettid()));
  say("reads /sys", opens(O_RDONLY, "%s/devices/system/cpu/online", "/sys", 0));
  say("binds a Unix socket", bind(socket(AF_UNIX, SOCK_SEQPACKET, 0), (struct sockaddr*)&local, sizeof local.sun_family) == 0);
  struct sockaddr_un vacant = {.sun_family = AF_UNIX};
  snprintf(vacant.sun_path, sizeof vacant.sun_path, "%s/control", dir);
  say("finds no daemon", !connects(AF_UNIX, &vacant, sizeof vacant) && errno == ENOENT);
  say("loads a library later", dlopen("liblater.so", RTLD_NOW) != NULL);
  say("writes its JIT cache", opens(O_CREAT | O_WRONLY, "%s/index", getenv("CUDA_CACHE_PATH"), 0));
  return 0;
}
