// The terms that the CPU kernels sum, a vector at a time.
#pragma once

#include "kernelyard/simd.h"

namespace kernelyard::addernet {
namespace {

// A vector of a constant that the compiler cannot see. For a known one it picks slower
// instructions.
template <class T>
KY_INLINE Vec<T> opaque_splat(T value) {
  const volatile T unknown = value;
  return splat<T>(unknown);
}

template <class T>
struct OutputTerm {
  // The subtraction keeps the processor's adders busy, so where there are fused multiply-adds the
  // sum is written as one, which other units can run.
  const Vec<T> minus_one = kVectorBytes > 16 ? opaque_splat<T>(-1) : splat<T>(-1);

  KY_INLINE void add(Vec<T>& sum, Vec<T> source, Vec<T> weight, const T* = nullptr) const {
    sum += minus_one * magnitude(source - weight);
  }
};

template <class T>
struct InputGradientTerm {
  const Vec<T> low = opaque_splat<T>(-1), high = opaque_splat<T>(1);

  KY_INLINE void add(Vec<T>& sum, Vec<T> source, Vec<T> weight, const T* input) const {
    sum += source * clamp_to_unit(weight - load(input));
  }

  KY_INLINE Vec<T> clamp_to_unit(Vec<T> value) const {
#ifdef __AVX512F__
    constexpr int kLesserMagnitude = 2;  // with the first operand's sign
    if constexpr (sizeof(T) == 4) return _mm512_range_ps(value, high, kLesserMagnitude);
#endif
    return clamp(value, low, high);
  }
};

// 2 * sign(value), for a value that is not -0. Negating the bits of 2 as an integer gives those of
// -2, so AVX2 has one instruction for it.
template <class T>
KY_INLINE Vec<T> twice_sign(Vec<T> value) {
  using Bits = decltype(value < value);
  const Bits two = Bits(splat<T>(2));
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return Vec<T>(_mm256_sign_epi32(__m256i(two), __m256i(value)));
#endif
  return Vec<T>(value != 0 ? (Bits(value) & Bits(-Vec<T>{})) | two : Bits{});
}

// A difference is -0 only if its first operand is, and this turns that into +0.
template <class V>
KY_INLINE V without_negative_zeros(V value) {
  return value + 0;
}

template <class T>
struct SignTerm {
  KY_INLINE void add(Vec<T>& sum, Vec<T> source, Vec<T> weight, const T* input) const {
    sum += source * T(0.5) * twice_sign<T>(without_negative_zeros(weight) - load(input));
  }
};

}  // namespace
}  // namespace kernelyard::addernet
