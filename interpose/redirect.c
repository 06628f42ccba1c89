// Redirects a copy of NVIDIA's runtime to ours, by writing a jump over each of its functions before any has run.
// This happens ahead of all constructors, so it allocates nothing and makes system calls directly: other preloaded
// libraries wrap open and mmap, and are not ready yet.

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rcuda.h"

enum { PAGE = 4096 };

// Of both versions together.
enum {
	RUNTIME_FUNCTIONS = 0
#define DRIVER(...)
#define RUNTIME(...) +1
#include "symbols.gen.h"
};

struct __attribute__((packed)) jump {
	uint8_t load_rax[2];
	void *target;
	uint8_t jump_to_rax[2];
};

// An object's file, mapped, and the symbol table chosen from it.
struct file {
	const char *bytes;
	size_t size;
	const Elf64_Sym *symbols, *symbols_end;
	const char *names;
	size_t names_size;
};

// holds_runtime recognises the runtime, stripped or not, by C functions that little else imports together.
// It reads only what the dynamic loader has mapped, so other objects cost no system call.
static bool holds_runtime(const struct link_map *object)
{
	static const char *const marks[] = {"dlmopen", "dlvsym", "mkfifo", "nftw", "shm_open", "shmget"};
	uintptr_t tags[DT_JMPREL + 1] = {0};
	for (const Elf64_Dyn *d = object->l_ld; d && d->d_tag != DT_NULL; d++)
		if (d->d_tag > 0 && d->d_tag <= DT_JMPREL)
			tags[d->d_tag] = d->d_un.d_val;
	// The loader makes these addresses absolute only where the section is writable.
	uintptr_t base = tags[DT_SYMTAB] < object->l_addr ? object->l_addr : 0;
	const Elf64_Rela *imports = (const Elf64_Rela *)(base + tags[DT_JMPREL]);
	const Elf64_Sym *symbols = (const Elf64_Sym *)(base + tags[DT_SYMTAB]);
	const char *names = (const char *)(base + tags[DT_STRTAB]);
	int found = 0;
	for (size_t i = 0; i < tags[DT_PLTRELSZ] / sizeof *imports; i++) {
		const Elf64_Sym *s = &symbols[ELF64_R_SYM(imports[i].r_info)];
		for (size_t m = 0; s->st_shndx == SHN_UNDEF && m < sizeof marks / sizeof *marks; m++)
			found += names[s->st_name] == marks[m][0] && strcmp(names + s->st_name, marks[m]) == 0;
	}
	return found >= 4; // not all: the object's own code can move an import out of this table
}

// part returns a range of the file, or NULL if it lies outside.
static const void *part(const struct file *file, uint64_t offset, uint64_t size)
{
	return offset <= file->size && size <= file->size - offset ? file->bytes + offset : NULL;
}

static bool is_file_of(const struct file *file, const struct link_map *object)
{
	const Elf64_Ehdr *header = part(file, 0, sizeof *header);
	const Elf64_Phdr *segments = header ? part(file, header->e_phoff, header->e_phnum * sizeof *segments) : NULL;
	for (size_t i = 0; segments && i < header->e_phnum; i++)
		if (segments[i].p_type == PT_DYNAMIC)
			return object->l_addr + segments[i].p_vaddr == (uintptr_t)object->l_ld;
	return false;
}

static bool map_file(struct file *file, const char *path, const struct link_map *object)
{
	long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	file->size = syscall(SYS_lseek, fd, 0L, SEEK_END);
	file->bytes = (const char *)syscall(SYS_mmap, NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0L);
	syscall(SYS_close, fd);
	if (file->bytes == MAP_FAILED)
		return false;
	if (is_file_of(file, object))
		return true;
	syscall(SYS_munmap, file->bytes, file->size);
	return false;
}

static bool choose_table(struct file *file, uint32_t type)
{
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)file->bytes;
	const Elf64_Shdr *sections = part(file, header->e_shoff, header->e_shnum * sizeof *sections);
	for (size_t i = 0; sections && i < header->e_shnum; i++) {
		if (sections[i].sh_type != type || sections[i].sh_link >= header->e_shnum)
			continue;
		const Elf64_Shdr *names = &sections[sections[i].sh_link];
		file->symbols = part(file, sections[i].sh_offset, sections[i].sh_size);
		file->names = part(file, names->sh_offset, names->sh_size);
		if (!file->symbols || !file->names || !names->sh_size || file->names[names->sh_size - 1])
			return false;
		file->symbols_end = file->symbols + sections[i].sh_size / sizeof(Elf64_Sym);
		file->names_size = names->sh_size;
		return true;
	}
	return false;
}

