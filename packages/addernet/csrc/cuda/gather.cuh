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

// The part (1 - x)/2 of the input gradient's term, computed once for each input x.
__device__ __forceinline__ float input_term_of(float x) { return 0.5f - 0.5f * x; }

// Adds one term in its fast form. The input gradient's caller must finish with 2 * sum - sum(s).
template <class Job, class Value>
__device__ __forceinline__ void add_term(Value& sum, Value source, Value weight, float input_term) {
  if constexpr (Job::kIsBackward) {
    sum += source * __saturatef(0.5f * weight + input_term);
  } else if constexpr (Job::kPacked) {
    asm("vabsdiff4.u32.u32.u32.add %0, %1, %2, %0;" : "+r"(sum) : "r"(source), "r"(weight));
  } else {
    sum -= fabsf(source - weight);
  }
}

// One term in its plain form, for kernels that do not keep the sum of their sources.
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

// When a kernel has too few blocks to fill the GPU, the steps of each sum are split among several
// blocks too. This describes the kernel before it is split.
struct Workload {
  int64_t blocks;
  int warps;       // of a block
  double steps;    // of a block
  int step_terms;  // of a thread
  int64_t results;
};
int choose_splits(const Cuda& cuda, const Workload& load);

void add_splits(const Cuda& cuda, const float* partials, int splits, int64_t count, float* result);

// Calls fill(partials), which must write the splits' results one after another, and then adds them
// up in a fixed order. A single split writes straight into the result.
template <class Job, class Fill>
void in_splits(const Cuda& cuda, const Job& job, int splits, Fill fill) {
  if (splits == 1) return fill(job.result);
  const auto [partials] = cuda.scratch<float>(splits * job.results());
  fill(partials);
  add_splits(cuda, partials, splits, job.results(), job.result);
}

}  // namespace kernelyard::addernet
