// What host and device code share: the function qualifier, small arithmetic, and the index flag.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KY_INLINE __host__ __device__ __forceinline__
#else
#define KY_INLINE inline __attribute__((always_inline))
#endif

namespace kernelyard {

// The most rows that an int32 index may address. Wider indices saturate to INT32_MAX on their way
// in, so that value has to be out of range everywhere.
constexpr int64_t kMaxRows = INT32_MAX - 1;

template <class A, class B>
KY_INLINE constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
KY_INLINE constexpr auto round_up(A a, B b) {
  return ceil_div(a, b) * b;
}

// These serve scalars and SIMD vectors alike. They return `b` when either side is NaN.
template <class T>
KY_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
KY_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

#ifdef __CUDA_ARCH__
// One instruction instead of two; here a NaN on either side gives the other.
KY_INLINE float lesser(float a, float b) { return fminf(a, b); }
KY_INLINE float greater(float a, float b) { return fmaxf(a, b); }
#endif

template <class T>
KY_INLINE constexpr T clamp(T value, T low, T high) {
  return lesser(high, greater(low, value));
}

// 0 <= index < size, in one comparison.
KY_INLINE bool in_range(int index, int size) { return unsigned(index) < unsigned(size); }

// Where a kernel reports the indices it skipped: one bit for each index argument of the plugin,
// in the order given to the runtime's IndexGuard.
struct IndexFlag {
  int* bits;

  KY_INLINE void raise(int argument) const {
#ifdef __CUDA_ARCH__
    atomicOr(bits, 1 << argument);
#else
    __atomic_fetch_or(bits, 1 << argument, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace kernelyard
