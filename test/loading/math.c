// usage: math [LIBRARY]. Uses cuBLAS as it is linked, or else opens LIBRARY. Prints the status of each step.

#include <cublas_v2.h>
#include <dlfcn.h>
#include <stdio.h>

#ifdef LINKED
#define FIND(name) name
#else
#define FIND(name) ((__typeof__(&name))dlsym(library, #name))
#endif

int main(int argc, char **argv)
{
	void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
	if (argc > 1 && !library)
		return puts(dlerror()), 1;
	cublasHandle_t handle;
	int version = 0, status = FIND(cublasCreate_v2)(&handle);
	printf("create %d\n", status);
	if (status)
		return 0;
	const float alpha = 1;
	printf("scal %d\n", FIND(cublasSscal_v2)(handle, 0, &alpha, NULL, 1));
	printf("version %d\n", FIND(cublasGetVersion_v2)(handle, &version));
	status = FIND(cublasGetVersion_v2)(handle, &version);
	printf("again %d, major %d\n", status, version / 10000);
	return 0;
}
