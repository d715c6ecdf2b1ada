// The updates of a training step. A thread owns a Gaussian or, in Adam, four values of one tensor;
// all the tensors share one launch.
#include "kernelyard/cuda.cuh"
#include "updates.h"

namespace kernelyard::splats {
namespace {

constexpr int kRun = 4;
using Run = Pack<float, kRun>;

template <class Job>
__global__ void each_kernel(Job job) {
  if (thread_index() < job.count) job(thread_index());
}

__global__ void adam_kernel(Adam job) {
  int64_t first = kRun * thread_index();
  AdamTensor own{};
#pragma unroll
  for (int i = 0; i < Adam::kMaxTensors; ++i) {
    if (own.count) continue;
    const int64_t room = round_up(job.tensors[i].count, kRun);
    if (first < room) {
      own = job.tensors[i];
    } else {
      first -= room;
    }
  }
  if (first + kRun > own.count) {
    for (int64_t i = first; i < own.count; ++i) own(i);
    return;
  }
  Run values = load_pack<kRun>(own.values + first),
      first_moments = load_pack<kRun>(own.first_moments + first);
  Run second_moments = load_pack<kRun>(own.second_moments + first),
      grads = load_pack<kRun>(own.grads + first);
  const AdamTensor held{kRun,     values.at, first_moments.at, second_moments.at,
                        grads.at, own.rate,  own.epsilon};
#pragma unroll
  for (int i = 0; i < kRun; ++i) held(i);
  *reinterpret_cast<Run*>(own.values + first) = values;
  *reinterpret_cast<Run*>(own.first_moments + first) = first_moments;
  *reinterpret_cast<Run*>(own.second_moments + first) = second_moments;
}

}  // namespace

void run(const Cuda& cuda, const Adam& job) {
  int64_t threads = 0;
  for (const AdamTensor& tensor : job.tensors) threads += ceil_div(tensor.count, kRun);
  launch(cuda, adam_kernel, thread_per(threads), job);
}

void run(const Cuda& cuda, const Tally& job) {
  launch(cuda, each_kernel<Tally>, thread_per(job.count), job);
}

void run(const Cuda& cuda, const Jitter& job) {
  launch(cuda, each_kernel<Jitter>, thread_per(job.count), job);
}

}  // namespace kernelyard::splats
