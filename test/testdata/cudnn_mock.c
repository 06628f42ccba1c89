// A stand-in for the server's libcudnn.so.9. It computes nothing: each operation writes what reached it, as 32-bit words,
// at the start of its output and in its handle's stream, where cudnn.cu checks them.
#include <cuda.h>
#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
  if (!(condition)) return CUDNN_STATUS_BAD_PARAM

struct cudnnContext {
  CUstream stream;
};

static uint32_t low(const void *address) { return (uint32_t)(uintptr_t)address; }

static uint32_t bits(float value) {
  uint32_t word;
  return memcpy(&word, &value, sizeof word), word;
}

static cudnnStatus_t report(cudnnHandle_t handle, void *output, const uint32_t *words, size_t count) {
  return cuMemcpyHtoDAsync((CUdeviceptr)output, words, 4 * count, handle->stream) ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}

#define REPORT(output, ...) report(handle, output, (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / 4)

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDA_VERSION; }
void cudnnGetLastErrorString(char *message, size_t size) { snprintf(message, size, "the mock refuses"); }
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return *handle = calloc(1, sizeof **handle), 0; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return free(handle), 0; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return handle->stream = stream, 0; }

// The backend API. A descriptor keeps copies of those that it is given, and nothing is ever freed.

enum { ENGINES = 12, NO_PLAN = 0, NO_EXECUTION = 1 };

typedef struct Attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  void *data;
  struct Attribute *next;
} Attribute;

typedef struct {
  cudnnBackendDescriptorType_t type;
  int finalized;
  Attribute *first;
} Descriptor;

static size_t sizeOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const int pointer = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return pointer || type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ? 8 : 4;
}

static void *copyOf(const void *data, size_t size) { return memcpy(malloc(size + 1), data, size); }

static void put(Descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count, const void *data) {
  Attribute a = {name, type, count, copyOf(data, count * sizeOf(type)), d->first};
  for (Descriptor **part = a.data; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && count-- > 0; part++) *part = copyOf(*part, sizeof **part);
  d->first = copyOf(&a, sizeof a);
}

static const Attribute *find(const Descriptor *d, cudnnBackendAttributeName_t name) {
  const Attribute *a = d->first;
  while (a && a->name != name) a = a->next;
  return a;
}

static int64_t number(const Descriptor *d, cudnnBackendAttributeName_t name) { return *(int64_t *)find(d, name)->data; }
static Descriptor *part(const Descriptor *d, cudnnBackendAttributeName_t name) { return *(Descriptor **)find(d, name)->data; }
static Descriptor *engineOf(const Descriptor *plan) { return part(part(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG), CUDNN_ATTR_ENGINECFG_ENGINE); }

