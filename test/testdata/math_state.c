// usage: math_state CASE. Prints what math_mock.c made of the case's calls.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cufft.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cublasHandle_t handle;

// Each pair of sizes has the bits of an address in the allocation.
static void sizes(void)
{
	char *memory;
	cudaMalloc((void **)&memory, 4096);
	for (int i = 1; i <= 2; i++) {
		char *address = memory + 1024 * i;
		int n[2];
		size_t size = 0;
		memcpy(n, &address, sizeof n);
		cufftEstimateMany(2, n, NULL, 1, 0, NULL, 1, 0, CUFFT_C2C, 1, &size);
		printf("%d ", size == (size_t)n[0]);
	}
}

static void rejected(void)
{
	cublasLtMatmulDesc_t product;
	cublasLtMatrixLayout_t layout;
	cublasLtMatmulAlgo_t algorithm = {0};
	cublasLtMatmulHeuristicResult_t result;
	cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
	cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 1, 1, 1);
	for (int i = 0; i < 4; i++) {
		int8_t fast = i < 3;
		algorithm.data[0] = i; // so that no answer is remembered
		cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof fast);
		printf("%d ", cublasLtMatmulAlgoCheck((cublasLtHandle_t)handle, product, layout, layout, layout, layout, &algorithm, &result));
	}
}

static void variables(void)
{
	setenv("CUBLASLT_LOG_FILE", "log", 1);
	for (int i = 0, seen = 9; i < 2; i++) {
		cublasIsamax(handle, 1, NULL, 1, &seen);
		printf("%d ", seen);
		setenv("NVIDIA_TF32_OVERRIDE", "1", 1);
		cublasCreate(&handle);
	}
}

static void *scale(void *which)
{
	const float alpha = 1;
	for (int i = 0; i < 20000; i++)
		cublasSscal(handle, which != NULL, &alpha, NULL, 1);
	return NULL;
}

static void threads(void)
{
	pthread_t other;
	int strays = -1;
	cublasSetStream(handle, cudaStreamPerThread);
	pthread_create(&other, NULL, scale, &strays);
	scale(NULL);
	pthread_join(other, NULL);
	cublasIsamin(handle, 1, NULL, 1, &strays);
	printf("%d ", strays);
}

int main(int argc, char **argv)
{
	if (argc != 2 || cublasCreate(&handle))
		return 1;
#define CASE(name) \
	if (strcmp(argv[1], #name) == 0) \
	name()
	CASE(sizes);
	CASE(rejected);
	CASE(variables);
	CASE(threads);
	return 0;
}
