// The calls that PyTorch makes to cuDNN, in its order, against cudnn_mock.c. The case "descriptors" needs no server's
// library, and also passes on NVIDIA's without a GPU.
//
// libraries: cudnn
#include <cudnn.h>

#include <memory>
#include <string>

#include "../conformance/check.h"

using Words = std::vector<uint32_t>;
using Numbers = std::vector<int64_t>;

static uint32_t low(const void* address) { return uint32_t(uintptr_t(address)); }

static uint32_t bits(float value) {
  uint32_t word;
  return std::memcpy(&word, &value, sizeof word), word;
}

static cudnnHandle_t handle;
static cudaStream_t stream;
static uint32_t* memory;

// Each step has its tensors at other addresses.
static uint32_t* buffer(int step, int i) { return memory + 128 * (16 * step + i); }

static void start(int steps = 1) {
  memory = deviceZeros<uint32_t>(128 * 16 * steps);
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudnnCreate(&handle));
  CHECK(cudnnSetStream(handle, stream));
}

// What the mock should have written, all of which one download checks.
static std::vector<std::pair<uint32_t*, Words>> expected;

static void finish(int steps = 1) {
  const Words all = download(memory, 128 * 16 * steps);
  for (auto& [at, words] : expected)
    for (size_t i = 0; i < words.size(); i++) EXPECT_EQ(all[at - memory + i], words[i]);
  CHECK(cudnnDestroy(handle));
}

struct Backend {
  std::shared_ptr<void> raw;

  explicit Backend(cudnnBackendDescriptorType_t type) {
    void* d;
    CHECK(cudnnBackendCreateDescriptor(type, &d));
    raw.reset(d, [](void* d) { CHECK(cudnnBackendDestroyDescriptor(d)); });
  }

  template <class T>
  Backend& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    return CHECK(cudnnBackendSetAttribute(raw.get(), name, type, values.size(), values.data())), *this;
  }
  Backend& set(cudnnBackendAttributeName_t name, const Numbers& values) { return set(name, CUDNN_TYPE_INT64, values); }
  Backend& set(cudnnBackendAttributeName_t name, const Backend& part) { return set<void*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part.raw.get()}); }
  Backend& finalize() { return CHECK(cudnnBackendFinalize(raw.get())), *this; }

  template <class T = int64_t>
  T get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type = CUDNN_TYPE_INT64) const {
    T value;
    return CHECK(cudnnBackendGetAttribute(raw.get(), name, type, 1, nullptr, &value)), value;
  }

  int64_t count(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t requested = 0) const {
    int64_t n = -1;
    return CHECK(cudnnBackendGetAttribute(raw.get(), name, type, requested, &n, nullptr)), n;
  }

  std::vector<Backend> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type, int64_t n) const {
    std::vector<Backend> all;
    std::vector<void*> raws;
    for (int i = 0; i < n; i++) raws.push_back(all.emplace_back(type).raw.get());
    CHECK(cudnnBackendGetAttribute(raw.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, n, &n, raws.data()));
    return {all.begin(), all.begin() + n};
  }
};

static Backend tensor(int64_t uid, int64_t batch, bool byValue = false) {
  return Backend(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set<int>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT})
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {batch, 1, 1, 1})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {1, 1, 1, 1})
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {uid})
      .set<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, {byValue})
      .finalize();
}

static Backend convolution(int64_t batch) {
  return Backend(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor('x', batch))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor('w', 1))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor('y', batch))
      .set<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, {1})
      .finalize();
}

static Backend scaling() {
  return Backend(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, tensor('x', 5))
      .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensor('s', 1, true))
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, tensor('y', 5))
      .finalize();
}

static cudnnStatus_t execute(const Backend& plan, void* x, void* w, void* y, void* workspace, float* scale = nullptr) {
  Numbers uids{'x', 'y', 'w'};
  std::vector<void*> pointers{x, y, w};
  if (scale) uids.push_back('s'), pointers.push_back(scale);
  Backend pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers).set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
  pack.set<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace}).finalize();
  if (scale) *scale *= 2;  // it is read at the execution, and no sooner
  CHECK(cudnnSetStream(handle, stream));
  return cudnnBackendExecute(handle, plan.raw.get(), pack.raw.get());
}

