#pragma once

// say writes one line to stderr, with our name before it.
__attribute__((visibility("hidden"), format(printf, 1, 2))) void say(const char *format, ...);
