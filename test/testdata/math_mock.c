// A cuBLAS, cuBLASLt and cuFFT that tell math_state.c what has reached them.

#include <stdlib.h>

enum { INVALID_VALUE = 7, FAST_ACCUM = 25 };

static int override, strays;
static void *stream, *streams[2];

int cublasCreate_v2(void **handle)
{
	const char *text = getenv("NVIDIA_TF32_OVERRIDE");
	override = getenv("CUBLASLT_LOG_FILE") ? -2 : text ? atoi(text) : -1;
	*handle = malloc(1);
	return 0;
}

int cublasSetStream_v2(void *handle, void *to) { return stream = to, 0; }

// n names a thread, whose work belongs in one stream that the other's is never in.
int cublasSscal_v2(void *handle, int n)
{
	streams[n] = streams[n] ? streams[n] : stream;
	strays += streams[n] != stream || streams[!n] == stream;
	return 0;
}

int cublasIsamax_v2(void *handle, int n, void *x, int step, int *result) { return *result = override, 0; }
int cublasIsamin_v2(void *handle, int n, void *x, int step, int *result) { return *result = strays, 0; }

int cublasLtMatmulDescCreate(void **descriptor) { return *descriptor = malloc(1), 0; }
int cublasLtMatrixLayoutCreate(void **descriptor) { return *descriptor = malloc(1), 0; }
int cublasLtMatmulDescDestroy(void) { return 0; }
int cublasLtMatrixLayoutDestroy(void) { return 0; }
int cublasLtMatmulDescSetAttribute(void *descriptor, int attribute) { return attribute == FAST_ACCUM ? INVALID_VALUE : 0; }
int cublasLtMatmulAlgoCheck(void) { return 0; }

int cufftEstimateMany(int rank, int *n, int *in, int in_step, int in_distance, int *out, int out_step, int out_distance, int type, int batch,
		      size_t *size)
{
	return *size = n[0], 0;
}
