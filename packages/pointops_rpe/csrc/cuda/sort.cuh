// The sort, the scan and the search that plans and trees are built with.
#pragma once

#include <vector>

#include "kernelyard/cuda.cuh"

namespace kernelyard::pointops {

template <class Key>
struct Sorted {
  Key* keys;
  int* sources;  // where each key was before the sort
};

// Sorts stably by the lowest `bits` of each key. The result lies in the call's scratch memory.
template <class Key>
Sorted<Key> sort_keys(const Cuda& cuda, const Key* keys, int64_t count, int bits);

// Replaces each value with the sum of those before it.
void exclusive_sum(const Cuda& cuda, int64_t* values, int count);

// The bits that numbers below `count` need.
inline int bits_below(int64_t count) { return count > 1 ? 64 - __builtin_clzll(count - 1) : 0; }

// A binary search for the first place in [begin, end) at which `reached` holds, or else `end`.
// Once it holds, it must hold at every later place.
template <class Reached>
__device__ __forceinline__ int first_where(int begin, int end, Reached&& reached) {
  while (begin < end) {
    const int middle = begin + (end - begin) / 2;
    reached(middle) ? end = middle : begin = middle + 1;
  }
  return begin;
}

// Copies values to the call's scratch memory on the device.
template <class T>
const T* upload(const Cuda& cuda, const std::vector<T>& values) {
  const auto [copy] = cuda.scratch<T>(values.size());
  // Pageable memory is staged before the call returns, so `values` need not outlive it.
  check(cudaMemcpyAsync(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                        stream_of(cuda)));
  return copy;
}

}  // namespace kernelyard::pointops