// function_name returns the name of a function that the file defines, and "" for any other symbol.
static const char *function_name(const struct file *file, const Elf64_Sym *s)
{
	bool defined = ELF64_ST_TYPE(s->st_info) == STT_FUNC && s->st_shndx != SHN_UNDEF && s->st_name < file->names_size;
	return defined ? file->names + s->st_name : "";
}

// has_room reports whether a jump fits in a function, or in it and the padding that follows.
static bool has_room(const struct file *file, const Elf64_Sym *function)
{
	for (const Elf64_Sym *s = file->symbols; function->st_size < sizeof(struct jump) && s < file->symbols_end; s++)
		if (s->st_value > function->st_value && s->st_value - function->st_value < sizeof(struct jump) && *function_name(file, s))
			return false;
	return true;
}

// The functions to replace.
//
// The program's own functions may have the runtime's names, as the wrappers in NVIDIA's headers do, but then they are
// static, or the link would have failed. The runtime's are global or hidden, unless GNU ld has made them look static.
// It lists such symbols after those of every file, behind a file symbol that `strip -g` removes.
struct plan {
	const struct symbols *ours;
	const Elf64_Sym *demoted;         // where those symbols may begin
	uint32_t last[RUNTIME_FUNCTIONS]; // by row of ours, the index of the last symbol with its name
	uintptr_t start, end;
};

static bool looks_static(const Elf64_Sym *s)
{
	return ELF64_ST_BIND(s->st_info) == STB_LOCAL && ELF64_ST_VISIBILITY(s->st_other) == STV_DEFAULT;
}

// runtime_name is function_name for a symbol that could be the runtime's.
static const char *runtime_name(const struct file *file, const struct plan *plan, const Elf64_Sym *s)
{
	return s >= plan->demoted || !looks_static(s) ? function_name(file, s) : "";
}

static const struct symbol *namesake(const struct file *file, const struct plan *plan, const Elf64_Sym *s)
{
	const char *name = runtime_name(file, plan, s);
	return strncmp(name, "cuda", 4) == 0 || strncmp(name, "__cuda", 6) == 0 ? find_symbol(plan->ours, name) : NULL;
}

static const struct symbol *replacement(const struct file *file, const struct plan *plan, const Elf64_Sym *s)
{
	const struct symbol *ours = namesake(file, plan, s);
	return ours && (!looks_static(s) || &file->symbols[plan->last[ours - plan->ours->rows]] == s) ? ours : NULL;
}

// find_runtime reports whether the runtime's functions have their names.
static bool find_runtime(struct file *file, struct plan *plan)
{
	// A shared libcudart has only the second table.
	if (!choose_table(file, SHT_SYMTAB) && !choose_table(file, SHT_DYNSYM))
		return false;
	for (const Elf64_Sym *s = file->symbols, *group = s; s < file->symbols_end; s++) {
		if (ELF64_ST_TYPE(s->st_info) == STT_FILE)
			group = s;
		if (strcmp(function_name(file, s), "__cudaRegisterFatBinary") == 0)
			plan->demoted = looks_static(s) ? group : file->symbols_end;
	}
	return plan->demoted;
}

static const char *make_plan(struct file *file, struct plan *plan)
{
	*plan = (struct plan){.start = UINTPTR_MAX};
	if (!find_runtime(file, plan))
		return "it is stripped, so it cannot be redirected; keep its symbols, or link it with -cudart shared";
	bool is12 = false, is13 = false;
	for (const Elf64_Sym *s = file->symbols; s < file->symbols_end; s++) {
		is12 |= strcmp(runtime_name(file, plan, s), "cudaGetDeviceProperties_v2") == 0;
		is13 |= strcmp(runtime_name(file, plan, s), "cudaMemcpyBatchAsync") == 0;
	}
	if (!is12 && !is13)
		return "only the runtimes of CUDA 12 and 13 can be redirected";
	plan->ours = is12 ? &runtime12_symbols : &runtime13_symbols;
	for (const Elf64_Sym *s = file->symbols; s < file->symbols_end; s++) {
		const struct symbol *ours = namesake(file, plan, s);
		if (ours)
			plan->last[ours - plan->ours->rows] = s - file->symbols;
	}
	for (const Elf64_Sym *s = file->symbols; s < file->symbols_end; s++) {
		if (!replacement(file, plan, s))
			continue;
		if (!has_room(file, s))
			return "one of its functions is too short to redirect; link it with -cudart shared";
		if (s->st_value < plan->start)
			plan->start = s->st_value & -PAGE;
		if (s->st_value + sizeof(struct jump) > plan->end)
			plan->end = s->st_value + sizeof(struct jump);
	}
	return NULL;
}

