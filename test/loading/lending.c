// With SERVER, a cuRAND and a cuFFT that lend out their memory and hold on to the caller's. Without, a program that uses them.
#include <cufftXt.h>
#include <curand.h>
#include <stdio.h>
#include <string.h>

#define DIMENSIONS 20000
#define DEVICE_ADDRESS 0x7a1234567800

#ifdef SERVER

curandStatus_t curandGetDirectionVectors64(curandDirectionVectors64_t *vectors[], curandDirectionVectorSet_t set) {
  static curandDirectionVectors64_t table[DIMENSIONS];
  if (set < CURAND_DIRECTION_VECTORS_64_JOEKUO6) return CURAND_STATUS_OUT_OF_RANGE;
  table[0][0] = 1, table[DIMENSIONS - 1][63] = set;
  *vectors = table;
  return 0;
}

curandStatus_t curandCreatePoissonDistribution(double lambda, curandDiscreteDistribution_t *distribution) {
  *distribution = (void *)(DEVICE_ADDRESS + (size_t)lambda);
  return 0;
}

curandStatus_t curandDestroyDistribution(curandDiscreteDistribution_t distribution) {
  return distribution == (void *)DEVICE_ADDRESS + 8 ? 0 : CURAND_STATUS_NOT_INITIALIZED;
}

static const char *name, *code;
static void **data;

cufftResult cufftCreate(cufftHandle *plan) { return *plan = 5, 0; }

cufftResult cufftXtSetJITCallback(cufftHandle plan, const char *symbol, const void *fatbin, size_t size, cufftXtCallbackType type, void **info) {
  name = symbol, code = fatbin, data = info;
  return plan == 5 && size == 8 && type == CUFFT_CB_ST_REAL ? 0 : CUFFT_INVALID_VALUE;
}

cufftResult cufftMakePlanMany(cufftHandle plan, int rank, int *n, int *in, int istride, int idist, int *out, int ostride, int odist,
                              cufftType type, int batch, size_t *size) {
  *size = !strcmp(name, "store") + 10 * !memcmp(code, "LTO code", 8) + 100 * (*data == (void *)DEVICE_ADDRESS);
  return 0;
}

#else

int main(void) {
  curandDirectionVectors64_t *plain, *scrambled, *again;
  printf("%d", curandGetDirectionVectors64(&plain, CURAND_DIRECTION_VECTORS_32_JOEKUO6));
  printf(" %d", curandGetDirectionVectors64(&plain, CURAND_DIRECTION_VECTORS_64_JOEKUO6));
  printf(" %d", curandGetDirectionVectors64(&scrambled, CURAND_SCRAMBLED_DIRECTION_VECTORS_64_JOEKUO6));
  printf(" %d", curandGetDirectionVectors64(&again, CURAND_DIRECTION_VECTORS_64_JOEKUO6));
  printf(", tables %llu %llu %llu %d\n", plain[0][0], plain[DIMENSIONS - 1][63], scrambled[DIMENSIONS - 1][63], again == plain);

  curandDiscreteDistribution_t distribution;
  printf("%d", curandCreatePoissonDistribution(8, &distribution));
  printf(" %d, distribution %p\n", curandDestroyDistribution(distribution), (void *)distribution);

  cufftHandle plan;
  void *data = (void *)DEVICE_ADDRESS;
  int n[] = {2, 3, 4};
  size_t size;
  printf("%d", cufftCreate(&plan));
  printf(" %d", cufftXtSetJITCallback(plan, "store", "LTO code", 8, CUFFT_CB_ST_REAL, &data));
  printf(" %d", cufftMakePlanMany(plan, 3, n, n, 1, 24, n, 1, 24, CUFFT_C2R, 1, &size));
  printf(", callback %zu\n", size);
}

#endif