// Looks into every configuration, and takes the first whose plan can be both made and executed. Only the plan lives on.
static Backend choosePlan(const Backend& operation, float* scale = nullptr) {
  Backend graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR), heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation).set<void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle}).finalize();
  EXPECT(graph.get<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE) == handle);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph).finalize();
  const auto configs = heuristics.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                        heuristics.count(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR));
  EXPECT_EQ(configs.size(), 12);
  for (int i = 0; i < 12; i++) {
    const Backend engine = configs[i].parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    EXPECT_EQ(engine.get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX), i);
    EXPECT_EQ(engine.count(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT), 0);
    EXPECT_EQ(engine.get<int>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE), i % 3 + 2);
    const auto knobs = configs[i].parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS);
    EXPECT_EQ(knobs.size(), i % 4);
    for (const Backend& knob : knobs)
      EXPECT_EQ(knob.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE), 10 * i + knob.get<int>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE));
  }
  for (int i = 0;; i++) {
    Backend plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    const cudnnStatus_t made = cudnnBackendFinalize(plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configs.at(i)).raw.get());
    EXPECT_EQ(made, i == 0 ? CUDNN_STATUS_NOT_SUPPORTED : 0);
    if (made != 0) continue;
    EXPECT_EQ(plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE), 256 * i);
    const cudnnStatus_t ran = execute(plan, buffer(0, 13), buffer(0, 14), buffer(0, 15), memory, scale);
    EXPECT_EQ(ran, i == 1 ? CUDNN_STATUS_NOT_SUPPORTED_SHAPE : 0);
    if (ran == 0) return plan;
  }
}

static void convolve(const Backend& plan, uint32_t batch, uint32_t* x, uint32_t* w, uint32_t* y) {
  CHECK(execute(plan, x, w, y, memory));
  expected.push_back({y, {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 2, batch, low(x), low(w), low(memory), 0, true}});
}

struct Tensor {
  cudnnTensorDescriptor_t raw;
  Tensor() { CHECK(cudnnCreateTensorDescriptor(&raw)); }
  Tensor(cudnnDataType_t type, std::vector<int> dims, std::vector<int> strides) : Tensor() {
    CHECK(cudnnSetTensorNdDescriptor(raw, type, dims.size(), dims.data(), strides.data()));
  }
  ~Tensor() { CHECK(cudnnDestroyTensorDescriptor(raw)); }
  operator cudnnTensorDescriptor_t() const { return raw; }
};

template <class T>
static void normalise(cudnnDataType_t type, int batch, int step, uint32_t* x, uint32_t* y, uint32_t* dx) {
  const auto mode = CUDNN_BATCHNORM_SPATIAL;
  const auto ops = CUDNN_BATCHNORM_OPS_BN;
  const T alpha = 1 + step, beta = -step;
  const Tensor data(type, {batch, 3, 2, 2}, {12, 4, 2, 1}), weights(type, {1, 3, 1, 1}, {3, 1, 1, 1});
  uint32_t *saved = buffer(step, 10), *reserve = buffer(step, 11), *other = buffer(step, 12);
  size_t forward, kept, backward;
  CHECK(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(handle, mode, ops, data, data, data, weights, nullptr, &forward));
  CHECK(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(handle, mode, ops, nullptr, Tensor(type, {batch, 3, 2, 2}, {12, 4, 2, 1}), &kept));
  CHECK(cudnnBatchNormalizationForwardTrainingEx(handle, mode, ops, &alpha, &beta, data, x, nullptr, nullptr, data, y, weights, other, other,
                                                 1.0 / (step + 1), other, other, 0.125, other, saved, nullptr, other, forward, reserve, kept));
  CHECK(cudnnGetBatchNormalizationBackwardExWorkspaceSize(handle, mode, ops, data, data, data, nullptr, data, weights, nullptr, &backward));
  CHECK(cudnnBatchNormalizationBackwardEx(handle, mode, ops, &alpha, &alpha, &alpha, &beta, data, x, nullptr, nullptr, data, y, nullptr, nullptr,
                                          data, dx, weights, other, nullptr, other, other, 0.25, other, saved, nullptr, other, backward, reserve, kept));
  const uint32_t n = batch;
  expected.push_back({y, {mode, bits(alpha), bits(beta), low(x), 12, 3, bits(1.0 / (step + 1)), bits(0.125), low(saved), 16 * n, low(reserve), 32 * n}});
  expected.push_back({dx, {bits(alpha), bits(beta), low(y), n, bits(0.25), low(saved), 48 * n, low(reserve), 32 * n}});
}

