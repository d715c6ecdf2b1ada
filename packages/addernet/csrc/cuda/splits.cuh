// When a kernel has too few blocks to fill the GPU, the steps of each sum are split among several
// blocks too.
#pragma once

#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

// A kernel before it is split.
struct Workload {
  int64_t blocks;
  int warps;       // of a block
  double steps;    // of a block
  int step_terms;  // of a thread
  int64_t results;
  int most_splits = 12;
};
int choose_splits(const Cuda& cuda, const Workload& load);

template <class T>
void add_splits(const Cuda& cuda, const T* partials, int splits, int64_t count, T* result);

// Calls fill(partials), which must write the splits' `count` results one after another, and then
// adds them up in a fixed order. A single split writes straight into the result.
template <class T, class Fill>
void in_splits(const Cuda& cuda, T* result, int64_t count, int splits, Fill fill) {
  if (splits == 1) return fill(result);
  const auto [partials] = cuda.scratch<T>(splits * count);
  fill(partials);
  add_splits(cuda, partials, splits, count, result);
}

}  // namespace kernelyard::addernet
