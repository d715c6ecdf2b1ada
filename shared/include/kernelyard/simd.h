// SIMD vectors of the width that this file is being compiled for. Only csrc/cpu includes it.
#pragma once

#include <cstring>
#include <memory>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernelyard/backend.h"

namespace kernelyard {

// A namespace for each level keeps the linker from merging their inline functions.
#if defined(__AVX512F__)
inline namespace avx512 {
using Host = Cpu<Isa::kAvx512>;
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline namespace avx2 {
using Host = Cpu<Isa::kAvx2>;
constexpr int kVectorBytes = 32;
#else
inline namespace baseline {
using Host = Cpu<Isa::kBaseline>;
constexpr int kVectorBytes = 16;
#endif

template <class T, int kBytes = kVectorBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};

template <class T>
using Vec = typename VectorOf<T>::type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
KY_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
KY_INLINE Vec<T> load(const T* source) {
  Vec<T> vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class T>
KY_INLINE void store(T* destination, Vec<T> vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
KY_INLINE __m256i first_words(int count) {
  return __m256i(Vec<int>{0, 1, 2, 3, 4, 5, 6, 7} < count);
}
#endif

// The first `count` <= kLanes values, then zeros. Touches no memory past them.
template <class T>
KY_INLINE Vec<T> load_first(const T* source, int count) {
  [[maybe_unused]] const int words = count * (sizeof(T) / 4);
#if defined(__AVX512F__)
  return Vec<T>(_mm512_maskz_loadu_ps((1u << words) - 1, source));
#elif defined(__AVX2__)
  return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(source), first_words(words)));
#else
  if (count == kLanes<T>) return load(source);
  Vec<T> vector{};
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) vector[lane] = lane < count ? source[lane] : 0;
  return vector;
#endif
}

template <class T>
KY_INLINE void store_first(T* destination, Vec<T> vector, int count) {
  [[maybe_unused]] const int words = count * (sizeof(T) / 4);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(destination, (1u << words) - 1, __m512(vector));
#elif defined(__AVX2__)
  _mm256_maskstore_ps(reinterpret_cast<float*>(destination), first_words(words), __m256(vector));
#else
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) destination[lane] = vector[lane];
  }
#endif
}

// Calls body(offset, read, write) for each vector of a run of `count` values. read(pointer) and
// write(pointer, vector) move whole vectors, except at a ragged end.
template <class T, class Body>
KY_INLINE void for_vectors(int64_t count, Body&& body) {
  int64_t at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>) {
    body(at, [](const T* from) { return load(from); }, [](T* to, Vec<T> v) { store(to, v); });
  }
  if (const int rest = count - at) {
    body(
        at, [=](const T* from) { return load_first(from, rest); },
        [=](T* to, Vec<T> v) { store_first(to, v, rest); });
  }
}

template <class V>
KY_INLINE auto sum_lanes(V vector) {
  using T = std::decay_t<decltype(vector[0])>;
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return vector[0] + vector[1];
  } else {
    typename VectorOf<T, sizeof(V) / 2>::type halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return sum_lanes(halves[0] + halves[1]);
  }
}

// The chosen lanes of `a` and `b`, where those of `b` are numbered after those of `a`.
template <int... kLane, class V>
KY_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane...);  // which g++ has only from 12 on
#else
  return __builtin_shuffle(a, b, decltype(a < b){kLane...});
#endif
}

// totals[i] = sum_lanes(vectors[i]) for four vectors, in half the shuffles.
KY_INLINE void sum_lanes_of_four(const Vec<float>* vectors, float* totals) {
  using Four = VectorOf<float, 16>::type;
  const auto fold = [](auto vector, auto self) -> Four {
    if constexpr (sizeof vector == sizeof(Four)) {
      return vector;
    } else {
      typename VectorOf<float, sizeof vector / 2>::type halves[2];
      std::memcpy(halves, &vector, sizeof vector);
      return self(halves[0] + halves[1], self);
    }
  };
  const auto add_pairs = [](Four a, Four b) {
    return shuffle<0, 2, 4, 6>(a, b) + shuffle<1, 3, 5, 7>(a, b);
  };
  const Four sums = add_pairs(add_pairs(fold(vectors[0], fold), fold(vectors[1], fold)),
                              add_pairs(fold(vectors[2], fold), fold(vectors[3], fold)));
  std::memcpy(totals, &sums, sizeof sums);
}

template <class V>
KY_INLINE V magnitude(V vector) {
  using Bits = decltype(vector < vector);
  return V(Bits(vector) & ~Bits(-V{}));
}

// Bit i is set where lane i of a comparison's result is true.
KY_INLINE unsigned lane_bits(Vec<int> mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask));
#elif defined(__x86_64__)
  return _mm_movemask_ps(__m128(mask));
#else
  return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
}

// 2^x to within 2e-7, for x clamped to [-60, 60], which keeps products clear of slow denormals.
KY_INLINE Vec<float> exp2_lanes(Vec<float> x) {
  constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves round(x) in the low bits
  const Vec<float> low = splat(-60.f), high = splat(60.f);
  // Against constants, GCC turns `clamp` into comparisons and blends.
#if defined(__AVX512F__)
  x = _mm512_maskz_min_ps(0xffff, _mm512_maskz_max_ps(0xffff, x, low), high);
#elif defined(__AVX2__)
  x = _mm256_min_ps(_mm256_max_ps(x, low), high);
#elif defined(__x86_64__)
  x = _mm_min_ps(_mm_max_ps(x, low), high);
#else
  x = clamp(x, low, high);
#endif
  const Vec<float> shifted = x + kRounder;
  const Vec<float> f = x - (shifted - kRounder), f2 = f * f;
  // Taylor's series, ln(2)^n / n!, in pairs to shorten the chain of operations.
  const Vec<float> tail = 1.5403530e-4f * f2 + (1.3333558e-3f * f + 9.6181291e-3f);
  const Vec<float> power =
      (tail * f2 + (5.5504109e-2f * f + 0.24022651f)) * f2 + (0.69314718f * f + 1.f);
  return Vec<float>(Vec<unsigned>(power) + (Vec<unsigned>(shifted) << 23));
}

// Uninitialised scratch that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : data_(static_cast<T*>(operator new(count * sizeof(T), kLine))) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { operator delete(data_, kLine); }

  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t kLine{64};
  T* data_;
};

}  // inline namespace
}  // namespace kernelyard
