// Our lines on the program's stderr.

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "say.h"

void say(const char *format, ...)
{
	int saved_errno = errno;
	char line[1024] = "rcuda: ";
	size_t length = strlen(line);
	va_list args;
	va_start(args, format);
	vsnprintf(line + length, sizeof line - length, format, args);
	va_end(args);
	for (; line[length]; length++)
		if ((unsigned char)line[length] < ' ')
			line[length] = '?';
	line[length++] = '\n';
	while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
		continue;
	errno = saved_errno;
}
