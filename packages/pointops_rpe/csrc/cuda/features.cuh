// Four channels of a point: the share of one lane, in any precision, and float32 sums of them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "attention.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::pointops {

__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ __forceinline__ float4 operator*(float a, float4 b) {
  return {a * b.x, a * b.y, a * b.z, a * b.w};
}

__device__ __forceinline__ void add_scaled(float4& sum, float a, float4 b) {
  sum = {fmaf(a, b.x, sum.x), fmaf(a, b.y, sum.y), fmaf(a, b.z, sum.z), fmaf(a, b.w, sum.w)};
}

// The order is fixed, because every pass must find the same score to the last bit.
__device__ __forceinline__ float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Two lanes, `bit` apart, each have a share of two sums. The lower gets all of the first sum, and
// the upper all of the second.
__device__ __forceinline__ float trade(float first, float second, int bit) {
  const bool upper = threadIdx.x & bit;
  return (upper ? second : first) + __shfl_xor_sync(kAllLanes, upper ? first : second, bit);
}

__device__ __forceinline__ float4 trade(float4 a, float4 b, int bit) {
  return {trade(a.x, b.x, bit), trade(a.y, b.y, bit), trade(a.z, b.z, bit), trade(a.w, b.w, bit)};
}

// Rows whose type is known, and whose size is a multiple of four.
template <class T>
struct WholeRows {
  __device__ static int element_bytes(Precision) { return sizeof(T); }

  __device__ static float4 load(const void* data, int64_t at, int, Precision) {
    const auto four = load_pack<4>(static_cast<const T*>(data) + at);
    return {float(four.at[0]), float(four.at[1]), float(four.at[2]), float(four.at[3])};
  }

  __device__ static void store(void* data, int64_t at, int, Precision, float4 value) {
    *reinterpret_cast<Pack<T, 4>*>(static_cast<T*>(data) + at) = {T(value.x), T(value.y),
                                                                  T(value.z), T(value.w)};
  }
};

// Any rows. `left` channels remain from `at` on, and those past them read as zero.
struct AnyRows {
  __device__ static int element_bytes(Precision precision) {
    return precision == Precision::kFloat32 ? sizeof(float) : sizeof(half);
  }

  __device__ static float4 load(const void* data, int64_t at, int left, Precision precision) {
    if (left <= 0) return {};
    if (left % 4) return load_singly(data, at, left, precision);
    if (precision == Precision::kFloat32) return WholeRows<float>::load(data, at, 4, precision);
    return precision == Precision::kFloat16 ? WholeRows<half>::load(data, at, 4, precision)
                                            : WholeRows<nv_bfloat16>::load(data, at, 4, precision);
  }

  __device__ static void store(void* data, int64_t at, int left, Precision precision, float4 sum) {
    const float four[] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= left) return;
      if (precision == Precision::kFloat32) static_cast<float*>(data)[at + i] = four[i];
      if (precision == Precision::kFloat16) static_cast<half*>(data)[at + i] = four[i];
      if (precision == Precision::kBFloat16) static_cast<nv_bfloat16*>(data)[at + i] = four[i];
    }
  }

 private:
  __device__ __noinline__ static float4 load_singly(const void* data, int64_t at, int left,
                                                    Precision precision) {
    const auto one = [&](int i) {
      if (i >= left) return 0.f;
      if (precision == Precision::kFloat32) return static_cast<const float*>(data)[at + i];
      if (precision == Precision::kFloat16) return float(static_cast<const half*>(data)[at + i]);
      return float(static_cast<const nv_bfloat16*>(data)[at + i]);
    };
    return {one(0), one(1), one(2), one(3)};
  }
};

}  // namespace kernelyard::pointops
