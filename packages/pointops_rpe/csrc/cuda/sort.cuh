// The sort, the scan and the search that plans and trees are built with.
#pragma once

#include <vector>

#include "kernelyard/cuda.cuh"

namespace kernelyard::pointops {

template <class Key>
struct Sorted {
  Key* keys;
  int* sources;  // where each key was
};

// Stable, by the lowest `bits` of each key. The result is scratch.
template <class Key>
Sorted<Key> sort_keys(const Cuda& cuda, const Key* keys, int64_t count, int bits);

// In place, and exclusive.
void accumulate(const Cuda& cuda, int64_t* values, int count);

// The bits that numbers below `count` need.
inline int bits_below(int64_t count) { return count > 1 ? 64 - __builtin_clzll(count - 1) : 0; }

// The first place in [begin, end) at which `reached` holds, as it must from there on.
template <class Reached>
__device__ __forceinline__ int first_where(int begin, int end, Reached&& reached) {
  while (begin < end) {
    const int middle = begin + (end - begin) / 2;
    reached(middle) ? end = middle : begin = middle + 1;
  }
  return begin;
}

template <class T>
const T* upload(const Cuda& cuda, const std::vector<T>& values) {
  const auto [copy] = cuda.scratch<T>(values.size());
  // Pageable memory is staged before the call returns, so `values` need not outlive it.
  check(cudaMemcpyAsync(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                        stream_of(cuda)));
  return copy;
}

}  // namespace kernelyard::pointops
