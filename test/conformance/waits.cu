// What a program may rely on after a wait, and what must not be reported done, in streams that were idle a moment ago.
#include "order.h"

static cudaStream_t idleStream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = newStream(flags);
  CHECK(cudaStreamSynchronize(stream));
  return stream;
}

// Large enough for another stream to overtake the copy, if nothing stops it.
template <class Wait>
static void uploadThenUseElsewhere(Wait wait) {
  constexpr size_t kWords = 1 << 18;
  uint32_t *words = deviceZeros<uint32_t>(kWords), *source = pinnedZeros<uint32_t>(kWords), *result = pinnedZeros<uint32_t>();
  cudaStream_t copying = idleStream(), other = idleStream();
  for (uint32_t i = 1; i <= 30; i++) {
    source[kWords - 1] = i;
    CHECK(cudaMemcpyAsync(words, source, kWords * 4, cudaMemcpyHostToDevice, copying));
    wait(copying);
    source[kWords - 1] = 0;
    EXPECT_EQ(valueOn(other, words + kWords - 1, result), i);
  }
}

CASE(other_streams_follow_a_stream_wait) {
  uploadThenUseElsewhere([](cudaStream_t stream) { CHECK(cudaStreamSynchronize(stream)); });
}

CASE(other_streams_follow_an_event_query) {
  cudaEvent_t event = newEvent();
  uploadThenUseElsewhere([&](cudaStream_t stream) {
    CHECK(cudaEventRecord(event, stream));
    while (cudaEventQuery(event) == cudaErrorNotReady) {
    }
  });
}

__global__ void spin(volatile uint32_t* flag) {
  while (!*flag) {
  }
}

// Keeps a stream busy with a kernel alone, which nothing on the host has a part in.
class Spinner {
 public:
  Spinner() {
    finish();
    spin<<<1, 1>>>(flag_);  // loading a kernel may wait for the device
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemset(flag_, 0, 4));
    CHECK(cudaDeviceSynchronize());
  }
  void start(cudaStream_t stream) { spin<<<1, 1, 0, stream>>>(flag_); }
  void finish() {
    CHECK(cudaMemcpyAsync(flag_, &(*one_ = 1), 4, cudaMemcpyHostToDevice, side_));
    CHECK(cudaDeviceSynchronize());
  }

 private:
  uint32_t *flag_ = deviceZeros<uint32_t>(), *one_ = pinnedZeros<uint32_t>();
  cudaStream_t side_ = newStream();
};

// Starts a kernel that never ends by itself, after which work in the waiting stream must not be done.
template <class Start>
static void expectHeld(cudaStream_t waiting, Start start) {
  uint32_t *word = deviceZeros<uint32_t>(), *source = pinnedZeros<uint32_t>();
  cudaEvent_t event = newEvent();
  Spinner spinner;
  CHECK(cudaEventRecord(event, waiting));
  CHECK(cudaEventSynchronize(event));
  start(spinner);
  CHECK(cudaMemcpyAsync(word, source, 4, cudaMemcpyHostToDevice, waiting));
  CHECK(cudaEventRecord(event, waiting));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(cudaStreamQuery(waiting), cudaErrorNotReady);
  spinner.finish();
  CHECK(cudaEventQuery(event));
}

CASE(upload_behind_a_kernel) {
  cudaStream_t stream = idleStream();
  expectHeld(stream, [&](Spinner& s) { s.start(stream); });
}

CASE(upload_behind_the_legacy_stream) {
  expectHeld(idleStream(cudaStreamDefault), [](Spinner& s) { s.start(cudaStreamLegacy); });
}

CASE(upload_behind_the_legacy_stream_after_others_that_finished) {
  cudaStream_t stream = idleStream(cudaStreamDefault);
  uint32_t* word = deviceZeros<uint32_t>();
  expectHeld(stream, [&](Spinner& s) {
    for (uint32_t i = 0; i < 3; i++) {
      CHECK(cudaMemsetAsync(word, 0, 4, cudaStreamLegacy));
      CHECK(cudaMemcpyAsync(word, &i, 4, cudaMemcpyHostToDevice, stream));
      CHECK(cudaStreamSynchronize(stream));
    }
    CHECK(cudaMemcpyAsync(word, &word, 4, cudaMemcpyHostToDevice, stream));
    CHECK(cudaStreamSynchronize(stream));
    s.start(cudaStreamLegacy);
  });
}

CASE(legacy_upload_behind_a_blocking_stream) {
  cudaStream_t stream = idleStream(cudaStreamDefault);
  expectHeld(cudaStreamLegacy, [&](Spinner& s) { s.start(stream); });
}

CASE(upload_behind_an_event) {
  cudaStream_t busy = idleStream(), waiting = idleStream();
  cudaEvent_t event = newEvent();
  expectHeld(waiting, [&](Spinner& s) {
    s.start(busy);
    CHECK(cudaEventRecord(event, busy));
    CHECK(cudaStreamWaitEvent(waiting, event));
  });
}

CASE(event_recorded_again_by_a_graph) {
  cudaStream_t stream = idleStream();
  cudaEvent_t event = newEvent();
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t exec;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddEventRecordNode(&node, graph, nullptr, 0, event));
  CHECK(cudaGraphInstantiate(&exec, graph));
  Spinner spinner;
  CHECK(cudaEventRecord(event, stream));
  CHECK(cudaEventSynchronize(event));
  spinner.start(stream);
  CHECK(cudaGraphLaunch(exec, stream));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  spinner.finish();
  CHECK(cudaEventQuery(event));
}
