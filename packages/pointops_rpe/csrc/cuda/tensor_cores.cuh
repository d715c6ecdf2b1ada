// Products of 16 x 16 matrices that a warp holds in its registers, and the copies that feed them.
//
// A matrix is four squares of 8 x 8: top left, bottom left, top right, bottom right. In each, a
// lane holds two neighbours of the row `lane / 4`. Sums and operands are laid out alike, so one
// product's result is the next one's operand without leaving its lane.
//
// |          | Ampere and later                          | Turing            |
// | float16  | tensor cores                              | tensor cores      |
// | bfloat16 | tensor cores                              | shuffles and FMAs |
// | float32  | three TF32 products, of high and low parts | shuffles and FMAs |
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "../attention.h"
#include "kernelyard/cuda.cuh"

namespace kernelyard::pointops {

constexpr int kSide = 16;
constexpr int kCopyBytes = 16;

// The values in one copy. Rows of shared memory are padded by as many, against bank conflicts.
template <class T>
constexpr int kPerCopy = kCopyBytes / sizeof(T);

template <class T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

// Calls body(T{}) with the device's type for a precision.
template <class Body>
void with_device_type(Precision precision, Body&& body) {
  if (precision == Precision::kFloat16) return body(__half{});
  if (precision == Precision::kBFloat16) return body(__nv_bfloat16{});
  body(float{});
}

// Two neighbouring values.
template <class T>
using Two = std::conditional_t<kIsFloat<T>, float2, unsigned>;

template <class T>
__device__ __forceinline__ Two<T> two_of(float first, float second) {
  if constexpr (kIsFloat<T>) {
    return {first, second};
  } else if constexpr (std::is_same_v<T, __half>) {
    const __half2_raw both = __floats2half2_rn(first, second);
    return both.x | unsigned(both.y) << 16;
  } else {
    const __nv_bfloat162_raw both = __floats2bfloat162_rn(first, second);
    return both.x | unsigned(both.y) << 16;
  }
}

template <class T>
__device__ __forceinline__ float2 floats_of(Two<T> two) {
  if constexpr (kIsFloat<T>) {
    return two;
  } else if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(two));
  } else {
    return {__uint_as_float(two << 16), __uint_as_float(two & 0xffff0000)};
  }
}

__device__ __forceinline__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

__device__ __forceinline__ int lane_row() { return threadIdx.x % kWarp / 4; }
__device__ __forceinline__ int lane_column() { return threadIdx.x % 4 * 2; }

// Where the first of a lane's two values of a square lies in the matrix.
__device__ __forceinline__ int row_of(int square) { return square % 2 * 8 + lane_row(); }
__device__ __forceinline__ int column_of(int square) { return square / 2 * 8 + lane_column(); }

struct Sums {
  float2 at[4];
};

template <class T>
struct Operand {
  Two<T> at[4];
};

template <class T>
__device__ __forceinline__ Operand<T> operand_of(const Sums& sums) {
  Operand<T> operand;
#pragma unroll
  for (int i = 0; i < 4; ++i) operand.at[i] = two_of<T>(sums.at[i].x, sums.at[i].y);
  return operand;
}

// The matrix that starts at `corner` in shared memory, or its transpose.
template <bool kTransposed, class T>
__device__ __forceinline__ Operand<T> load_operand(const T* corner, int stride) {
  Operand<T> operand;
  if constexpr (kIsFloat<T>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const T* at = corner + (kTransposed ? column_of(i) * stride + row_of(i)
                                          : row_of(i) * stride + column_of(i));
      operand.at[i] =
          kTransposed ? float2{at[0], at[stride]} : *reinterpret_cast<const float2*>(at);
    }
  } else {
    // Each lane names one of the squares' 32 lines.
    const int line = threadIdx.x % 8, down = threadIdx.x & 8, across = (threadIdx.x & 16) / 2;
    const unsigned address = __cvta_generic_to_shared(
        corner + (kTransposed ? (across + line) * stride + down : (down + line) * stride + across));
    auto& [a, b, c, d] = operand.at;
    if constexpr (kTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(address));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(address));
    }
  }
  return operand;
}

namespace detail {

// One instruction, which adds to the squares `top` and `bottom`.
#define KY_MMA(shape_and_types, top, bottom, a0, a1, a2, a3, b0, b1)     \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)         \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

// Eight columns of the result, over eight of the depth.
__device__ __forceinline__ void add_on_turing(float2& top, float2& bottom, unsigned a_top,
                                              unsigned a_bottom, unsigned b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
      : "r"(a_top), "r"(a_bottom), "r"(b));
}