static void attend(const Backend& plan, int step) {
  float scale = step;
  CHECK(execute(plan, buffer(step, 0), buffer(step, 1), buffer(step, 7), memory, &scale));
  expected.push_back({buffer(step, 7),
                      {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 2, 5, low(buffer(step, 0)), low(buffer(step, 1)), low(memory), bits(2 * step), true}});
}

static void recur(int step, uint32_t* states) {
  cudnnDropoutDescriptor_t dropout;
  cudnnRNNDescriptor_t rnn;
  cudnnRNNDataDescriptor_t data;
  CHECK(cudnnCreateDropoutDescriptor(&dropout));
  CHECK(cudnnCreateRNNDescriptor(&rnn));
  CHECK(cudnnCreateRNNDataDescriptor(&data));
  CHECK(cudnnRestoreDropoutDescriptor(dropout, handle, 0.5, states, 64, 0));
  CHECK(cudnnSetRNNDescriptor_v8(rnn, CUDNN_RNN_ALGO_STANDARD, CUDNN_RNN_TANH, CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
                                 CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH, 4, 6, 6, 1, dropout, 0));
  const int lengths[] = {5, 3};
  float fill = -7;
  CHECK(cudnnSetRNNDataDescriptor(data, CUDNN_DATA_FLOAT, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, 5, 2, 4, lengths, &fill));
  size_t size, work, reserve;
  CHECK(cudnnGetRNNWeightSpaceSize(handle, rnn, &size));
  CHECK(cudnnGetRNNTempSpaceSizes(handle, rnn, CUDNN_FWD_MODE_TRAINING, data, &work, &reserve));
  uint32_t *weights = buffer(step, 1), *y = buffer(step, 8);
  for (int id : {0, 1}) {
    Tensor matrix;
    void *matrixAt, *biasAt;
    CHECK(cudnnGetRNNWeightParams(handle, rnn, 0, size, weights, id, matrix, &matrixAt, nullptr, &biasAt));
    EXPECT(matrixAt == weights + 16 * id && biasAt == (id ? nullptr : weights + 128));
    cudnnDataType_t type;
    int rank, dims[3], strides[3];
    CHECK(cudnnGetTensorNdDescriptor(matrix, 3, &type, &rank, dims, strides));
    EXPECT(rank == 3 && dims[1] == 6 && dims[2] == id + 1);
  }
  const Tensor hidden(CUDNN_DATA_FLOAT, {1, 2, 6}, {12, 6, 1});
  CHECK(cudnnRNNForward(handle, rnn, CUDNN_FWD_MODE_TRAINING, nullptr, data, memory, data, y, hidden, memory, memory, nullptr, nullptr, nullptr,
                        size, weights, work, memory, reserve, memory));
  expected.push_back({y, {6, bits(0.5), 3, bits(-7), low(weights), 3}});
  CHECK(cudnnDestroyDropoutDescriptor(dropout));
  CHECK(cudnnDestroyRNNDescriptor(rnn));
  CHECK(cudnnDestroyRNNDataDescriptor(data));
}