// Engine i has the numerical note i % 3 + 2, and i % 4 knobs whose values are 10 i plus their types.
static void proposeEngines(Descriptor *heuristics) {
  Descriptor *graph = part(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH), *configs[ENGINES], *knobs[3];
  for (int64_t i = 0; i < ENGINES; i++) {
    Descriptor *engine = copyOf(&(Descriptor){CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1, NULL}, sizeof *engine);
    put(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph);
    put(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &i);
    put(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, 1, &(int){i % 3 + 2});
    put(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, 0, "");
    for (int k = 0; k < i % 4; k++) {
      knobs[k] = copyOf(&(Descriptor){CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, 1, NULL}, sizeof *engine);
      put(knobs[k], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &k);
      put(knobs[k], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &(int64_t){10 * i + k});
    }
    configs[i] = copyOf(&(Descriptor){CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 1, NULL}, sizeof *engine);
    put(configs[i], CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    put(configs[i], CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR, i % 4, knobs);
  }
  put(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, ENGINES, configs);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *d) {
  return *d = copyOf(&(Descriptor){type, 0, NULL}, sizeof(Descriptor)), 0;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t d) { return memset(d, 0xff, sizeof(Descriptor)), 0; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                       int64_t count, const void *data) {
  REQUIRE(!((Descriptor *)d)->finalized);
  for (int i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++) REQUIRE(((Descriptor **)data)[i]->finalized == 1);
  return put(d, name, type, count, data), 0;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Descriptor *d = descriptor;
  const Attribute *json = find(d, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
  if (d->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) REQUIRE(number(d, CUDNN_ATTR_TENSOR_DIMENSIONS) > 0);
  if (d->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) proposeEngines(d);
  if (d->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    REQUIRE(find(d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    put(d, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64, 1, &(int64_t){ENGINES});
  }
  if (json) {
    REQUIRE(sscanf(json->data, "[%p]", (void **)&d->first) == 1);
  } else if (d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    const int64_t index = number(engineOf(d), CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    if (index == NO_PLAN) return CUDNN_STATUS_NOT_SUPPORTED;
    put(d, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &(int64_t){256 * index});
    char text[32];
    put(d, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, sprintf(text, "[%p]", (void *)d->first), text);
  }
  return d->finalized = 1, 0;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                       int64_t requested, int64_t *count, void *data) {
  if (((Descriptor *)d)->finalized != 1) return CUDNN_STATUS_NOT_INITIALIZED;
  const Attribute *a = find(d, name);
  REQUIRE(a && a->type == type);
  if (count && name != CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *count = a->count;  // a value must arrive without its count
  for (int i = 0; data && i < requested && i < a->count; i++) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) *((Descriptor **)data)[i] = *((Descriptor **)a->data)[i];
    else memcpy((char *)data + i * sizeOf(type), (char *)a->data + i * sizeOf(type), sizeOf(type));
  }
  return 0;
}

static void *pointerTo(const Descriptor *pack, int64_t uid) {
  const Attribute *uids = find(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (int i = 0; i < uids->count; i++)
    if (((int64_t *)uids->data)[i] == uid) return ((void **)find(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->data)[i];
  return NULL;
}

// The output is the tensor y. The tensor s, if there is one, is a float that is passed by value.
cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  REQUIRE(((Descriptor *)plan)->finalized == 1 && ((Descriptor *)pack)->finalized == 1);
  const Descriptor *engine = engineOf(plan), *operation = part(part(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH), CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const int64_t index = number(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  if (index == NO_EXECUTION) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  int64_t batch = 0;
  for (const Attribute *a = operation->first; a; a = a->next) {
    const Descriptor *tensor = a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? *(Descriptor **)a->data : operation;
    if (tensor->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && number(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID) == 'x')
      batch = number(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS);
  }
  const float *scale = pointerTo(pack, 's');
  REQUIRE((uintptr_t)scale % 16 == 0);
  return REPORT(pointerTo(pack, 'y'), operation->type, index, batch, low(pointerTo(pack, 'x')), low(pointerTo(pack, 'w')),
                number(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE), scale ? bits(*scale) : 0, handle->stream != NULL);
}

// The legacy API.

struct cudnnTensorStruct {
  cudnnDataType_t type;
  int rank, dims[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
};
struct cudnnDropoutStruct {
  float rate;
};
struct cudnnRNNStruct {
  int hidden;
  float dropout;
};
struct cudnnRNNDataStruct {
  int lastLength;
  float fill;
};
struct cudnnCTCLossStruct {
  cudnnLossNormalizationMode_t mode;
};

#define DESCRIPTOR(Name)                                                                                        \
  cudnnStatus_t cudnnCreate##Name##Descriptor(cudnn##Name##Descriptor_t *d) { return *d = calloc(1, sizeof **d), 0; } \
  cudnnStatus_t cudnnDestroy##Name##Descriptor(cudnn##Name##Descriptor_t d) { return free(d), 0; }

DESCRIPTOR(Tensor)
DESCRIPTOR(Dropout)
DESCRIPTOR(RNN)
DESCRIPTOR(RNNData)
DESCRIPTOR(CTCLoss)

typedef cudnnTensorDescriptor_t Tensor;

cudnnStatus_t cudnnSetTensorNdDescriptor(Tensor d, cudnnDataType_t type, int rank, const int dims[], const int strides[]) {
  d->type = type, d->rank = rank;
  return memcpy(d->dims, dims, 4 * rank), memcpy(d->strides, strides, 4 * rank), 0;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(Tensor d, int requested, cudnnDataType_t *type, int *rank, int dims[], int strides[]) {
  *type = d->type, *rank = d->rank;
  for (int i = 0; i < requested && i < d->rank; i++) dims[i] = d->dims[i], strides[i] = d->strides[i];
  return 0;
}

static uint32_t factor(Tensor d, const void *value) { return bits(d->type == CUDNN_DATA_DOUBLE ? *(double *)value : *(float *)value); }

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(cudnnHandle_t handle, cudnnBatchNormMode_t mode,
    cudnnBatchNormOps_t ops, Tensor x, Tensor z, Tensor y, Tensor scale, cudnnActivationDescriptor_t activation, size_t *size) {
  return *size = 16 * x->dims[0], 0;
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t handle, cudnnBatchNormMode_t mode,
    cudnnBatchNormOps_t ops, cudnnActivationDescriptor_t activation, Tensor x, size_t *size) {
  return *size = 32 * x->dims[0], 0;
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    Tensor x, Tensor y, Tensor dy, Tensor dz, Tensor dx, Tensor scale, cudnnActivationDescriptor_t activation, size_t *size) {
  return *size = 48 * x->dims[0], 0;
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    const void *alpha, const void *beta, Tensor xDesc, const void *x, Tensor zDesc, const void *z, Tensor yDesc, void *y, Tensor scaleDesc,
    const void *scale, const void *bias, double momentum, void *mean, void *variance, double epsilon, void *savedMean, void *savedVariance,
    cudnnActivationDescriptor_t activation, void *workspace, size_t workspaceSize, void *reserve, size_t reserveSize) {
  REQUIRE(!zDesc && !activation);
  return REPORT(y, mode, factor(xDesc, alpha), factor(xDesc, beta), low(x), yDesc->strides[0], scaleDesc->dims[1], bits(momentum),
                bits(epsilon), low(savedVariance), workspaceSize, low(reserve), reserveSize);
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    const void *alphaData, const void *betaData, const void *alphaParam, const void *betaParam, Tensor xDesc, const void *x, Tensor yDesc,
    const void *y, Tensor dyDesc, const void *dy, Tensor dzDesc, void *dz, Tensor dxDesc, void *dx, Tensor scaleDesc, const void *scale,
    const void *bias, void *dScale, void *dBias, double epsilon, const void *savedMean, const void *savedVariance,
    cudnnActivationDescriptor_t activation, void *workspace, size_t workspaceSize, void *reserve, size_t reserveSize) {
  REQUIRE(!yDesc && !dzDesc && !activation);
  return REPORT(dx, factor(xDesc, alphaData), factor(xDesc, betaParam), low(dy), dxDesc->dims[0], bits(epsilon), low(savedVariance),
                workspaceSize, low(reserve), reserveSize);
}

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *size) { return *size = 64, 0; }

cudnnStatus_t cudnnRestoreDropoutDescriptor(cudnnDropoutDescriptor_t d, cudnnHandle_t handle, float rate, void *states, size_t size,
                                            unsigned long long seed) {
  return d->rate = rate, 0;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t d, cudnnHandle_t handle, float rate, void *states, size_t size,
                                        unsigned long long seed) {
  return d->rate = rate, states ? REPORT(states, seed, handle->stream != NULL) : 0;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t d, cudnnRNNAlgo_t algo, cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
    cudnnDirectionMode_t direction, cudnnRNNInputMode_t input, cudnnDataType_t type, cudnnDataType_t precision, cudnnMathType_t math,
    int32_t inputSize, int32_t hidden, int32_t projection, int32_t layers, cudnnDropoutDescriptor_t dropout, uint32_t flags) {
  return d->hidden = hidden, d->dropout = dropout->rate, 0;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t d, cudnnDataType_t type, cudnnRNNDataLayout_t layout, int longest, int batch,
                                        int size, const int lengths[], void *fill) {
  return d->lastLength = lengths[batch - 1], d->fill = fill ? *(float *)fill : 0, 0;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, size_t *size) { return *size = 100 * rnn->hidden, 0; }

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t x,
                                        size_t *work, size_t *reserve) {
  return *work = rnn->hidden, *reserve = x->lastLength, 0;
}

// Matrix i is 64 i bytes into the weights, and only the first has a bias.
cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, int32_t layer, size_t size, const void *weights,
                                      int32_t id, Tensor matrix, void **matrixAt, Tensor bias, void **biasAt) {
  *matrixAt = (char *)weights + 64 * id, *biasAt = id ? NULL : (char *)weights + 512;
  if (bias) bias->rank = 0;
  return cudnnSetTensorNdDescriptor(matrix, CUDNN_DATA_FLOAT, 3, (int[]){1, rnn->hidden, id + 1}, (int[]){1, 1, 1});
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t mode, const int32_t lengths[],
    cudnnRNNDataDescriptor_t xDesc, const void *x, cudnnRNNDataDescriptor_t yDesc, void *y, Tensor hDesc, const void *hx, void *hy, Tensor cDesc,
    const void *cx, void *cy, size_t weightSize, const void *weights, size_t workSize, void *work, size_t reserveSize, void *reserve) {
  return REPORT(y, rnn->hidden, bits(rnn->dropout), xDesc->lastLength, bits(yDesc->fill), low(weights), reserveSize);
}

cudnnStatus_t cudnnSetCTCLossDescriptorEx(cudnnCTCLossDescriptor_t d, cudnnDataType_t type, cudnnLossNormalizationMode_t mode,
                                          cudnnNanPropagation_t nan) {
  return d->mode = mode, 0;
}

static int lastLabel(Tensor probs, const int labels[], const int lengths[]) {
  for (int i = 0; i < probs->dims[1]; i++) labels += lengths[i];
  return labels[-1];
}

cudnnStatus_t cudnnGetCTCLossWorkspaceSize(cudnnHandle_t handle, Tensor probs, Tensor gradients, const int *labels, const int *lengths,
                                           const int *inputLengths, cudnnCTCLossAlgo_t algo, cudnnCTCLossDescriptor_t loss, size_t *size) {
  return *size = lastLabel(probs, labels, lengths), 0;
}

cudnnStatus_t cudnnCTCLoss(cudnnHandle_t handle, Tensor probsDesc, const void *probs, const int labels[], const int lengths[],
    const int inputLengths[], void *costs, Tensor gradientsDesc, void *gradients, cudnnCTCLossAlgo_t algo, cudnnCTCLossDescriptor_t loss,
    void *workspace, size_t size) {
  return REPORT(costs, loss->mode, lastLabel(probsDesc, labels, lengths), inputLengths[probsDesc->dims[1] - 1]);
}