static bool protect(const struct link_map *object, const struct plan *plan, int access)
{
	return syscall(SYS_mprotect, object->l_addr + plan->start, plan->end - plan->start, PROT_READ | PROT_EXEC | access) == 0;
}

static struct jump jump_to(void *target)
{
	return (struct jump){{0x48, 0xb8}, target, {0xff, 0xe0}};
}

// place_jumps reports whether the jumps were there already, and writes them if asked to.
static bool place_jumps(const struct link_map *object, const struct file *file, const struct plan *plan, bool write)
{
	bool present = true;
	for (const Elf64_Sym *s = file->symbols; s < file->symbols_end; s++) {
		const struct symbol *ours = replacement(file, plan, s);
		if (!ours)
			continue;
		struct jump *code = (struct jump *)(object->l_addr + s->st_value);
		present &= code->target == ours->function;
		if (write)
			*code = jump_to(ours->function);
	}
	return present;
}

// examine returns why NVIDIA's code in an object would run as things stood, and redirects it if asked to.
static const char *examine(const struct link_map *object, bool write)
{
	struct file file = {0};
	// The program has no name here, and /proc/self/exe is the dynamic loader if that was run as a command.
	bool mapped = *object->l_name ? map_file(&file, object->l_name, object)
				      : map_file(&file, "/proc/self/exe", object) || map_file(&file, (const char *)getauxval(AT_EXECFN), object);
	if (!mapped)
		return "its file cannot be read, so it cannot be redirected";
	struct plan plan;
	const char *problem = make_plan(&file, &plan);
	if (!problem && !protect(object, &plan, PROT_WRITE))
		problem = "the system forbids changing its code; link it with -cudart shared";
	if (!problem) {
		problem = place_jumps(object, &file, &plan, write)
				  ? "the program called a function of it that is newer than any that we know"
				  : "it was loaded out of our sight; start the program with `rcuda run`";
		protect(object, &plan, 0);
	}
	syscall(SYS_munmap, file.bytes, file.size);
	return problem;
}

static int refuse_communicator(void)
{
	enum { NCCL_INVALID_USAGE = 5 };
	static atomic_flag said;
	if (!atomic_flag_test_and_set(&said))
		say("NCCL cannot use a remote GPU: rcuda does not forward it");
	return NCCL_INVALID_USAGE;
}

// NCCL's kernels and threads share memory with each other's processes, which nothing here keeps in step. Every use of it
// needs a communicator.
static void stop_nccl(const struct link_map *object)
{
	struct file file = {0};
	if (!map_file(&file, object->l_name, object))
		return;
	bool named = choose_table(&file, SHT_DYNSYM);
	for (const Elf64_Sym *s = file.symbols; named && s < file.symbols_end; s++) {
		const struct plan plan = {.start = s->st_value & -PAGE, .end = s->st_value + sizeof(struct jump)};
		if (strncmp(function_name(&file, s), "ncclCommInit", 12) == 0 && has_room(&file, s) && protect(object, &plan, PROT_WRITE)) {
			*(struct jump *)(object->l_addr + s->st_value) = jump_to(refuse_communicator);
			protect(object, &plan, 0);
		}
	}
	syscall(SYS_munmap, file.bytes, file.size);
}

// redirect is silent, since the object may never use CUDA. It is also this library's ELF entry point, by which
// audit.c finds it.
void redirect(const struct link_map *object)
{
	int saved_errno = errno;
	if (holds_runtime(object))
		examine(object, true);
	if (strncmp(basename(object->l_name), "libnccl.so", 10) == 0)
		stop_nccl(object);
	errno = saved_errno;
}

// why_not_redirected returns NULL for an object with no runtime in it.
const char *why_not_redirected(const struct link_map *object)
{
	return holds_runtime(object) ? examine(object, false) : NULL;
}
