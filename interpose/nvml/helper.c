// The helper process, `rcuda nvml`. It answers each byte on its socket with lines of text and then an empty one, and ends
// when the socket closes.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nvml.h"

enum { STACK = 256 << 10 };

static int channel = -1;
static struct stat channel_file; // tells the channel from a file that has taken its number since
static char program[PATH_MAX + 32];

struct launch {
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	char **environment;
	char owner[16]; // this process's id
	int error;
};

static int launch_and_exit(void *argument)
{
	struct launch *l = argument;
	pid_t pid;
	l->error = posix_spawn(&pid, program, &l->actions, &l->attributes, (char *[]){"rcuda", "nvml", l->owner, NULL}, l->environment);
	return 0;
}

// launch_orphan goes through a child that ends at once and raises no signal, so the program gets no SIGCHLD and never
// waits for a child that it did not start.
static int launch_orphan(struct launch *l)
{
	char *stack = malloc(STACK);
	if (!stack)
		return ENOMEM;
	sigset_t all, mask;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	pid_t child = clone(launch_and_exit, stack + STACK, CLONE_VM | CLONE_VFORK, l);
	if (child < 0)
		l->error = errno;
	else
		waitpid(child, NULL, __WCLONE);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	free(stack);
	return l->error;
}

// plain_environment leaves out the libraries that are meant for the program.
static char **plain_environment(void)
{
	size_t count = 0;
	while (environ && environ[count])
		count++;
	char **list = calloc(count + 1, sizeof *list), **next = list;
	for (size_t i = 0; list && i < count; i++)
		if (strncmp(environ[i], "LD_PRELOAD=", 11) != 0 && strncmp(environ[i], "LD_AUDIT=", 9) != 0)
			*next++ = environ[i];
	return list;
}

// launch gives the helper nothing of the program's but socket: no other descriptor, and no terminal.
static int launch(int socket)
{
	struct launch l = {.environment = plain_environment(), .error = EINTR};
	snprintf(l.owner, sizeof l.owner, "%d", getpid());
	sigset_t none;
	sigemptyset(&none);
	posix_spawnattr_init(&l.attributes);
	posix_spawnattr_setsigmask(&l.attributes, &none);
	posix_spawnattr_setflags(&l.attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&l.actions);
	bool ready = l.environment && posix_spawn_file_actions_adddup2(&l.actions, socket, STDIN_FILENO) == 0 &&
		     posix_spawn_file_actions_adddup2(&l.actions, STDIN_FILENO, STDOUT_FILENO) == 0 &&
		     posix_spawn_file_actions_addopen(&l.actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
		     posix_spawn_file_actions_addclosefrom_np(&l.actions, STDERR_FILENO + 1) == 0;
	int error = ready ? launch_orphan(&l) : ENOMEM;
	posix_spawn_file_actions_destroy(&l.actions);
	posix_spawnattr_destroy(&l.attributes);
	free(l.environment);
	return error;
}

// This runs at loading, since the program may later change directory.
__attribute__((constructor)) static void find_program(void)
{
	Dl_info info;
	char *file = dladdr(program, &info) ? realpath(info.dli_fname, NULL) : NULL;
	if (file)
		snprintf(program, sizeof program, "%.*s../../bin/rcuda", (int)(basename(file) - file), file);
	free(file);
}

static int start_helper(void)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return errno;
	int error = fstat(ends[0], &channel_file) == 0 ? launch(ends[1]) : errno;
	close(ends[1]);
	if (error)
		close(ends[0]);
	else
		channel = ends[0];
	return error;
}

static bool have_channel(void)
{
	struct stat file;
	return channel >= 0 && fstat(channel, &file) == 0 && file.st_dev == channel_file.st_dev && file.st_ino == channel_file.st_ino;
}

void dismiss_helper(void)
{
	if (have_channel())
		close(channel);
	channel = -1;
}

static char *exchange(void)
{
	if (!have_channel() || TEMP_FAILURE_RETRY(send(channel, "\n", 1, MSG_NOSIGNAL)) != 1)
		return NULL;
	char *text = NULL;
	for (size_t length = 0, size = 0;;) {
		if (length + 1 >= size) {
			char *larger = realloc(text, size = 2 * size + 4096);
			if (!larger)
				break;
			text = larger;
		}
		ssize_t n = TEMP_FAILURE_RETRY(recv(channel, text + length, size - length - 1, 0));
		if (n <= 0)
			break;
		text[length += n] = '\0';
		if (length >= 2 && strcmp(text + length - 2, "\n\n") == 0)
			return text;
	}
	free(text);
	return NULL;
}

char *ask_helper(const char **problem)
{
	static char message[sizeof program + 128];
	char *answer = exchange();
	if (answer)
		return answer;
	dismiss_helper();
	int error = start_helper();
	if (!error && (answer = exchange()))
		return answer;
	snprintf(message, sizeof message, "cannot run %s: %s", program, error ? strerror(error) : "it ended without an answer");
	*problem = message;
	return NULL;
}
