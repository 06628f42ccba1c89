// A library whose FUNCTION asks for one of NVIDIA's private tables; with MAIN, a program that calls it.
#include <cuda.h>

int FUNCTION(void);

#ifdef MAIN
int main(void) { return FUNCTION(); }
#else
int FUNCTION(void)
{
	const void *table = &table;
	const CUuuid id = {{0}};
	return cuGetExportTable(&table, &id) != CUDA_ERROR_NOT_SUPPORTED || table;
}
#endif
