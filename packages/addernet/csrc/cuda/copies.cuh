// Copies from global to shared memory, which run in the background from Ampere on. They read
// nothing where `wanted` is zero.
#pragma once

#include "kernelyard/cuda.cuh"

namespace kernelyard::addernet {

// Copies 4 bytes, or leaves `to` as it is if `wanted` is zero.
template <class Word>
__device__ __forceinline__ void start_copy_if(Word* to, const Word* from, unsigned wanted) {
  static_assert(sizeof(Word) == 4);
#if __CUDA_ARCH__ >= 800
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(wanted));
#else
  if (wanted) *to = *from;
#endif
}

// Copies 4, 8 or 16 aligned bytes, or writes zeros if `wanted` is zero.
template <class T>
__device__ __forceinline__ void start_copy_or_zero(T* to, const void* from, unsigned wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p; }"
      :
      : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(wanted), "n"(sizeof(T)));
#else
  *to = wanted ? *static_cast<const T*>(from) : T{};
#endif
}

// Asks the L2 cache for what a later load will read.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Waits for the copies that any thread of the block has started.
__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

}  // namespace kernelyard::addernet