static void train(int steps) {
  start(steps);
  float scale = 0;
  const Backend small = choosePlan(convolution(2)), large = choosePlan(convolution(9)), attention = choosePlan(scaling(), &scale);
  cudnnDropoutDescriptor_t dropout;
  CHECK(cudnnCreateDropoutDescriptor(&dropout));
  CHECK(cudnnSetDropoutDescriptor(dropout, handle, 0.5, buffer(0, 9), 64, 1234));
  expected.push_back({buffer(0, 9), {1234, true}});
  for (int step = 0; step < steps; step++) {
    EXPECT_EQ(cudnnGetVersion(), CUDNN_VERSION);
    convolve(small, 2, buffer(step, 0), buffer(step, 1), buffer(step, 2));
    convolve(large, 9, buffer(step, 2), buffer(step, 1), buffer(step, 0));
    normalise<float>(CUDNN_DATA_FLOAT, 2, step, buffer(step, 2), buffer(step, 3), buffer(step, 4));
    normalise<double>(CUDNN_DATA_DOUBLE, 9, step, buffer(step, 0), buffer(step, 5), buffer(step, 6));
    attend(attention, step);
    recur(step, buffer(0, 9));
  }
  finish(steps);
}

CASE(one_step) { train(1); }
CASE(many_steps) { train(20); }

static void plan(std::vector<int> batches) {
  start();
  for (size_t i = 0; i < batches.size(); i++) convolve(choosePlan(convolution(batches[i])), batches[i], memory, memory, buffer(0, i));
  finish();
}

CASE(one_plan) { plan({2}); }
CASE(same_plan_again) { plan({2, 2}); }
CASE(another_plan) { plan({2, 3}); }

CASE(plan_from_json) {
  start(2);
  float scale = 0;
  const Backend first = choosePlan(scaling(), &scale);
  const auto name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  const int64_t size = first.count(name, CUDNN_TYPE_CHAR);
  std::vector<char> json(size + 8, '!');
  CHECK(cudnnBackendGetAttribute(first.raw.get(), name, CUDNN_TYPE_CHAR, json.size(), nullptr, json.data()));
  EXPECT(json[size - 1] == ']' && json[size] == '!');
  attend(Backend(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR).set(name, CUDNN_TYPE_CHAR, json).finalize(), 1);
  finish(2);
}

CASE(managed_memory) {
  start();
  const Backend plan = choosePlan(convolution(4));
  uint32_t* y;
  CHECK(cudaMallocManaged(&y, 512));
  for (int round = 0; round < 2; round++) {
    y[2] = 0;
    CHECK(execute(plan, memory, memory, y, memory));
    CHECK(cudaStreamSynchronize(stream));
    EXPECT_EQ(y[2], 4);
  }
}

CASE(ctc_loss) {
  start();
  const Tensor probs(CUDNN_DATA_FLOAT, {9, 3, 5}, {15, 5, 1});
  const int labels[] = {1, 2, 3, 1, 2, 4}, lengths[] = {1, 3, 2}, inputLengths[] = {9, 8, 7};
  cudnnCTCLossDescriptor_t loss;
  CHECK(cudnnCreateCTCLossDescriptor(&loss));
  CHECK(cudnnSetCTCLossDescriptorEx(loss, CUDNN_DATA_FLOAT, CUDNN_LOSS_NORMALIZATION_SOFTMAX, CUDNN_PROPAGATE_NAN));
  size_t size;
  const auto algo = CUDNN_CTC_LOSS_ALGO_DETERMINISTIC;
  CHECK(cudnnGetCTCLossWorkspaceSize(handle, probs, probs, labels, lengths, inputLengths, algo, loss, &size));
  EXPECT_EQ(size, 4);
  CHECK(cudnnCTCLoss(handle, probs, memory, labels, lengths, inputLengths, memory, nullptr, nullptr, algo, loss, memory, size));
  expected.push_back({memory, {CUDNN_LOSS_NORMALIZATION_SOFTMAX, 4, 7}});
  finish();
}

