// librcuda-audit.so, for LD_AUDIT: it sees the loads that preloading cannot. It lives in a namespace of its own and
// holds no CUDA state.

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

// Names that begin with a prefix, such as libcuda.so.580.65, load the file of that SONAME beside this one.
static const struct {
	const char *prefix, *soname;
} libraries[] = {
	{"libcuda.so", "libcuda.so.1"},
	{"libcudart.so.12", "libcudart.so.12"},
	{"libcudart.so.13", "libcudart.so.13"},
	{"libnvidia-ml.so", "libnvidia-ml.so.1"},
#define SONAME(name) {#name, #name},
#define FUNCTION(...)
#include "libraries.gen.h"
};

enum { LIBRARIES = sizeof libraries / sizeof *libraries };

static char origin[PATH_MAX];
static const struct link_map *preloaded;
static void (*redirect)(const struct link_map *);

EXPORT unsigned la_version(unsigned version)
{
	Dl_info info;
	void *self;
	if (!dladdr1(libraries, &info, &self, RTLD_DL_LINKMAP) || dlinfo(self, RTLD_DI_ORIGIN, origin) != 0)
		return 0;
	return version < LAV_CURRENT ? version : LAV_CURRENT;
}

// ours returns the path of the library that stands in for a file, or NULL.
static char *ours(const char *file)
{
	static char paths[LIBRARIES][PATH_MAX];
	for (size_t i = 0; i < LIBRARIES; i++) {
		size_t length = strlen(libraries[i].prefix);
		if (strncmp(file, libraries[i].prefix, length) == 0 && (file[length] == '\0' || file[length] == '.'))
			return snprintf(paths[i], PATH_MAX, "%s/%s", origin, libraries[i].soname) < PATH_MAX ? paths[i] : NULL;
	}
	return NULL;
}

EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag)
{
	(void)cookie;
	static char target[PATH_MAX];
	const char *file = basename(name), *suffix = strrchr(file, '.');
	if (strncmp(file, "libcu", 5) != 0 && strncmp(file, "libnvidia-ml.", 13) != 0)
		return (char *)name;
	char *path = flag == LA_SER_ORIG ? ours(file) : NULL;
	// A name without a version, such as /usr/local/cuda/lib64/libcublas.so, is a link that leads to one.
	if (!path && file != name && suffix && strcmp(suffix, ".so") == 0 && realpath(name, target))
		path = ours(basename(target));
	return path ? path : (char *)name;
}

// The loader calls this when an object is mapped, before it is relocated and before its constructors run.
EXPORT unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie)
{
	(void)cookie;
	if (redirect)
		redirect(object);
	else if (namespace == LM_ID_BASE && strcmp(basename(object->l_name), "librcuda.so") == 0)
		preloaded = object;
	return 0;
}

// Once the program's first objects are in place, librcuda.so can run. Its constructor deals with those itself.
EXPORT void la_activity(uintptr_t *cookie, unsigned flag)
{
	static bool started;
	if (started || flag != LA_ACT_CONSISTENT || *((const struct link_map *)*cookie)->l_name)
		return;
	started = true;
	if (preloaded)
		redirect = (void (*)(const struct link_map *))(preloaded->l_addr + ((const Elf64_Ehdr *)preloaded->l_addr)->e_entry);
}
