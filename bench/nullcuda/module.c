// Modules. A launch carries as many bytes as its kernel's parameters, so their layout is read from the PTX.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "nullcuda.h"

#define MAX_PARAMETER_BYTES 32764

struct function {
  struct function* next;
  char* name;
  size_t count;
  struct {
    size_t offset, size;
  } parameters[];
};

struct module {
  struct function* functions;
};

// Comments and strings may hold anything, so they become spaces.
static void blank(char* text) {
  while (*(text += strcspn(text, "/\""))) {
    const char* closer = *text == '"' ? "\"" : text[1] == '/' ? "\n" : text[1] == '*' ? "*/" : NULL;
    if (!closer) {
      text++;
      continue;
    }
    const char* end = strstr(text + 1 + (*text == '/'), closer);
    const size_t length = end ? (size_t)(end - text) + strlen(closer) : strlen(text);
    memset(text, ' ', length);
    text += length;
  }
}

// Reads one declaration, such as ".param .align 8 .b8 name[24]", up to its comma or parenthesis.
// The size is 0 if the declaration makes no sense.
static const char* readParameter(const char* at, size_t* size, size_t* alignment) {
  size_t element = 0, count = 1, stated = 0;
  int pointer = 0;  // after .ptr, .align describes what is pointed to
  for (; *at && *at != ',' && *at != ')'; at++) {
    if (*at == '[') count = strtoul(at + 1, NULL, 0);
    if (*at != '.') continue;
    if (!strncmp(at, ".ptr", 4)) pointer = 1;
    if (!strncmp(at, ".align", 6) && !pointer) stated = strtoul(at + 6, NULL, 0);
    if (at[1] && strchr("bsuf", at[1]) && isdigit((unsigned char)at[2])) element = strtoul(at + 2, NULL, 10) / 8;
  }
  *alignment = stated ? stated : element;
  *size = element <= 16 && count <= MAX_PARAMETER_BYTES && stated <= MAX_PARAMETER_BYTES ? element * count : 0;
  return at;
}

// Adds the kernel whose name follows `at`.
static int readEntry(struct module* module, const char* at) {
  static const char space[] = " \t\r\n";
  const char* name = at + strspn(at, space);
  const size_t nameLength = strcspn(name, " \t\r\n({");
  at = name + nameLength + strspn(name + nameLength, space);
  size_t count = 0;
  if (*at == '(' && at[1 + strspn(at + 1, space)] != ')')
    for (const char* c = at; *c == '(' || *c == ','; c += 1 + strcspn(c + 1, ",)")) count++;

  struct function* function = malloc(sizeof *function + count * sizeof *function->parameters);
  if (!function) return OUT_OF_MEMORY;
  *function = (struct function){module->functions, strndup(name, nameLength), count};
  module->functions = function;
  if (!function->name) return OUT_OF_MEMORY;
  for (size_t i = 0, offset = 0, size, alignment; i < count; i++, offset += size) {
    at = readParameter(at + 1, &size, &alignment);
    if (size == 0 || !*at) return INVALID_PTX;
    offset = (offset + alignment - 1) / alignment * alignment;
    if (offset + size > MAX_PARAMETER_BYTES) return INVALID_PTX;
    function->parameters[i].offset = offset;
    function->parameters[i].size = size;
  }
  return SUCCESS;
}

API cuModuleUnload(struct module* module) {
  for (struct function *function = module->functions, *next; function; function = next) {
    next = function->next;
    free(function->name);
    free(function);
  }
  free(module);
  return SUCCESS;
}

API cuModuleLoadData(struct module** out, const char* image) {
  static const char keyword[] = ".entry";
  struct module* module = calloc(1, sizeof *module);
  if (!module) return OUT_OF_MEMORY;
  int status = SUCCESS;
  char* text = textOf(image);
  if (text) {
    blank(text);
    for (const char* at = text; status == SUCCESS && (at = strstr(at, keyword));)
      status = readEntry(module, at += sizeof keyword - 1);
    free(text);
  } else {
    status = NO_BINARY_FOR_GPU;
  }
  if (status == SUCCESS) return GIVE(out, module);
  cuModuleUnload(module);
  return status;
}

API cuModuleLoadDataEx(struct module** out, const char* image, unsigned count, int* options, void** values) {
  return count ? NOT_SUPPORTED : cuModuleLoadData(out, image);
}

API cuModuleGetFunction(struct function** out, const struct module* module, const char* name) {
  for (struct function* function = module->functions; function; function = function->next)
    if (!strcmp(name, function->name)) return GIVE(out, function);
  return NOT_FOUND;
}

API cuModuleGetFunctionCount(unsigned* out, const struct module* module) {
  unsigned count = 0;
  for (const struct function* function = module->functions; function; function = function->next) count++;
  return GIVE(out, count);
}

API cuModuleEnumerateFunctions(struct function** out, unsigned room, const struct module* module) {
  if (!out) return INVALID_VALUE;
  for (struct function* function = module->functions; function && room > 0; function = function->next, room--) *out++ = function;
  return SUCCESS;
}

API cuFuncLoad(const struct function* function) { return SUCCESS; }
API cuFuncGetName(const char** name, const struct function* function) { return GIVE(name, function->name); }

API cuFuncGetParamInfo(const struct function* function, size_t index, size_t* offset, size_t* size) {
  if (index >= function->count) return INVALID_VALUE;
  if (size) *size = function->parameters[index].size;
  return GIVE(offset, function->parameters[index].offset);
}

// Indexed by CUfunction_attribute. A kernel that never runs uses no registers and no memory.
static const int attributes[16] = {[0] = MAX_THREADS_PER_BLOCK, [6] = ARCH, [8] = SHARED_MEMORY_PER_BLOCK};

API cuFuncGetAttribute(int* value, unsigned attribute, const struct function* function) {
  return attribute < sizeof attributes / sizeof *attributes ? GIVE(value, attributes[attribute]) : INVALID_VALUE;
}