CASE(mistakes) {
  start();
  Backend empty(CUDNN_BACKEND_TENSOR_DESCRIPTOR), pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  EXPECT_EQ(cudnnBackendFinalize(empty.set(CUDNN_ATTR_TENSOR_DIMENSIONS, {0}).raw.get()), CUDNN_STATUS_BAD_PARAM);
  char message[64];
  cudnnGetLastErrorString(message, sizeof message);
  EXPECT(std::string(message) == "the mock refuses");
  const Backend plan = choosePlan(convolution(4));
  EXPECT_EQ(cudnnBackendExecute(handle, plan.raw.get(), pack.raw.get()), CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  EXPECT_EQ(cudnnBackendExecute(handle, pack.raw.get(), plan.raw.get()), CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
  EXPECT_EQ(cudnnBackendSetAttribute(empty.raw.get(), CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 1ll << 61, message), CUDNN_STATUS_BAD_PARAM);
  finish();
}

CASE(descriptors) {
  using Ints = std::vector<int>;
  Tensor t;
  cudnnDataType_t type;
  Ints got(8);
  int* g = got.data();
  CHECK(cudnnSetTensor4dDescriptor(t, CUDNN_TENSOR_NHWC, CUDNN_DATA_HALF, 2, 3, 4, 5));
  CHECK(cudnnGetTensor4dDescriptor(t, &type, g, g + 1, g + 2, g + 3, g + 4, g + 5, g + 6, g + 7));
  EXPECT(type == CUDNN_DATA_HALF && got == Ints{2, 3, 4, 5, 60, 1, 15, 3});
  int rank;
  CHECK(cudnnSetTensorNdDescriptorEx(t, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 3, Ints{6, 7, 8}.data()));
  CHECK(cudnnGetTensorNdDescriptor(t, 4, &type, &rank, g, g + 4));
  EXPECT(rank == 3 && got == Ints{6, 7, 8, 5, 56, 8, 1, 3});
  EXPECT_EQ(cudnnSetTensor4dDescriptor(t, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 0, 1, 1, 1), CUDNN_STATUS_BAD_PARAM);
  EXPECT_EQ(cudnnSetTensor4dDescriptor(t, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1 << 30, 4, 1, 1), CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(cudnnSetTensor4dDescriptorEx(t, CUDNN_DATA_FLOAT, 2, 1, 1, 1, 0, 1, 1, 1), CUDNN_STATUS_BAD_PARAM);
  CHECK(cudnnSetTensor4dDescriptorEx(t, CUDNN_DATA_FLOAT, 1, 1, 1, 1, 0, 1, 1, 1));
  CHECK(cudnnSetTensorNdDescriptorEx(t, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 2, Ints{3, 5}.data()));

  cudnnFilterDescriptor_t filter;
  cudnnTensorFormat_t format;
  CHECK(cudnnCreateFilterDescriptor(&filter));
  CHECK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_DOUBLE, CUDNN_TENSOR_NHWC, 4, 3, 2, 1));
  CHECK(cudnnGetFilterNdDescriptor(filter, 4, &type, &format, &rank, g));
  EXPECT(type == CUDNN_DATA_DOUBLE && format == CUDNN_TENSOR_NHWC && rank == 4 && Ints(g, g + 4) == Ints{4, 3, 2, 1});

  cudnnConvolutionDescriptor_t conv;
  cudnnConvolutionMode_t mode;
  CHECK(cudnnCreateConvolutionDescriptor(&conv));
  CHECK(cudnnGetConvolutionGroupCount(conv, g + 6));
  CHECK(cudnnSetConvolutionGroupCount(conv, 9));
  CHECK(cudnnSetConvolutionNdDescriptor(conv, 2, Ints{0, 1}.data(), Ints{2, 3}.data(), Ints{4, 5}.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  CHECK(cudnnGetConvolution2dDescriptor(conv, g, g + 1, g + 2, g + 3, g + 4, g + 5, &mode, &type));
  CHECK(cudnnGetConvolutionGroupCount(conv, g + 7));
  EXPECT(mode == CUDNN_CROSS_CORRELATION && got == Ints{0, 1, 2, 3, 4, 5, 1, 9});
  EXPECT_EQ(cudnnSetConvolution2dDescriptor(conv, 0, 0, 0, 1, 1, 1, mode, type), CUDNN_STATUS_BAD_PARAM);

  Backend pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {1, 2}).set<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, {g});
  EXPECT_EQ(cudnnBackendFinalize(pack.raw.get()), CUDNN_STATUS_BAD_PARAM);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {1}).set<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {g}).finalize();
  EXPECT(pack.get<int*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR) == g);
  EXPECT(std::string(cudnnGetErrorString(CUDNN_STATUS_ARCH_MISMATCH)) == "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH");
}
