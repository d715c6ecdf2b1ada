// What the kernels of the output and the input gradient share. gather.cu chooses among them.
//
// In float32 either term costs two instructions, and the one with signs three:
//   -|s - w|          a subtraction, then a subtraction with the free absolute-value modifier
//   s * clamp(w - x)  2 * s * slope - s, with a slope from slopes.cuh: two multiply-adds, and -s
//                     comes last
// In 8 bits a channel is a word of four, and its term is one instruction at half the rate.
#pragma once

#include "adder.h"
#include "kernelyard/cuda.cuh"
#include "slopes.cuh"
#include "splits.cuh"

namespace kernelyard::addernet {

using Output = Gather<float, false>;
using InputGradient = Gather<float, true>;
using SignGradient = Gather<float, true, true>;
using PackedOutput = PackedGather<uint32_t>;

// Adds one term of the output.
template <class Job, class Value>
__device__ __forceinline__ void add_term(Value& sum, Value source, Value weight) {
  if constexpr (Job::kPacked) {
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
  const T linear_within = Job::kTakesSigns ? 0 : 1;
  return source * (fabs(difference) > linear_within ? copysign(T(1), difference) : difference);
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

template <class Job>
void run_direct(const Cuda& cuda, const Job& job);

}  // namespace kernelyard::addernet
