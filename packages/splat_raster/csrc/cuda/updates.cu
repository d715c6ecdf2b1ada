// The small jobs of training. A thread owns a Gaussian or a pixel. In Adam it owns four values of
// one tensor, and all the tensors share one launch.
#include "kernelyard/cuda.cuh"
#include "pointwise.h"

namespace kernelyard::splats {
namespace {

constexpr int kRun = 4;
using Run = Pack<float, kRun>;

template <class Job>
__global__ void each_kernel(Job job) {
  if (thread_index() < job.count) job(thread_index());
}

constexpr int kSumThreads = 512;  // and as many blocks, whose shares one more block adds up

struct Shares {
  static constexpr int count = kSumThreads;
  const Quad* all;

  __device__ Quad operator()(int64_t i) const { return all[i]; }
};

template <class Job>
__global__ void __launch_bounds__(kSumThreads) sum_kernel(Job job, Quad* shares) {
  Quad sum{};
  for (int64_t i = thread_index(); i < job.count; i += gridDim.x * kSumThreads) {
    const Quad terms = job(i);
    for (int n = 0; n < 4; ++n) sum.at[n] += terms.at[n];
  }
  for (float& part : sum.at) {
    part = block_sum<kSumThreads>(part);
    __syncthreads();  // the next sum uses the same shared memory
  }
  if (threadIdx.x == 0) shares[blockIdx.x] = sum;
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
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    own.rule(grads.at[i], values.at[i], first_moments.at[i], second_moments.at[i]);
  }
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

void run(const Cuda& cuda, const Pointwise& job) {
  std::visit(
      [&](auto own) { launch(cuda, each_kernel<decltype(own)>, thread_per(own.count), own); }, job);
}

void run(const Cuda& cuda, const Summed& job) {
  const auto [shares] = cuda.scratch<Quad>(kSumThreads);
  const auto sum = [&, shares = shares](auto own) {
    launch(cuda, sum_kernel<decltype(own)>, {kSumThreads, kSumThreads}, own, shares);
    launch(cuda, sum_kernel<Shares>, {1, kSumThreads}, Shares{shares}, own.sums);
  };
  std::visit(sum, job);
}

}  // namespace kernelyard::splats