// The same for TF32. The instruction numbers the depth in another way, but alike for both operands.
__device__ __forceinline__ void add_tf32(float2& top, float2& bottom, float2 a_top, float2 a_bottom,
                                         float2 b) {
  const auto bits = [](float value) { return __float_as_uint(value); };
  KY_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", top, bottom, bits(a_top.x), bits(a_bottom.x),
         bits(a_top.y), bits(a_bottom.y), bits(b.x), bits(b.y));
}

// The bits that TF32 keeps, and the rest.
struct Parts {
  float2 high, low;

  __device__ __forceinline__ explicit Parts(float2 two) {
    const auto cut = [](float value) { return __uint_as_float(__float_as_uint(value) & ~0x1fffu); };
    high = {cut(two.x), cut(two.y)};
    low = {two.x - high.x, two.y - high.y};
  }
};

__device__ __forceinline__ void add_in_parts(Sums& sums, const Operand<float>& a,
                                             const Operand<float>& b) {
  Sums fresh{};  // tensor cores round towards zero, which a long sum would feel
#pragma unroll
  for (int k = 0; k < 4; k += 2) {
    const Parts top(a.at[k]), bottom(a.at[k + 1]);
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      const Parts right(b.at[k + n]);
      add_tf32(fresh.at[2 * n], fresh.at[2 * n + 1], top.low, bottom.low, right.high);
      add_tf32(fresh.at[2 * n], fresh.at[2 * n + 1], top.high, bottom.high, right.low);
      add_tf32(fresh.at[2 * n], fresh.at[2 * n + 1], top.high, bottom.high, right.high);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) sums.at[i].x += fresh.at[i].x, sums.at[i].y += fresh.at[i].y;
}

template <class T>
__device__ __forceinline__ float2 from_lane(Two<T> two, int lane) {
  if constexpr (kIsFloat<T>) {
    return {__shfl_sync(kAllLanes, two.x, lane), __shfl_sync(kAllLanes, two.y, lane)};
  } else {
    return floats_of<T>(__shfl_sync(kAllLanes, two, lane));
  }
}

template <class T>
__device__ __forceinline__ void add_by_shuffles(Sums& sums, const Operand<T>& a,
                                                const Operand<T>& b) {
#pragma unroll 1
  for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      const float2 rows[2] = {from_lane<T>(a.at[k], 4 * lane_row() + holder),
                              from_lane<T>(a.at[k + 1], 4 * lane_row() + holder)};
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const float2 first = from_lane<T>(b.at[k + n], 4 * lane_column() + holder);
        const float2 second = from_lane<T>(b.at[k + n], 4 * lane_column() + 4 + holder);
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          float2& sum = sums.at[2 * n + m];
          sum.x = fmaf(rows[m].x, first.x, fmaf(rows[m].y, first.y, sum.x));
          sum.y = fmaf(rows[m].x, second.x, fmaf(rows[m].y, second.y, sum.y));
        }
      }
    }
  }
}

}  // namespace detail

// sums[i][j] += <row i of a, row j of b>. The whole warp calls it.
template <class T>
__device__ __forceinline__ void add_products(Sums& sums, const Operand<T>& a, const Operand<T>& b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kIsFloat<T>) {
    detail::add_in_parts(sums, a, b);
  } else {
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      float2 &top = sums.at[2 * n], &bottom = sums.at[2 * n + 1];
      if constexpr (std::is_same_v<T, __half>) {
        KY_MMA("m16n8k16.row.col.f32.f16.f16.f32", top, bottom, a.at[0], a.at[1], a.at[2], a.at[3],
               b.at[n], b.at[n + 2]);
      } else {
        KY_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", top, bottom, a.at[0], a.at[1], a.at[2],
               a.at[3], b.at[n], b.at[n + 2]);
      }
    }
  }
#else
  if constexpr (std::is_same_v<T, __half>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int n = i % 2, k = i - n;
      detail::add_on_turing(sums.at[2 * n], sums.at[2 * n + 1], a.at[k], a.at[k + 1], b.at[i]);
    }
  } else {
    detail::add_by_shuffles(sums, a, b);
  }
#endif
}

#undef KY_MMA

// Starts to copy 16 bytes to shared memory, or zeros unless `exists`. `source` must be an address
// of global memory either way. Before Ampere the copy is made at once.
__device__ __forceinline__ void start_copy(void* target, const void* source, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   unsigned(__cvta_generic_to_shared(target))),
               "l"(source), "r"(exists ? kCopyBytes : 0));
#else
  *static_cast<uint4*>(target) = exists ? *static_cast<const uint4*>(source) : uint4{};
#endif
}

__device__ __forceinline__ void start_word_copy(float* target, const float* source) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(unsigned(__cvta_generic_to_shared(target))),
      "l"(source));
#else
  *target = *source;
#endif
}

// Makes one batch of the copies that this thread has started since the last.
__device__ __forceinline__ void close_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of the block's batches but the latest kPending.
template <int kPending>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  __syncthreads();
}

}  // namespace kernelyard::pointops
