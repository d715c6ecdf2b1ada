// What the kernels of the output and the input gradient share. gather.cu chooses among them.
//
// In float32 either term costs two instructions:
//   -|s - w|          a subtraction, then a subtraction with the free absolute-value modifier
//   s * clamp(w - x)  2 * s * saturate(w/2 + (1 - x)/2) - s: two multiply-adds, and -s comes last
// In 8 bits a channel is a word of four, and its term is one instruction at half the rate.
#pragma once

#include "adder.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

using Output = Gather<float, false>;
using InputGradient = Gather<float, true>;
using PackedOutput = PackedGather<uint32_t>;

// What add_term takes for an input x.
__device__ __forceinline__ float level_of(float x) { return 0.5f - 0.5f * x; }

template <class Job, class Value>
__device__ __forceinline__ void add_term(Value& sum, Value source, Value weight, float level) {
  if constexpr (Job::kIsBackward) {
    sum += source * __saturatef(0.5f * weight + level);
  } else if constexpr (Job::kPacked) {
    asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(sum) : "r"(source), "r"(weight));
  } else {
    sum -= fabsf(source - weight);
  }
}

// The whole term, for kernels that have no use for the sum of their sources.
template <class Job, class T>
__device__ __forceinline__ T exact_term(T source, T weight, T input) {
  if (!Job::kIsBackward) return -fabs(source - weight);
  const T difference = weight - input;
  return source * (fabs(difference) > 1 ? copysign(T(1), difference) : difference);
}

// These do nothing and return false for a layer that does not suit them.
template <class Job>
bool try_banded(const Cuda& cuda, const Job& job);
template <class Job>
bool try_pointwise(const Cuda& cuda, const Job& job);
template <class Job>
bool try_depthwise(const Cuda& cuda, const Job& job);

template <class Job>
void run_tiled(const Cuda& cuda, const Job& job);

template <class T, bool kBackward>
void run_direct(const Cuda& cuda, const Gather<T, kBackward>& job);

// Blocks that cannot fill the GPU share out the sum's steps as well, in so many splits.
struct Load {
  int64_t blocks;
  int warps;       // of a block
  double steps;    // of a block
  int step_terms;  // of a thread
  int64_t results;
};
int choose_splits(const Cuda& cuda, const Load& load);

void add_splits(const Cuda& cuda, const float* partials, int splits, int64_t count, float* result);

// Calls fill(room), which writes each split's results after the last's, and adds them in order.
template <class Job, class Fill>
void in_splits(const Cuda& cuda, const Job& job, int splits, Fill fill) {
  if (splits == 1) return fill(job.result);
  const auto [partials] = cuda.scratch<float>(splits * job.results());
  fill(partials);
  add_splits(cuda, partials, splits, job.results(), job.result);
}

}  // namespace kernelyard::addernet
